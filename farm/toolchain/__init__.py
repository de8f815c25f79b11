"""The compilers, Python and torch of a build.

`kinds/` has one class for each value of `--toolchain`, and the pipeline uses only those. The modules here
do the work for those classes: `managed.py` downloads, and `host.py` finds and checks the machine's own.
"""
