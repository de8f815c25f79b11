"""Finds in the first minute what would otherwise fail a build after its long compile."""
