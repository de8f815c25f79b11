"""The kinds of toolchain, one module each, behind the interface `Toolchain`."""
