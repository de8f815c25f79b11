"""The store, the catalogue and binaries."""

MODULES = {
    "farm.starter": "farm.new_recipe",
}

NAMES = {
    "farm.binaries.elf:Library": "farm.binaries.elf:SharedLibrary",
    "farm.store.proof:Finding": "farm.store.proof:CheckResult",
    "farm.store:Finding": "farm.store.proof:CheckResult",
}
