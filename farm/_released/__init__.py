"""Everything that keeps a program written for an earlier release working.

`tables/` says where each released name now is. `adapters/` holds code for those whose shape has changed.
Nothing in wheelfarm uses them: `farm/__init__.py` only installs the import hook that serves them.
"""
