"""A compiler, a Python and a torch for a build: brought by wheelfarm, or the machine's own."""
