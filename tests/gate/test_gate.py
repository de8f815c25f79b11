"""Each check refuses a wheel that is really broken in its way."""

import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from farm.catalog import expand, load_recipe
from farm.errors import BadInput, FarmError
from farm.fetch.bubblewrap import find_sandbox
from farm.gate import contents, trial
from farm.gate.finish import finish, pack
from farm.gate.inspection import CheckFailed
from farm.gate.publish import publish
from farm.gate.verify import verify
from farm.store import open_store
from farm.system import process
from farm.toolchain import managed
from tests.store.wheels import make_wheel
from tests.support import PLAIN, TINY, edit, wheelfarm, wheelfarm_json


@pytest.fixture
def tree(tiny_wheel, tmp_path):
    contents.unpack(tiny_wheel, tmp_path / "tree")
    return tmp_path / "tree"


@pytest.fixture
def failures(tiny_wheel, tree):
    def check(name=tiny_wheel.name):
        proof = verify(pack(tree, tree.with_name(name)), load_recipe(TINY)).proof
        return {finding.check: finding.detail for finding in proof.failures}

    return check


@pytest.fixture
def plain_tree(plain_wheel, tmp_path):
    """For the checks that have nothing to do with torch."""
    contents.unpack(plain_wheel, tmp_path / "tree")
    return tmp_path / "tree"


@pytest.fixture
def plain_failures(plain_wheel, plain_tree):
    def check():
        proof = verify(pack(plain_tree, plain_tree.with_name(plain_wheel.name)), load_recipe(PLAIN)).proof
        return {finding.check: finding.detail for finding in proof.failures}

    return check


def library(tree):
    return next(tree.glob("*.cpython-*.so"))


def metadata(tree):
    return contents.dist_info(tree) / "METADATA"


def patchelf(*arguments):
    subprocess.run([process.own_program("patchelf"), *arguments], check=True)


def test_a_good_wheel_passes_every_check_without_its_recipe(tiny_wheel):
    report = wheelfarm_json("verify", tiny_wheel)
    assert (report["passed"], report["modules"], report["archs"]) == (True, ["tiny"], ["sm90"])
    assert len(report["findings"]) == 8


def test_a_wheel_that_changes_after_the_gate_is_not_published(plain_wheel, tmp_path):
    wheel, store = Path(shutil.copy(plain_wheel, tmp_path)), open_store(str(tmp_path / "store"))
    result = verify(wheel, load_recipe(PLAIN))
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("added.py", "")
    with pytest.raises(BadInput, match="has changed"):
        publish(wheel, result, store)
    assert not store.exists()
    assert publish(plain_wheel, result, store)[0].sha256 == result.hashes[wheel.name]


def test_a_python_only_wheel_is_refused_though_it_imports(plain_tree, plain_failures):
    library(plain_tree).unlink()
    (plain_tree / "plain.py").write_text("")
    found = plain_failures()
    assert "no GPU code at all" in found["architectures"]
    assert "imports" not in found


def test_the_wrong_architecture_is_refused_and_not_published(tiny_wheel, tiny_sm80_wheel, tree, tmp_path):
    with zipfile.ZipFile(tiny_sm80_wheel) as other:
        other.extract(library(tree).name, tree)
    wheel = pack(tree, tmp_path / tiny_wheel.name)
    refused = wheelfarm("publish", wheel, "--store", tmp_path / "store", status=1)
    assert "holds code for sm80, but the tag says sm90" in refused.stderr
    assert not (tmp_path / "store").exists()


def nvcc(toolchain, tree, *gencodes, name="extra.so"):
    (tree / name).parent.mkdir(exist_ok=True)
    (source := tree.with_name("extra.cu")).write_text("__global__ void k(int* p) { *p = 1; }\n")
    compilers = toolchain.compilers
    command = [compilers.nvcc, "-ccbin", compilers.cxx, "-shared", "-Xcompiler", "-fPIC", "-cudart", "none"]
    subprocess.run([*command, *gencodes, source, "-o", tree / name], check=True)


