"""The package index: simple API, channels, JSON API and pages. It reads a store and never writes to it."""

from index_server.exporting import export
from index_server.server import require_free_port, running, serve
from index_server.snippets import pip_command

__all__ = ["export", "pip_command", "require_free_port", "running", "serve"]
