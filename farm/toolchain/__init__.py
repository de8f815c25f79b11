"""The compilers, Python and torch of a build.

`kinds/` has one class for each value of `--toolchain`, and one for a wheel whose processor is not the
machine's. The pipeline uses only those classes. The modules here do the work for them: `managed.py`
downloads, and `host.py` finds and checks the machine's own.
"""
