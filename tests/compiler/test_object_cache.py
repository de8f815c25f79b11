import shutil
import tarfile
from dataclasses import replace

import pytest

from farm.combos import parse_archs
from tests.compiler.bench import bench, tiny_build
from tests.support import TINY, build, edit, wheelfarm, wheelfarm_json

PHILOX = "torch/include/ATen/cuda/detail/PhiloxCudaStateRaw.cuh"


@pytest.fixture(scope="module")
def warm(toolchain):
    with bench(toolchain) as b:
        b.compile("nvcc", "times_2.cu")
    return toolchain


def with_facts(toolchain, **changes):
    facts = toolchain.environment.facts.model_copy(update=changes)
    return replace(toolchain, environment=replace(toolchain.environment, facts=facts))


def another_torch(toolchain, folder):
    """One whose Philox header is a copy, in another place."""
    (folder / PHILOX).parent.mkdir(parents=True)
    shutil.copy(toolchain.environment.facts.site / PHILOX, folder / PHILOX)
    return with_facts(toolchain, site=folder)


def test_what_torch_and_python_add_to_a_command_does_not_matter(warm, tmp_path):
    torchs = ["-std=c++20", '-DPYBIND11_BUILD_ABI="_cxxabi1011"', f"-I{warm.environment.facts.include}"]
    with bench(another_torch(warm, tmp_path)) as b:
        assert b.compile("nvcc", "times_2.cu", *torchs, f"-I{tmp_path}/torch/include") == "hit"


def test_a_changed_philox_layout_misses(warm, tmp_path):
    toolchain = another_torch(warm, tmp_path)
    edit(tmp_path / PHILOX, "bool captured_", "int added_; bool captured_")
    with bench(toolchain) as b:
        assert b.compile("nvcc", "times_2.cu") == "miss"


def test_another_abi_misses(warm):
    machine = warm.environment.facts.machine.model_copy(update={"cxx11_abi": False})
    with bench(with_facts(warm, machine=machine)) as b:
        assert b.compile("nvcc", "times_2.cu") == "miss"
        assert b"__cxx11" not in (b.source / "times_2.cu.o").read_bytes()


def test_a_macro_misses(warm):
    with bench(warm) as b:
        assert b.compile("nvcc", "times_2.cu", "-DSOME_SWITCH") == "miss"


def test_another_architecture_misses(warm):
    with bench(warm, tiny_build(archs=parse_archs("sm86"))) as b:
        assert b.compile("nvcc", "times_2.cu") == "miss"


def test_a_changed_header_misses_and_one_that_is_not_read_does_not(warm):
    with bench(warm) as b:
        (b.source / "unread.h").write_text("#error never included\n")
        assert b.compile("nvcc", "times_2.cu") == "hit"
        edit(b.source / "times.cuh", "*= kFactor", "+= kFactor")
        assert b.compile("nvcc", "times_2.cu") == "miss"


def test_a_header_that_only_the_host_or_only_the_device_reads_counts(toolchain):
    with bench(toolchain) as b:
        (b.source / "k.cu").write_text(
            '#ifdef __CUDA_ARCH__\n#include "device.h"\n#else\n#include "host.h"\n#endif\n'
        )
        results = []
        for host, device in [(1, 1), (2, 1), (2, 2), (1, 1)]:
            (b.source / "host.h").write_text(f"int value = {host};\n")
            (b.source / "device.h").write_text(f"#define VALUE {device}\n")
            results.append(b.compile("nvcc", "k.cu"))
    assert results == ["miss", "miss", "miss", "hit"]


def compile_c(toolchain, files):
    """A quick file that reads value.h, and the object it became."""
    with bench(toolchain) as b:
        for name, text in {"f.c": '#include "value.h"\nconst char *f = VALUE;\n', **files}.items():
            (b.source / name).parent.mkdir(exist_ok=True)
            (b.source / name).write_text(text)
        (b.source / "first").mkdir(exist_ok=True)
        return b.compile("gcc", "f.c", "-Ifirst", "-Isecond"), (b.source / "f.c.o").read_bytes()


def value(text, folder="second"):
    return {f"{folder}/value.h": f'#define VALUE "{text}"\n'}


def flip_a_bit_of_the_object(data):
    position = data.index(b"object") + 40
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], flip_a_bit_of_the_object, lambda _: b""]
)
def test_a_damaged_entry_is_a_miss(toolchain, objects, damage):
    _, whole = compile_c(toolchain, value("kept"))
    (entry,) = objects.glob("entries/*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert compile_c(toolchain, value("kept")) == ("miss", whole)
    assert compile_c(toolchain, value("kept")) == ("hit", whole)


def test_an_imported_archive_adds_to_a_cache_that_knows_the_same_file(toolchain, tmp_path, monkeypatch):
    for machine in ("theirs", "ours"):
        monkeypatch.setenv("WHEELFARM_OBJECTS", str(tmp_path / machine))
        compile_c(toolchain, value(machine))
        wheelfarm("cache", "export", tmp_path / f"{machine}.tar")
    assert wheelfarm_json("cache", "import", tmp_path / "theirs.tar") == {"added": 1}
    assert wheelfarm_json("cache", "import", tmp_path / "theirs.tar") == {"added": 0}
    wheelfarm("cache", "export", tmp_path / "both.tar")
    monkeypatch.setenv("WHEELFARM_OBJECTS", str(tmp_path / "third"))
    wheelfarm("cache", "import", tmp_path / "both.tar")
    assert [compile_c(toolchain, value(text))[0] for text in ("theirs", "ours")] == ["hit", "hit"]
    wheelfarm("cache", "clear")
    assert compile_c(toolchain, value("theirs"))[0] == "miss"


def test_an_archive_of_something_else_is_refused(objects, tmp_path):
    other = shutil.make_archive(tmp_path / "other", "tar", TINY)
    assert "was not made by" in wheelfarm("cache", "import", other, status=2).stderr
    assert "Cannot read" in wheelfarm("cache", "import", __file__, status=2).stderr


def test_the_first_releases_entries_are_passed_over_and_cleared(objects, tmp_path):
    (old := objects / "0" / "1" / ("2" * 38)).parent.mkdir(parents=True)
    old.write_bytes(b"an entry of ccache")
    with tarfile.open(tmp_path / "old.tar", "w") as archive:
        archive.add(old, f"objects-1/01{old.name}")
    assert wheelfarm_json("cache", "import", tmp_path / "old.tar") == {"added": 0}
    wheelfarm("cache", "clear")
    assert not old.exists()


@pytest.mark.slow
def test_a_build_leaves_the_cache_within_its_size(objects, tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFARM_OBJECTS_SIZE", "20 kb")
    wheel, effort = build(TINY, tmp_path / "store", "--trim", "2")
    assert (wheel.exists(), effort["misses"]) == (True, 2)
    assert sum(path.stat().st_size for path in objects.glob("entries/*/*")) <= 20_000
