"""A wheel that cannot be imported without another of the catalogue's."""

import shutil

from farm.catalog import expand, load_recipe, loading
from farm.pipeline import BuildSettings, build_wheel
from farm.store import open_store
from tests.support import PLAIN, edit


def test_the_needed_wheel_is_built_first_pinned_and_imported_beside_it(toolchain, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "CATALOGUE", tmp_path / "catalogue")
    shutil.copytree(PLAIN, tmp_path / "catalogue" / "plain")
    folder = shutil.copytree(PLAIN, tmp_path / "user")
    edit(folder / "recipe.toml", 'name = "plain"', 'name = "user"')
    edit(folder / "recipe.toml", 'modules = ["plain"]', 'modules = ["user"]\nneeds = ["plain==1.0"]')
    (folder / "source" / "user").mkdir()
    (folder / "source" / "user" / "__init__.py").write_text("import plain\n")
    edit(
        folder / "source" / "setup.py", 'setup(name="plain",', 'setup(packages=["user"], ext_package="user",'
    )

    store = open_store(str(tmp_path / "store"))
    record = build_wheel(expand(load_recipe(folder))[0], store, BuildSettings())

    assert "plain==1.0+cu130sm90.torch2.11" in record.requires_dist
    assert len(list(store.records("plain"))) == 1
