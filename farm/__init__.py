"""wheelfarm: recipe -> plan -> toolchain -> compile -> gate -> store."""

from farm._released import hook

hook.install()
