"""Argument handling for the commands. Heavy imports wait until the arguments are checked."""
