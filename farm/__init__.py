"""wheelfarm: recipe -> plan -> toolchain -> compile -> gate -> store."""
