"""Compiled libraries, read with no toolkit."""
