"""torch's headers are parsed once for the files that include the same ones."""

from dataclasses import replace

import pytest

from farm.compiler.torch_includes import torch_includes
from tests.compiler.bench import bench

EXTENSION = ("torch/extension.h",)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#include <torch/extension.h>\n#define LATER", EXTENSION),
        ('\ufeff// /* note\r\n#include <vector>\r\n  #  include "torch/extension.h" // why\r\n', EXTENSION),
        ('#include "guarded.h"\n#include <ATen/ATen.h>', ("ATen/ATen.h", "torch/extension.h")),
        ('#include "loop.h"\n#include <torch/extension.h>', EXTENSION),
        ("#ifdef __cplusplus\nint x;\n#else\n#endif\n#include <torch/extension.h>", EXTENSION),
        ("#ifndef G\n#define G\n#else\n#include <torch/extension.h>\n#endif", ()),
        ("#ifndef G\n#define G\n#endif\n#if X\n#include <torch/extension.h>\n#endif", ()),
        ("#ifdef WITH_PYTHON\n#include <Python.h>\n#endif\n#include <torch/extension.h>", EXTENSION),
        ('#if X\n#include "config.h"\n#endif\n#include <torch/extension.h>', ()),
        ('#if X\n#include "guarded.h"\n#endif', ()),
        ("#include <torch/extension.h>\n#include <ATen/cuda/detail/UnpackRaw.cuh>", EXTENSION),
        ("#define NDEBUG\n#include <torch/extension.h>", ()),
        ('#include "config.h"\n#include <torch/extension.h>', ()),
        ("#ifdef WITH_TORCH\n#include <torch/extension.h>\n#endif", ()),
        ("/*\n#include <torch/extension.h>\n*/", ()),
        ("#include <c10/util/Half.h>", ()),
        ("#include <torch/torch.h>", ()),
        ('#include "outside.h"', ()),
    ],
)
def test_only_headers_that_are_certain_to_be_read_go_first(tmp_path, text, expected):
    source = tmp_path / "src"
    (source / "include/torch").mkdir(parents=True)
    files = {
        "main.cpp": text,
        "guarded.h": "#ifndef G\n#define G\n#include <torch/extension.h>\n#endif // G\n",
        "loop.h": '#pragma once\n#include "loop.h"',
        "include/config.h": "#define TORCH_ASSERT_NO_OPERATORS",
        "include/torch/torch.h": "// The package's own.",
        "../outside.h": "#include <torch/extension.h>",
    }
    for name, content in files.items():
        (source / name).write_bytes(content.encode())
    (source / "outside.h").symlink_to(tmp_path / "outside.h")
    assert torch_includes(source / "main.cpp", [source / "include"], source) == expected


@pytest.fixture
def small_torch(toolchain, tmp_path, monkeypatch):
    """The real headers take half a minute for each file. `benchmarks.headers` compares their objects."""
    monkeypatch.setenv("WHEELFARM_SLOTS", str(tmp_path / "slots"))
    header = tmp_path / "site/torch/include/torch/extension.h"
    header.parent.mkdir(parents=True)
    header.write_text('#pragma once\n#include <string>\ninline std::string name() { return "one"; }\n')
    facts = toolchain.environment.facts.model_copy(update={"site": tmp_path / "site"})
    return replace(toolchain, environment=replace(toolchain.environment, facts=facts)), header


def compile_all(toolchain, names, first_line=""):
    """The objects, and the log."""
    with bench(toolchain, jobs=2) as b:
        for name in names:
            text = f"{first_line}\n#include <torch/extension.h>\nstd::string {name}() {{ return name(); }}\n"
            (b.source / f"{name}.cpp").write_text(text)
        flags = ("-O2", f"-I{b.root}/site/torch/include", "-Werror=invalid-pch")
        with b.slots_taken(until_waiting=len(names)):
            compiles = [
                b.start("g++", f"{name}.cpp", f"-DTORCH_EXTENSION_NAME={name}", *flags) for name in names
            ]
        assert [process.wait() for process in compiles] == [0] * len(names)
        objects = {name: (b.source / f"{name}.cpp.o").read_bytes() for name in names}
        return objects, (b.root / "log").read_text()


def test_three_files_share_a_precompiled_header_and_get_the_objects_they_would_alone(
    small_torch, objects, monkeypatch, tmp_path
):
    toolchain, header = small_torch
    together, log = compile_all(toolchain, "abc")
    assert (log.count("precompiling"), log.count("with precompiled headers")) == (1, 3)

    again, log = compile_all(toolchain, "abc")
    assert again == together
    assert log.count("from the cache") == 3

    monkeypatch.setenv("WHEELFARM_OBJECTS", str(tmp_path / "empty"))
    alone, log = compile_all(toolchain, "ab")
    assert "precompil" not in log
    assert alone == {name: together[name] for name in "ab"}

    # The compiles read only the precompiled header, and must still depend on what it was made from.
    monkeypatch.setenv("WHEELFARM_OBJECTS", str(objects))
    header.write_text(header.read_text().replace("one", "two"))
    assert compile_all(toolchain, "a")[0]["a"] != together["a"]


def test_a_file_that_needs_its_own_order_of_headers_gets_it(small_torch, objects):
    toolchain, header = small_torch
    header.write_text("#include <string>\ninline std::string name() { return std::to_string(Earlier()); }\n")
    _, log = compile_all(toolchain, "abc", first_line="using Earlier = int;")
    assert log.count("CPU-seconds") == 3

    _, log = compile_all(toolchain, "abc", first_line="using Earlier = int;")
    assert log.count("from the cache") == 3
    assert "-include" not in log
