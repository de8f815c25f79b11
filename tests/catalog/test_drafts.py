"""What `new` and the deep check tell from a source without running it."""

import tomllib

import pytest

from farm.deep_check.declared import written_out
from farm.new_recipe import licences, start_recipe
from farm.new_recipe.draft import Draft
from tests.support import commit, git

PROJECT = '[project]\nname = "x"\n'
BSD = "Redistribution and use in source\nand binary forms ... Neither the name"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"setup.py": "setup(name='x')"}, []),
        ({"setup.py": "setuptools.setup(install_requires=['a>1', 'b'])"}, ["a>1", "b"]),
        ({"setup.py": "setup(install_requires=needed)"}, None),
        ({"setup.py": "setup(install_requires=['a  # why'])"}, None),
        ({"setup.py": "setup(**options)"}, None),
        ({"setup.py": "setup(" * 10_000}, None),
        ({"setup.py": "setup()", "setup.cfg": "[options]\ninstall_requires = a"}, None),
        ({"setup.py": "setup()", "pyproject.toml": f'{PROJECT}dependencies = ["a"]'}, ["a"]),
        ({"setup.py": "setup()", "pyproject.toml": f'{PROJECT}dynamic = ["dependencies"]'}, None),
        ({"pyproject.toml": "[project"}, None),
    ],
)
def test_requirements_are_read_only_where_no_code_makes_them(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert written_out(tmp_path) == expected


@pytest.mark.parametrize(
    ("text", "metadata", "expected"),
    [
        (
            "Apache License, Version 2.0",
            {"classifiers": ["License :: OSI Approved :: BSD License"]},
            "Apache-2.0",
        ),
        (f"{BSD} ... Apache License Version 2.0", {}, "BSD-3-Clause"),
        (BSD, {"license_expression": "BSD-3-Clause AND MIT"}, "BSD-3-Clause AND MIT"),
        ("Ours.", {"license": "UNKNOWN", "classifiers": ["License :: Freeware"]}, "Freeware"),
        ("Ours.", {}, None),
    ],
)
def test_the_licence_file_counts_before_a_classifier(tmp_path, text, metadata, expected):
    (tmp_path / "LICENSE").write_text(text)
    assert licences.name_of(tmp_path, metadata) == expected


def test_upstreams_words_cannot_write_a_key_of_the_recipe():
    words = 'x\x7f"\r\nfollow = "1"\n'
    draft = Draft("x", summary=words).with_todo(words).setting("modules", ["x"], words)
    recipe = tomllib.loads(draft.text())
    assert set(recipe) == {"name", "summary", "license", "release"}
    assert set(recipe["release"][0]) == {"modules", "matrix"}


def test_start_recipe_only_reads_and_takes_a_source_without_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (upstream := tmp_path / "Some_Ops").mkdir()
    (upstream / "setup.py").write_text("os.getenv('WITH_OPS')\nCUDAExtension(name='ops._C')\n")
    git(upstream, "init", "--quiet")
    commit(upstream)
    text = start_recipe(str(upstream), tmp_path / "recipe").read_text()
    assert 'name = "some-ops"' in text
    assert 'modules = ["ops._C"]' in text
    assert "TODO: setup.py reads WITH_OPS" in text
