"""A package in parts that compares the parts' versions at import, as TransformerEngine does."""

import hashlib
import shutil
from zipfile import ZipFile

import pytest

from farm.catalog import expand, load_recipe
from farm.errors import Refused
from farm.fetch import download
from farm.gate.companions import retag_companions
from farm.gate.finish import pack
from farm.store import open_store
from tests.support import build, copy_tiny, edit, renamed_plain, served, wheelfarm

CHECK = 'from importlib.metadata import version\nassert version("tiny") == version("tiny-front")\nLIMIT = 1\n'
METADATA = (
    'Metadata-Version: 2.1\nName: tiny-front\nVersion: 1.0\nRequires-Dist: tiny==1.0; extra == "torch"\n'
)
PATCH = "--- a/tiny_front.py\n+++ b/tiny_front.py\n@@ -3 +3 @@\n-LIMIT = 1\n+LIMIT = 2\n"


def upstreams_wheel(folder, tag="py3-none-any"):
    info = folder / "tree" / "tiny_front-1.0.dist-info"
    info.mkdir(parents=True)
    (info.parent / "tiny_front.py").write_text(CHECK)
    for name, text in {
        "METADATA": METADATA,
        "WHEEL": f"Wheel-Version: 1.0\nTag: {tag}\n",
        "LICENSE": "MIT",
    }.items():
        (info / name).write_text(text)
    return pack(info.parent, folder / "tiny_front-1.0-py3-none-any.whl")


def test_a_companion_gets_the_tag_the_patch_and_an_exact_pin_and_is_proven_with_the_wheel(
    tiny_wheel, tmp_path
):
    theirs, recipe = upstreams_wheel(tmp_path / "tiny-front"), copy_tiny(tmp_path)
    sha256 = hashlib.sha256(theirs.read_bytes()).hexdigest()
    theirs.with_name("index.html").write_text(f'<a href="{theirs.name}#sha256={sha256}">{theirs.name}</a>')
    (recipe / "limit.patch").write_text(PATCH)
    (recipe / "source" / "LICENSE").unlink()
    keys = f"""modules = ["tiny_front", "tiny"]
companion = [{{ pypi = "tiny-front", sha256 = "{sha256}", patches = "limit.patch" }}]
assertion = [{{ code = "import tiny_front; assert tiny_front.LIMIT == 2", reason = "Not patched." }}]"""
    edit(recipe / "recipe.toml", 'modules = ["tiny"]', keys)
    with served(tmp_path) as url:
        wheel, _ = build(recipe, tmp_path / "store", env={"PIP_INDEX_URL": url})

    (front,) = open_store(str(tmp_path / "store")).records("tiny-front")
    assert front.filename == wheel.name.replace("tiny-", "tiny_front-")
    assert 'tiny==1.0+cu130sm90.torch2.11 ; extra == "torch"' in front.requires_dist
    alone = shutil.copy(wheel, tmp_path)
    assert front.filename in wheelfarm("verify", alone, "--recipe", recipe, status=2).stderr


def test_each_binary_of_a_companion_covers_the_tag_unless_it_is_optional(plain_wheel, tmp_path):
    with ZipFile(plain_wheel) as for_sm90:
        (binary,) = [name for name in for_sm90.namelist() if name.endswith(".so")]
        (tmp_path / "tiny-front/tree/front").mkdir(parents=True)
        (tmp_path / "tiny-front/tree/front/libhopper.so").write_bytes(for_sm90.read(binary))
    theirs = upstreams_wheel(tmp_path / "tiny-front", "py3-none-manylinux_2_28_x86_64")
    sha256, recipe = hashlib.sha256(theirs.read_bytes()).hexdigest(), renamed_plain(tmp_path)
    theirs.with_name("index.html").write_text(f'<a href="{theirs.name}#sha256={sha256}">{theirs.name}</a>')
    with served(tmp_path) as url:
        companion = f'companion = [{{ pypi = "tiny-front", sha256 = "{sha256}" }}]'
        edit(recipe / "recipe.toml", "modules =", f"{companion}\nmodules =")
        command = ["build", recipe, "--store", tmp_path / "store", "--arch=sm80"]
        refused = wheelfarm(*command, env={"PIP_INDEX_URL": url}, status=1)
    assert "front/libhopper.so holds no code for sm80" in refused.stderr

    edit(recipe / "recipe.toml", '"tiny-front",', '"tiny-front", optional_binaries = "*/libhopper.so",')
    wheelfarm(*command)
    (front,) = open_store(str(tmp_path / "store")).records("tiny-front")
    assert "+cu130sm80" in front.filename


def test_a_companion_is_not_tagged_for_an_older_glibc_than_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    theirs = upstreams_wheel(tmp_path / "tiny-front", "py3-none-manylinux_2_34_x86_64")
    sha256, recipe = hashlib.sha256(theirs.read_bytes()).hexdigest(), copy_tiny(tmp_path)
    download.cached(sha256).parent.mkdir(parents=True)
    shutil.copy(theirs, download.cached(sha256))
    companion = f'companion = [{{ pypi = "tiny-front", sha256 = "{sha256}" }}]'
    edit(recipe / "recipe.toml", "modules =", f"{companion}\nmodules =")
    with pytest.raises(Refused, match=r'Give the companion glibc = "2\.34"'):
        retag_companions(expand(load_recipe(recipe))[0], tmp_path / "refused")

    edit(recipe / "recipe.toml", '"tiny-front",', '"tiny-front", glibc = "2.34",')
    planned = expand(load_recipe(recipe))[0]
    (retagged,) = retag_companions(planned, tmp_path / "accepted")
    assert retagged.name.endswith("-manylinux_2_34_x86_64.whl")
    assert planned.filename.endswith("-manylinux_2_34_x86_64.whl")
