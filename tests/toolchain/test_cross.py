"""Arm wheels from an x86-64 machine, with the real cross compilers and the real emulator."""

import platform
import shutil
from dataclasses import replace

import httpx
import pytest

from farm.combos import FALLBACK, Minor
from farm.compiler.arguments import parse, unparse
from farm.compiler.wrapper.processor_flags import for_processor
from farm.errors import Refused
from farm.fetch import conda, tools
from farm.gate import contents, inspection
from farm.gate.finish import pack
from farm.gate.unpacked import UnpackedWheel
from farm.store import open_store
from farm.system.processors import AARCH64
from farm.toolchain import downloaded, managed, pythons
from index_server import running
from tests.support import PLAIN, TINY, build, edit, wheelfarm, wheelfarm_json

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="Only x86-64 has a cross toolchain.")

SEES_AN_ARM_MACHINE = """
import platform, subprocess, sysconfig
assert platform.machine() == "aarch64" and sysconfig.get_platform() == "linux-aarch64"
assert subprocess.check_output(["uname", "-m"]) == b"aarch64\\n"
module.sources.append("escape.cpp")
module.extra_compile_args = ["-mavx2", "-march=haswell"]
setup("""
# For the destructor, gcc 14 calls __cxa_call_terminate.
ESCAPE = """
#include <stdexcept>
#include <string>
static_assert(char(-1) > 0, "char is unsigned on Arm");
[[gnu::noipa]] static void fail(const std::string& text) { throw std::runtime_error(text); }
extern "C" void escape() noexcept { try { fail("on purpose"); } catch (int) {} }
"""
# In a second emulated Python, which the exception is to end as libstdc++'s own function would.
TERMINATES = """
[[release.assertion]]
reason = "An exception that leaves a noexcept function is not reported."
code = '''
import plain, subprocess, sys
code = f"import ctypes; ctypes.CDLL({plain.__file__!r}).escape()"
ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
assert ended.returncode == -6 and "on purpose" in ended.stderr, ended
'''
"""


@pytest.fixture(scope="module")
def arm(plain_wheel, tmp_path_factory):
    """The recipe, store, wheel and effort of a build whose kernels the cache has, but for x86-64."""
    folder = tmp_path_factory.mktemp("arm")
    recipe = shutil.copytree(PLAIN, folder / "plain")
    edit(recipe / "source/setup.py", "\nsetup(", SEES_AN_ARM_MACHINE)
    (recipe / "source/escape.cpp").write_text(ESCAPE)
    with (recipe / "recipe.toml").open("a") as file:
        file.write(TERMINATES)
    return recipe, folder / "store", *build(recipe, folder / "store", "--platform", "aarch64")


def test_the_wheel_is_manylinux_2_28_and_no_object_comes_from_x86_64(arm, toolchain):
    _, store, wheel, effort = arm
    assert wheel.name.endswith("-cp312-cp312-manylinux_2_28_aarch64.whl")
    assert (effort["hits"], effort["misses"]) == (0, 4)
    record = open_store(str(store)).record(wheel.name)
    assert (record.origin.toolchain["kind"], record.proof.archs) == ("cross", ("sm90",))
    assert record.origin.toolchain["target"].startswith("aarch64")


def test_the_record_and_the_page_say_that_the_import_was_emulated(arm, toolchain, plain_wheel):
    _, store, wheel, _ = arm
    proof = open_store(str(store)).record(wheel.name).proof
    assert proof.emulated
    assert "aarch64 processor emulated by qemu" in proof.findings[-1].detail
    with running(open_store(str(store)), "127.0.0.1", 0) as url:
        page = httpx.get(
            f"{url.rstrip('/')}/packages/plain/{wheel.name}/", trust_env=False, follow_redirects=True
        )
    assert "Its processor was emulated" in page.text


