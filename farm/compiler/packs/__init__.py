"""Kernel packs: a wheel's torch-free objects, for builds against any other torch.

`making` writes a pack while a wheel is built. `choosing` finds the packs that serve another build, and
`taking` hands their objects to it. docs/kernel-packs.md has the rules.
"""
