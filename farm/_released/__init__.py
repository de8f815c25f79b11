"""Names that an earlier release offered, and that have since moved or changed their shape.

Nothing in wheelfarm uses them. `farm/__init__.py` installs the import hook that serves them.
"""