def test_ptx_is_refused(toolchain, plain_tree, plain_failures):
    nvcc(toolchain, plain_tree, "-arch=sm_90")
    assert "extra.so holds PTX" in plain_failures()["architectures"]


def test_an_architecture_too_many_is_refused(toolchain, plain_tree, plain_failures):
    nvcc(toolchain, plain_tree, *(f"-gencode=arch=compute_{number},code=sm_{number}" for number in (80, 90)))
    assert "sm80 and sm90, but the tag says sm90" in plain_failures()["architectures"]


@pytest.mark.parametrize(("wrong", "right"), [("a", "b"), ("b", "a")])
def test_binaries_of_one_name_are_each_seen(toolchain, plain_tree, plain_failures, wrong, right):
    nvcc(toolchain, plain_tree, "-gencode=arch=compute_100,code=sm_100", name=f"{wrong}/libk.so")
    nvcc(toolchain, plain_tree, "-gencode=arch=compute_90,code=sm_90", name=f"{right}/libk.so")
    assert f"{wrong}/libk.so holds code for sm100" in plain_failures()["architectures"]


def test_damaged_gpu_code_is_refused(plain_tree, plain_failures):
    content, magic = library(plain_tree).read_bytes(), (0xBA55ED50).to_bytes(4, "little")
    library(plain_tree).write_bytes(b"oops".join(content.rsplit(magic, 1)))
    assert "is damaged" in plain_failures()["architectures"]


def test_a_requirement_with_an_address_is_refused_and_not_fetched(tree, failures, tmp_path):
    helper = make_wheel(tmp_path, "helper", "1.0", compatibility="py3-none-any", requires=())
    edit(metadata(tree), "Requires-Dist:", f"Requires-Dist: helper @ {helper.as_uri()}\nRequires-Dist:")
    found = failures()
    assert "requires helper from an address" in found["identity"]
    assert found["imports"].startswith("Not tried.")


def test_a_version_without_the_tag_a_missing_licence_and_a_build_path_are_each_refused(tree, failures):
    edit(metadata(tree), "+cu130sm90.torch2.11", "")
    shutil.rmtree(contents.dist_info(tree) / "licenses")
    patchelf("--set-rpath", "$ORIGIN:/home/builder/lib", library(tree))
    found = failures()
    assert found.keys() == {"identity", "licence", "rpath"}
    assert "/home/builder/lib" in found["rpath"]


@pytest.mark.parametrize("loose", ["torch", "torch>=2.11,<2.12"])
def test_a_wheel_that_does_not_pin_its_torch_and_bundles_cuda_is_refused(toolchain, tree, failures, loose):
    edit(metadata(tree), "torch==2.11.*", loose)
    shutil.copy(toolchain.compilers.cuda / "lib" / "libcudart.so", tree / "innocent.bin")
    found = failures()
    assert "must require torch==2.11" in found["identity"]
    assert "libcudart.so.13" in found["bundled"]


def test_a_library_whose_name_only_begins_like_one_of_torchs_may_be_bundled(tree, failures):
    for name in (
        "libnccl_ep.so",
        "libtorchaudio.so",
        "libnccl.so.2",
        "libtorch-1a2b3c4d.so",
        "libtorch_cpu.so",
    ):
        shutil.copy(library(tree), tree / name)
    assert "It bundles libnccl.so.2, libtorch-1a2b3c4d.so, libtorch_cpu.so, which" in failures()["bundled"]


def test_a_file_that_record_does_not_cover_is_refused(tiny_wheel, tmp_path):
    with zipfile.ZipFile(shutil.copy(tiny_wheel, tmp_path), "a") as wheel:
        wheel.writestr("added.py", "")
    assert (
        "added.py is missing from RECORD" in wheelfarm("verify", tmp_path / tiny_wheel.name, status=1).stdout
    )