def test_verify_imports_an_arm_wheel_and_refuses_its_gpu_checks(arm, toolchain, tmp_path):
    _, _, wheel, _ = arm
    report = wheelfarm_json("verify", wheel, "--recipe", PLAIN)
    assert (report["passed"], report["emulated"]) == (True, True)
    refusal = wheelfarm("verify", wheel, "--gpu", "--store", tmp_path, status=2).stderr
    assert "the wheel is for aarch64, and this machine is x86_64" in refusal


def test_one_binary_for_another_processor_fails_the_platform_check(arm, toolchain, plain_wheel, tmp_path):
    _, _, wheel, _ = arm
    contents.unpack(wheel, tmp_path / "tree")
    contents.unpack(plain_wheel, tmp_path / "x86")
    shutil.copy(next((tmp_path / "x86").glob("*.so")), tmp_path / "tree" / "stray.so")
    mixed = UnpackedWheel(pack(tmp_path / "tree", tmp_path / wheel.name), tmp_path / "tree", None)
    with pytest.raises(inspection.CheckFailed, match=r"stray\.so is for x86_64, but the tag says .*aarch64"):
        inspection.platform(mixed)


@pytest.mark.long
def test_an_extension_that_links_torch_is_imported_under_the_arm_torch(toolchain, tmp_path):
    wheel, _ = build(TINY, tmp_path, "--platform", "aarch64")
    imported = open_store(str(tmp_path)).record(wheel.name).proof.findings[-1]
    assert imported.detail.startswith("tiny under torch 2.11.0+cu130, on an aarch64 processor emulated")


def test_flags_that_only_x86_knows_are_not_passed_to_an_arm_compiler():
    x86 = "-m64 -msse4.2 -mssse3 -mavx512f -mno-avx -mfma -march=x86-64-v3 -mtune=skylake -Xcompiler -mf16c"
    others = "-O3 -march=armv8.2-a+fp16 -mtune=neoverse-v2 -mtune=generic -maxrregcount=64 -Xcompiler -fPIC"
    options = list(parse(f"{x86} {others}".split()))
    assert unparse(for_processor(options, "aarch64")) == others.split()
    assert for_processor(options, "x86_64") == options


def test_a_wheel_for_a_third_processor_is_refused():
    with pytest.raises(Refused, match="no Python or packages for ppc64le"):
        managed.environment(replace(FALLBACK, platform="ppc64le"))


@pytest.fixture
def on_arm(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")


def test_an_arm_machine_refuses_x86_64_before_any_download(on_arm):
    with pytest.raises(Refused, match="for x86_64 cannot be built or imported on this aarch64 machine"):
        managed.environment(FALLBACK)


def test_an_arm_machine_asks_for_no_package_or_folder_of_x86_64(on_arm, monkeypatch, tmp_path):
    """It shows what is asked for. No Arm machine has run those programs."""
    asked = []

    def note(specs, processor, timeout, **options):
        asked.append((processor.conda, *specs))
        return ""

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setattr(conda, "_run", note)
    monkeypatch.setattr(conda, "made_once", lambda folder, make: make(folder) or tmp_path)
    compilers = managed.compilers(replace(FALLBACK, platform="aarch64").torch_build)
    programs = [tools.cuobjdump.__wrapped__(), tools.strace(), tools.bubblewrap(), tools.driver_stub()]
    paths = [str(path.relative_to(tmp_path)) for path in (compilers.cxx, compilers.cuda, programs[-1])]
    assert paths == [
        "bin/aarch64-conda-linux-gnu-g++",
        "targets/sbsa-linux",
        "targets/sbsa-linux/lib/stubs/libcuda.so",
    ]
    assert [platform for platform, *_ in asked] == ["linux-aarch64"] * 5
    assert "linux-64" not in str(asked)


@pytest.mark.slow
def test_gcc_and_python_resolve_for_an_arm_machine():
    specs = [*downloaded.gcc_specs(13, Minor(2, 28), AARCH64), *pythons.python_specs(FALLBACK.python)]
    packages = conda.solve(specs, AARCH64)
    assert {package.partition("/")[0] for package in packages} == {"linux-aarch64", "noarch"}
    assert any("/gxx_impl_linux-aarch64-13." in package for package in packages)
