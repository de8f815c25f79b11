"""Where each released name now is: by its old module and name, the new `module` or `module:name`."""

MOVED: dict[str, dict[str, str]] = {
    "farm.compiler.objects": {
        "DEFAULT_SIZE": "farm._released.ccache_objects",
        "ObjectCache": "farm._released.ccache_objects",
        "all_headers": "farm._released.ccache_objects",
        "folder": "farm.compiler.cache.location",
        "imported_layers": "farm._released.ccache_objects",
        "object_cache": "farm._released.ccache_objects",
        "shadowed_headers": "farm._released.ccache_objects",
        "size_limit": "farm._released.ccache_objects",
    },
    "farm.compiler.shared": {"SharedCache": "farm._released.ccache_shared"},
    "farm.compiler.transfer": {
        "MAX_ENTRY_BYTES": "farm._released.ccache_transfer",
        "export_objects": "farm.compiler.cache.transfer",
        "import_objects": "farm.compiler.cache.transfer",
        "is_entry": "farm._released.ccache_transfer",
        "read_entries": "farm._released.ccache_transfer",
        "write_entries": "farm._released.ccache_transfer",
    },
    "farm.toolchain.tools": {"ccache": "farm._released.ccache_objects"},
}