def test_a_symbol_that_rhel_8_lacks_is_refused(toolchain, plain_tree, plain_failures):
    """Linked against a glibc whose symbol has the version 2.34, as a new distribution's would be."""
    work, gcc = plain_tree.parent, [toolchain.compilers.cc, "-shared", "-fPIC", "-nostdlib"]
    (work / "libc.c").write_text("int pthread_create() { return 0; }\n")
    (work / "versions").write_text("GLIBC_2.34 { pthread_create; };\n")
    (work / "use.c").write_text("int pthread_create(); int f() { return pthread_create(); }\n")
    subprocess.run(
        [*gcc, "libc.c", "-Wl,-soname,libc.so.6,--version-script=versions", "-o", "new.so"],
        cwd=work,
        check=True,
    )
    subprocess.run([*gcc, "use.c", "new.so", "-o", plain_tree / "use.so"], cwd=work, check=True)
    patchelf("--add-needed", "libm.so.6", plain_tree / "use.so")
    assert "GLIBC_2.34" in plain_failures()["platform"]


def test_a_library_that_only_the_build_machine_has_is_refused(tree, failures):
    patchelf("--add-needed", "libcuobjonly.so.1", library(tree))
    found = failures()
    assert "libcuobjonly.so.1" in found["platform"]
    assert "tiny does not import under torch 2.11" in found["imports"]


def test_a_module_that_crashes_python_is_a_finding(plain_tree, plain_failures):
    (plain_tree / "plain").mkdir()
    (plain_tree / "plain" / "__init__.py").write_text("import os; os.abort()\n")
    assert "dies of signal 6" in plain_failures()["imports"]


def test_what_is_no_wheel_is_bad_input(tiny_wheel, tmp_path):
    (tmp_path / tiny_wheel.name).write_text("<html>Not found</html>")
    assert "Cannot read" in wheelfarm("verify", tmp_path / tiny_wheel.name, status=2).stderr


def test_finishing_renames_the_data_folder_and_clears_build_paths(tree, tmp_path):
    info = contents.dist_info(tree).rename(tree / "tiny-0.1.dist-info")
    (tree / "tiny-0.1.data" / "platlib").mkdir(parents=True)
    patchelf("--set-rpath", "/home/builder/lib:$ORIGIN/lib", library(tree))
    library(tree).rename(tree / "tiny-0.1.data" / "platlib" / library(tree).name)
    edit(info / "METADATA", "Summary: A", "Summary: Ångström's")
    build = expand(load_recipe(TINY))[0]
    build = replace(build, release=build.release.model_copy(update={"revision": 3}))
    (tmp_path / "out").mkdir()
    wheel = finish(pack(tree, tmp_path / "raw.whl"), build, TINY / "source", tmp_path / "out")
    assert "-3-cp312-" in wheel.name
    assert not verify(wheel, build.recipe).proof.failures
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0] for name in archive.namelist()} == {
            f"{build.wheel.stem}.{end}" for end in ("data", "dist-info")
        }
        assert "Ångström's" in archive.read(f"{build.wheel.stem}.dist-info/METADATA").decode()


@pytest.mark.parametrize(
    ("body", "expected"), [("assert torch.ones(1) == 2", "checks fail"), ("pytest.skip()", "proves nothing")]
)
def test_gpu_checks_that_fail_or_only_skip_are_no_evidence(tree, tmp_path, body, expected):
    (check := tmp_path / "test_x.py").write_text(f"import pytest, torch, tiny\ndef test_x():\n    {body}\n")
    environment = managed.environment(expand(load_recipe(TINY))[0].combination, ["pytest"])
    with pytest.raises(CheckFailed, match=expected):
        trial.gpu_checks(environment, tree, [check], 0, find_sandbox())


def test_without_a_gpu_there_is_no_gpu_evidence(tiny_wheel, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(FarmError, match="has no GPU"):
        verify(tiny_wheel, load_recipe(TINY), gpu=True)
