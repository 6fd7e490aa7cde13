"""Bringing what an earlier release stored into today's form. No other code knows of an earlier format."""
