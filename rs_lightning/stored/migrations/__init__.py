"""Bringing what an earlier release stored into today's form."""
