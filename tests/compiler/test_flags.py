import re
import subprocess

import pytest

from farm.combos import parse_archs
from farm.compiler.arguments import unparse
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper.flags import FlagRules
from farm.compiler.wrapper.shim import with_response_files
from farm.fetch import tools
from tests.compiler.bench import bench, tiny_build


@pytest.fixture
def rewrite(toolchain, tmp_path):
    def apply(tool, flags, archs="sm90"):
        rules = FlagRules(tiny_build(archs=parse_archs(archs)), Workspace(tmp_path, toolchain))
        return " ".join(unparse(rules.apply(tool, ["-c", "a.cpp", *flags], tmp_path).options))

    return apply


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-gencode arch=compute_70,code=sm_70 -gencode=arch=compute_80,code=compute_80",
        "--generate-code=arch=compute_75,code=[compute_75,sm_75]",
        "-arch=sm_80",
        "-arch native",
        "--gpu-architecture compute_80 --gpu-code sm_80,sm_86",
        "-gencode arch=compute_100a,code=sm_100a",
    ],
)
def test_the_gencode_is_the_tags_however_upstream_spells_its_own(rewrite, flags):
    assert re.findall(r"\S*(?:sm_|compute_|native)\S*", rewrite("nvcc", flags.split())) == [
        "-gencode=arch=compute_90,code=sm_90"
    ]


@pytest.mark.parametrize("flag", ["-g", "-lineinfo", "--generate-line-info"])
def test_debug_information_is_dropped(rewrite, flag):
    assert rewrite("nvcc", [flag]) == rewrite("nvcc", [])


def test_a_file_that_asks_for_sm90a_keeps_it(rewrite):
    flags = rewrite("nvcc", ["-gencode", "arch=compute_90a,code=sm_90a"], "sm80+sm90")
    assert re.findall(r",code=(\S+)", flags) == ["sm_80", "sm_90a"]


@pytest.mark.parametrize(
    ("asked", "archs", "codes"),
    [
        ("120f", "sm121", ["sm_121f"]),
        ("100f", "sm90+sm103+sm120", ["sm_90", "sm_103f", "sm_120"]),
        ("103f", "sm100", ["sm_100"]),
        ("100a", "sm103", ["sm_103"]),
    ],
)
def test_a_file_that_asks_for_a_family_gets_it_on_the_familys_later_gpus(rewrite, asked, archs, codes):
    flags = rewrite("nvcc", ["-gencode", f"arch=compute_{asked},code=sm_{asked}"], archs)
    assert re.findall(r",code=(\S+)", flags) == codes


def test_a_response_file_cannot_hide_a_gencode(rewrite, tmp_path):
    (tmp_path / "flags.rsp").write_text('-DKEPT "-gencode=arch=compute_70,code=sm_70"')
    flags = rewrite("nvcc", with_response_files(["--options-file", str(tmp_path / "flags.rsp")]))
    assert "-DKEPT" in flags
    assert "sm_70" not in flags


@pytest.mark.parametrize(
    ("tool", "flags"),
    [
        ("cxx", ["-march=native", "-mtune=native", "-fPIC"]),
        ("nvcc", ["-Xcompiler", "-march=native,-fPIC"]),
        ("nvcc", ["--compiler-options='-fPIC -march=native'"]),
    ],
)
def test_native_is_dropped_and_its_neighbours_stay(rewrite, tool, flags):
    assert "native" not in rewrite(tool, flags)
    assert "-fPIC" in rewrite(tool, flags)


def test_the_machine_code_is_that_of_upstreams_flags_and_torchs_own_headers(toolchain, objects):
    def instructions(path):
        command = [tools.cuobjdump(), "--dump-sass", path]
        listing = subprocess.check_output(command, text=True, env={"PATH": str(tools.cuobjdump().parent)})
        return re.findall(r"/\* 0x[0-9a-f]{16} \*/", listing)

    with bench(toolchain) as b:
        b.compile("nvcc", "times_2.cu", "-O3", "-gencode", "arch=compute_70,code=sm_70")
        includes = [f"-I{b.root}/site/{folder}/include" for folder in ("torch", "nvidia/cu13")]
        nvcc = [
            toolchain.compilers.nvcc,
            "-ccbin",
            toolchain.compilers.cxx,
            *includes,
            "--expt-relaxed-constexpr",
        ]
        plain = [
            *nvcc,
            "-O3",
            "-cubin",
            "-gencode",
            "arch=compute_90,code=sm_90",
            "times_2.cu",
            "-o",
            "plain.cubin",
        ]
        subprocess.run(plain, cwd=b.source, check=True, capture_output=True)
        assert instructions(b.source / "times_2.cu.o") == instructions(b.source / "plain.cubin") != []
