"""The readers of libraries, held to the toolkit's own programs."""

import os
import re
import struct
import subprocess
import zlib
from contextlib import suppress

import pytest
import zstandard
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from farm.binaries.device_code import (
    Code,
    UnknownTarget,
    device_code,
    device_code_by_source,
    strict_device_code,
)
from farm.binaries.elf import DamagedLibrary, NotALibrary, SharedLibrary
from farm.combos import Arch
from farm.doctor.symbols import Symbol
from farm.fetch import tools

TARGETS = ["80,code=sm_80", "86,code=compute_86", "90a,code=sm_90a", "100f,code=sm_100f"]


@pytest.fixture(scope="module", params=["--compress-mode=size", "-Xfatbin=-compress-all"])
def kernels(request, toolchain, tmp_path_factory):
    folder, compilers = tmp_path_factory.mktemp("kernels"), toolchain.compilers
    (folder / "k.cu").write_text("__global__ void k(float* p) { p[0] = 1; }")
    command = [
        compilers.nvcc,
        "-ccbin",
        compilers.cxx,
        "-shared",
        "-Xcompiler=-fPIC",
        "--cudart=shared",
        "k.cu",
    ]
    targets = [f"-gencode=arch=compute_{each}" for each in TARGETS]
    subprocess.run([*command, request.param, *targets, "-o", "k.so"], cwd=folder, check=True)
    return folder / "k.so"


def test_nvidia_code_is_what_cuobjdump_lists(kernels):
    listing = subprocess.check_output([tools.cuobjdump(), "-lelf", "-lptx", kernels], text=True)
    theirs = {(int(number), kind == "ptx") for number, kind in re.findall(r"sm_(\d+)\w?\.(\w+)", listing)}
    ours = device_code(SharedLibrary(kernels))
    assert {(code.arch.number, code.is_ptx) for code in ours} == theirs
    assert sorted(map(str, ours)) == ["sm100f", "sm80", "sm86 (PTX)", "sm90a"]


@pytest.mark.parametrize(
    ("code", "runs", "does_not"),
    [
        ("sm_80", "sm89", "sm90"),
        ("sm_86", "sm86", "sm80"),
        ("sm_100a", "sm100", "sm103"),
        ("sm_100f", "sm103", "sm120"),
        ("compute_86", "sm120", "sm80"),
        ("compute_90a", "sm90", "sm100"),
        ("gfx90a:xnack-", "gfx90a", "gfx942"),
    ],
)
def test_code_runs_where_its_kind_allows(code, runs, does_not):
    assert [Code.parse(code).runs_on(Arch.parse(gpu)) for gpu in (runs, does_not)] == [True, False]


@pytest.mark.parametrize(("path", "expected"), [("all.so", ["wrong-gpu"]), ("inner/optional.so", [])])
def test_a_strangers_inner_binary_for_one_gpu_alone_is_taken_as_optional(
    cli, venv, link, tmp_path, bare_machine, path, expected
):
    entry = struct.pack("<H2xIQ12xI8xQ16x", 2, 64, 0, 90, 0x100000)
    (tmp_path / "fatbin").write_bytes(struct.pack("<I2xHQ", 0xBA55ED50, 16, len(entry)) + entry)
    source = r'asm(".section .nv_fatbin,\"a\"\n.incbin \"fatbin\"\n.text");'
    venv.add_torch()
    venv.add("stranger", "1.0", {path: link("ops.so", source, link("libc10.so", "").name)})
    assert cli("doctor", "--python", venv.python, "--arch", "sm80", "--json").kinds == expected


def bundle(*targets):
    names = [b"host-x86_64-unknown-linux-gnu-", *(f"hipv4-amdgcn-amd-amdhsa--{t}".encode() for t in targets)]
    table = b"".join(struct.pack("<QQQ", 4096, 0, len(name)) + name for name in names)
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + table


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (bundle("gfx803"), ["gfx803", "gfx90a"]),
        (b"CCOB" + struct.pack("<HH16x", 2, 1) + zstandard.compress(bundle("gfx942")), ["gfx90a", "gfx942"]),
        (b"CCOB" + struct.pack("<HH24x", 3, 0) + zlib.compress(bundle("gfx1100")), ["gfx1100", "gfx90a"]),
        (bundle("gfx11-generic"), []),
    ],
    ids=["plain", "zstd", "zlib", "a target that runs on GPUs we cannot name"],
)
def test_amd_targets_are_read_from_every_bundle(link, tmp_path, second, expected):
    (tmp_path / "bundles").write_bytes(bundle("gfx90a:xnack-").ljust(8192, b"\0") + second + bytes(100))
    library = link("hip.so", r'asm(".section .hip_fatbin,\"a\"\n.incbin \"bundles\"\n.text");')
    assert sorted(map(str, device_code(SharedLibrary(library)))) == expected


def test_symbols_and_needs_are_what_pyelftools_reads(toolchain):
    path = toolchain.environment.facts.site / "torch/lib/libc10_cuda.so"
    with path.open("rb") as file:
        elf = ELFFile(file)
        symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
        versions = [
            v.name for _, each in elf.get_section_by_name(".gnu.version_r").iter_versions() for v in each
        ]
    library = SharedLibrary(path)
    assert library.needed == needed
    assert library.exported == {s.name for s in symbols if s["st_shndx"] != "SHN_UNDEF"}
    assert library.undefined == [
        s.name for s in symbols if s["st_shndx"] == "SHN_UNDEF" and s["st_info"]["bind"] == "STB_GLOBAL"
    ]
    assert library.glibc.minor == max(int(v.split(".")[1]) for v in versions if v.startswith("GLIBC_2"))


