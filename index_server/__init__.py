"""The package index: what a store holds, served to installers and people."""
