"""wheelfarm: recipe -> plan -> toolchain -> compile -> gate -> store."""

from farm._released import hook

__version__ = "0.1.0"

hook.install()