def test_every_symbol_of_a_real_torch_is_read_as_its_abi_or_as_neither(toolchain):
    exported = SharedLibrary(toolchain.environment.facts.site / "torch/lib/libtorch_cpu.so").exported
    assert {symbol.cxx11_abi for text in exported if (symbol := Symbol.read(text))} == {True, None}


@given(st.data())
def test_a_corrupt_fat_binary_is_never_a_crash(kernels, data):
    content = bytearray(kernels.read_bytes())
    start = content.index(struct.pack("<I", 0xBA55ED50))
    content[data.draw(st.integers(start, start + 100))] = data.draw(st.integers(0, 255))
    (broken := kernels.with_name("broken.so")).unlink(missing_ok=True)
    broken.write_bytes(content[: data.draw(st.sampled_from([None, None, 0, 10, start]))])
    with suppress(NotALibrary):
        assert all(isinstance(code, Code) for code in device_code(SharedLibrary(broken)))


def fatbin(number, flags=0):
    entry = struct.pack("<H2xIQ12xI8xQ16x", 2, 64, 0, number, flags)
    return struct.pack("<I2xHQ", 0xBA55ED50, 16, len(entry)) + entry


@pytest.fixture
def holding(link, tmp_path):
    """A library with these bytes in a section."""

    def make(content, section=".nv_fatbin"):
        (tmp_path / "content").write_bytes(content)
        return link("held.so", rf'asm(".section {section},\"a\"\n.incbin \"content\"\n.text");', "-lc")

    return make


def test_each_source_file_has_its_own_codes(toolchain, tmp_path):
    compilers = toolchain.compilers
    nvcc = [compilers.nvcc, "-ccbin", compilers.cxx, "-Xcompiler=-fPIC", "--cudart=shared"]
    for target in ("100", "100a"):
        (tmp_path / f"{target}.cu").write_text(f"__global__ void k{target}(float* p) {{ p[0] = 1; }}")
        gencode = f"-gencode=arch=compute_{target},code=sm_{target}"
        subprocess.run([*nvcc, gencode, "-c", f"{target}.cu"], cwd=tmp_path, check=True)
    subprocess.run([compilers.cxx, "-shared", "100.o", "100a.o", "-o", "k.so"], cwd=tmp_path, check=True)
    by_source = device_code_by_source(SharedLibrary(tmp_path / "k.so"))
    assert by_source == [{Code.parse("sm_100")}, {Code.parse("sm_100a")}]


@pytest.mark.parametrize(
    ("section", "content", "cause"),
    [
        (".nv_fatbin", fatbin(90) + fatbin(80)[:-8], "cut short"),
        (".nv_fatbin", fatbin(90) + b"XXXX" + fatbin(80)[4:], "no fat binary starts"),
        (".nv_fatbin", fatbin(90) + fatbin(0), "not an architecture"),
        (".nv_fatbin", bytes(80), "only zeros"),
        (".hip_fatbin", bundle("gfx90a")[:-3], "cut short"),
        (".hip_fatbin", b"CCOB" + struct.pack("<HH16x", 2, 1) + b"not zstd", "cannot be decompressed"),
    ],
    ids=["cut", "no magic", "no target", "zeroed", "cut bundle", "corrupt bundle"],
)
def test_damaged_device_code_is_an_error_and_not_less_code(holding, section, content, cause):
    with pytest.raises(DamagedLibrary, match=cause):
        strict_device_code(SharedLibrary(holding(content, section)))


def test_a_generic_target_is_told_apart_from_damage(holding):
    with pytest.raises(UnknownTarget, match="gfx11-generic"):
        strict_device_code(SharedLibrary(holding(bundle("gfx11-generic"), ".hip_fatbin")))


def test_doctor_reports_damaged_device_code(cli, venv, link, holding, bare_machine):
    venv.add_torch()
    venv.add("kernels", "1.0", {"kernels.so": holding(fatbin(90)[:-8])})
    assert cli("doctor", "--python", venv.python, "--arch", "sm90", "--json").kinds == ["damaged"]


def test_a_library_that_is_cut_anywhere_is_damaged(holding, tmp_path):
    content = holding(fatbin(90)).read_bytes()
    for size in (4, 63, 64, len(content) // 2, len(content) - 1):
        (tmp_path / "cut.so").write_bytes(content[:size])
        with pytest.raises(DamagedLibrary, match="cut short"):
            SharedLibrary(tmp_path / "cut.so")


def test_what_does_not_start_as_elf_is_no_library_and_is_not_damaged(tmp_path):
    (tmp_path / "script.so").write_text("INPUT(libc.so.6)")
    (tmp_path / "empty.so").touch()
    os.mkfifo(tmp_path / "fifo.so")
    for name in ("script.so", "empty.so", "fifo.so"):
        with pytest.raises(NotALibrary) as raised:
            SharedLibrary(tmp_path / name)
        assert not isinstance(raised.value, DamagedLibrary)
