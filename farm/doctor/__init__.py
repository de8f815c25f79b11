"""Examine an environment or a log, and say what is wrong with it."""
