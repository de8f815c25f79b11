"""An object from the cache is the object that the compiler would make."""

import json
import os
import random
import shutil
import subprocess
from dataclasses import replace

import pytest

from farm.compiler.cache import opening
from farm.fetch import conda
from farm.toolchain import downloaded
from tests.compiler.bench import bench, tiny_build
from tests.support import eventually

MAIN = """
#include <limits.h>
#include "a.h"
#include <b.h>
#if __has_include("optional.h")
#include "optional.h"
#endif
#include "sub/c.h"
void exported(void) {}
const char *seen = SEEN_a SEEN_b SEEN_c SEEN_d
#ifdef SEEN_limits
    SEEN_limits
#endif
#ifdef SEEN_optional
    SEEN_optional
#endif
    ;
"""
FLAGS = ("-iquote", "quoted", "-Ifirst", "-Isecond", "-isystem", "system", "-idirafter", "last")
FOLDERS = (".", "sub", "quoted", "first", "second", "early", "late", "system")
NAMES = ("a", "b", "d", "limits", "optional")
"""The headers that come and go. `last` always has a, b and d."""


def header(name, text):
    real = "#include_next <limits.h>\n" if name == "limits" else ""
    return f'{real}#undef SEEN_{name}\n#define SEEN_{name} "{text}"\n'


def lay_out(b, source="main.c"):
    for folder in (*FOLDERS, "last"):
        (b.source / folder).mkdir(exist_ok=True)
    (b.source / source).write_text(MAIN)
    (b.source / "sub/c.h").write_text('#include "d.h"\n' + header("c", "c"))
    for name in ("a", "b", "d"):
        (b.source / f"last/{name}.h").write_text(header(name, f"last {name}"))
    b.env["CPATH"] = f"early:{b.source}/late"


def made(b, tool="gcc", source="main.c", flags=FLAGS):
    return b.compile(tool, source, *flags), (b.source / f"{source}.o").read_bytes()


def change_at_random(chance, sources):
    """The same change in each source tree: a header is written, removed, or made a link to another."""
    folder, name, kind = chance.choice(FOLDERS), chance.choice(NAMES), chance.choice("wwwrrl")
    text = header(name, f"{folder} {chance.randrange(2)}")
    for source in sources:
        present = [
            path for each in FOLDERS for path in sorted((source / each).glob("*.h")) if path.stem in NAMES
        ]
        if kind == "r" and present:
            present[len(text) % len(present)].unlink()
            continue
        (path := source / folder / f"{name}.h").unlink(missing_ok=True)
        if kind == "l":
            (source / f"linked-{name}.h").write_text(text)
            path.symlink_to(os.path.relpath(source / f"linked-{name}.h", path.parent))
        else:
            path.write_text(text)


@pytest.mark.parametrize(
    ("seed", "tool", "source", "steps"), [(1, "gcc", "main.c", 25), (2, "nvcc", "main.cu", 5)]
)
def test_after_any_change_the_cached_object_equals_a_fresh_one(toolchain, objects, seed, tool, source, steps):
    chance, results, distinct = random.Random(seed), [], set()
    flags = FLAGS if tool == "gcc" else ("-Ifirst", "-Isecond", "-isystem", "system", "-isystem", "last")
    with bench(toolchain) as cached, bench(toolchain, cached=False) as fresh:
        for b in (cached, fresh):
            lay_out(b, source)
        for step in range(steps):
            result, from_cache = made(cached, tool, source, flags)
            assert from_cache == made(fresh, tool, source, flags)[1], f"after {step} changes"
            results.append(result)
            distinct.add(from_cache)
            change_at_random(chance, [cached.source, fresh.source])
    # Or the test would pass with a cache that never hits, or with changes that never matter.
    assert "hit" in results
    assert len(distinct) > steps // 5


@pytest.mark.parametrize(
    "appears",
    [
        pytest.param("optional.h", id="asked for by __has_include"),
        pytest.param("sub/d.h", id="beside the header that includes it"),
        pytest.param("first/limits.h", id="in front of a system header"),
        pytest.param("early/b.h", id="in CPATH"),
        pytest.param("second/a.h", id="in an earlier include folder"),
    ],
)
def test_a_header_that_appears_where_the_compiler_looked_is_a_miss(toolchain, appears):
    with bench(toolchain) as b:
        lay_out(b)
        made(b)
        assert made(b)[0] == "hit"
        (b.source / appears).write_text(header(appears.rpartition("/")[2].removesuffix(".h"), "the new one"))
        result, new = made(b)
    assert (result, b"the new one" in new) == ("miss", True)


