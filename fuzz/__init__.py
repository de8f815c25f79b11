"""Fuzzers for the parsers that wheelfarm has of its own. README.md has the commands."""
