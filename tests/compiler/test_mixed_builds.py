"""Builds like TransformerEngine's: a core library that knows nothing of torch, and a binding that does."""

import subprocess
from dataclasses import replace

from farm.binaries.elf import SharedLibrary
from farm.combos import Minor, Runtime, parse_archs
from farm.compiler.workspace import Workspace
from tests.compiler.bench import bench, tiny_build

NEEDS_A_FAMILY = """
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FAMILY_SPECIFIC__)
static_assert(false, "compiled for the plain architecture");
#endif
"""
THROWS = '#include <stdexcept>\nvoid fail() { throw std::runtime_error("failed"); }\n'


def test_a_file_that_needs_its_familys_instructions_compiles_for_sm121(toolchain):
    with bench(toolchain, tiny_build(archs=parse_archs("sm121"))) as b:
        (b.source / "family.cu").write_text(NEEDS_A_FAMILY)
        b.compile("nvcc", "family.cu", "-gencode", "arch=compute_120f,code=sm_120f")


def test_only_the_files_that_can_include_torch_get_its_newer_standard(toolchain):
    for_cxx20 = tiny_build(torch=Minor(2, 16), runtime=Runtime.cuda("13.2"))
    torch_headers = f"-I{toolchain.environment.facts.torch_headers}"
    with bench(toolchain, for_cxx20) as b:
        (b.source / "core.cpp").write_text('const char* not_valid_in_cxx20 = u8"text";\n')
        (b.source / "binding.cpp").write_text("static_assert(__cplusplus >= 202002L);\n")
        for standard in ("-std=c++17", "-std=gnu++17"):
            b.compile("g++", "core.cpp", standard)
            b.compile("g++", "binding.cpp", standard, torch_headers)


def test_what_links_to_torch_shares_its_cxx_runtime_and_the_rest_may_have_its_own(toolchain):
    torch_libraries = toolchain.environment.facts.site / "torch" / "lib"

    def shares_the_runtime(*libraries):
        link = [b.root / "bin/g++", "-shared", "-static-libstdc++", "throws.cpp.o", *libraries, "-o", "a.so"]
        subprocess.run(link, cwd=b.source, env=b.env, check=True)
        return "libstdc++.so.6" in SharedLibrary(b.source / "a.so").needed

    with bench(toolchain) as b:
        (b.source / "throws.cpp").write_text(THROWS)
        b.compile("g++", "throws.cpp", "-fPIC")
        assert not shares_the_runtime("-lm")
        assert shares_the_runtime(f"-L{torch_libraries}", "-lc10")
        assert shares_the_runtime(torch_libraries / "libc10.so")


def test_a_library_is_stripped_unless_its_script_keeps_the_relocations(toolchain):
    """TransformerEngine 2.21 keeps them for BOLT, which optimises a library after the link."""

    def is_stripped(*flags):
        link = [*b.env["LDCXXSHARED"].split(), "throws.cpp.o", *flags, "-o", "a.so"]
        subprocess.run(link, cwd=b.source, env=b.env, check=True)
        return b".symtab" not in (b.source / "a.so").read_bytes()

    with bench(toolchain) as b:
        (b.source / "throws.cpp").write_text(THROWS)
        b.compile("g++", "throws.cpp", "-fPIC")
        assert is_stripped("-Wl,-z,now")
        assert not is_stripped("-Wl,--emit-relocs,-z,now")
        assert not is_stripped("-Xlinker", "--emit-relocs")


def test_a_dangling_link_of_the_toolkit_does_not_hide_a_packages_library(toolchain, tmp_path):
    """Debian's CUDA 11.8 has the link of cuBLAS's development package, and not the library."""
    toolkit, packages = tmp_path / "toolkit", tmp_path / "packages"
    for folder in (toolkit, packages):
        (folder / "lib").mkdir(parents=True)
    (toolkit / "lib/libcublas.so").symlink_to("libcublas.so.11")
    (packages / "lib/libcublas.so").write_text("the real one")
    environment = replace(toolchain, compilers=replace(toolchain.compilers, cuda=toolkit), packages=packages)
    Workspace(tmp_path / "build", environment).create()
    assert (tmp_path / "build/cuda/lib64/libcublas.so").read_text() == "the real one"