def test_without_a_sandbox_a_build_in_another_folder_hits_too(toolchain, objects, monkeypatch):
    monkeypatch.setenv("WHEELFARM_SANDBOX", "off")
    results = []
    for _ in range(2):
        with bench(toolchain) as b:
            lay_out(b)
            results.append(made(b)[0])
    assert results == ["miss", "hit"]


def test_a_file_that_the_assembler_includes_counts(toolchain):
    with bench(toolchain) as b:
        (b.source / "main.c").write_text('__asm__(".incbin \\"src/blob\\"");\n')
        for text in (b"the first blob", b"the other blob"):
            (b.source / "blob").write_bytes(text)
            assert text in made(b, flags=())[1]


def test_a_swapped_compiler_that_reports_the_same_version_is_a_miss(toolchain, tmp_path):
    (wrapper := tmp_path / "own" / "bin" / "gcc").parent.mkdir(parents=True)
    compilers = replace(toolchain.compilers, cc=wrapper, gcc_root=None)
    results = []
    for text in ("first", "first", "other"):
        wrapper.write_text(f'#!/bin/sh\nexec {toolchain.compilers.cc} \'-DTEXT="{text}"\' "$@"\n')
        wrapper.chmod(0o755)
        with bench(replace(toolchain, compilers=compilers)) as b:
            (b.source / "main.c").write_text("const char *text = TEXT;\n")
            result, content = made(b, flags=())
        assert text.encode() in content
        results.append(result)
    assert results == ["miss", "hit", "miss"]


def test_a_header_that_changes_during_the_compile_leaves_no_entry(toolchain, objects):
    with bench(toolchain) as b:
        (b.source / "main.c").write_text(
            '#include "value.h"\n#include "pause.h"\nconst char *text = SEEN_value;\n'
        )
        (b.source / "value.h").write_text(header("value", "old"))
        os.mkfifo(b.source / "pause.h")
        compiling = b.start("gcc", "main.c")
        with (b.source / "pause.h").open("w"):  # it returns once the compiler is past value.h
            (b.source / "value.h").write_text(header("value", "new"))
            (b.source / "pause.h").unlink()
            (b.source / "pause.h").touch()
        assert compiling.wait() == 0
        eventually(lambda: "not kept in the cache" in (b.root / "log").read_text())
        assert b"new" in made(b, flags=())[1]


@pytest.mark.parametrize(("script", "expected"), [("true", "hit"), ("touch times.cuh", "miss")])
def test_an_object_serves_another_recipe_only_if_the_script_left_its_files_alone(
    toolchain, objects, script, expected
):
    results = []
    for name in ("one", "one", "other"):
        build = tiny_build()
        with bench(toolchain, replace(build, recipe=build.recipe.model_copy(update={"name": name}))) as b:
            subprocess.run(["sh", "-c", f"sleep 0.1; {script}"], cwd=b.source, check=True)
            results.append(b.compile("nvcc", "times_2.cu"))
    assert results == ["miss", "hit", expected]


def test_the_same_toolchain_in_another_folder_hits(toolchain, objects, tmp_path, monkeypatch):
    """conda writes its folder into programs, so their bytes differ from one machine to the next."""
    with bench(toolchain) as b:
        first = made(b, "nvcc", "times_2.cu", ())
    downloads, strace = conda.cache_root() / "downloads", opening.tools.strace()
    monkeypatch.setattr(opening.tools, "strace", lambda: strace)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "wheelfarm").mkdir()
    (tmp_path / "wheelfarm" / "downloads").symlink_to(downloads)
    specs = [
        "{name} =={version} {build}".format(**json.loads(file.read_bytes()))
        for file in toolchain.compilers.gcc_root.glob("conda-meta/*.json")
    ]
    here, there = toolchain.compilers.gcc_root, conda.prefix(specs, then=downloaded.forget_rpath)
    moved = {
        name: there / getattr(toolchain.compilers, name).relative_to(here)
        for name in ("nvcc", "cc", "cxx", "cuda")
    }
    with bench(replace(toolchain, compilers=replace(toolchain.compilers, gcc_root=there, **moved))) as b:
        assert made(b, "nvcc", "times_2.cu", ()) == ("hit", first[1])
    shutil.rmtree(there)
