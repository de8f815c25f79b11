"""The gate's evidence goes only to the bytes that it saw, and RECORD covers exactly those."""

import os
import zipfile

import pytest

from farm.combos import Arch
from farm.errors import BadInput
from farm.gate import contents, inspection
from farm.gate.finish import pack
from farm.gate.publish import publish, record_gpu_run
from farm.gate.unpacked import UnpackedWheel
from farm.gate.verify import GateResult
from farm.hashing import file_digest
from farm.store import open_store
from tests.store.wheels import PROOF, make_wheel

MODULE = "demo_kernels.py"


@pytest.fixture
def empty_store(tmp_path):
    return open_store(str(tmp_path / "store"))


def passed(wheel, *companions, gpu=None):
    hashes = {file.name: file_digest(file) for file in (wheel, *companions)}
    return GateResult(PROOF, companions, gpu, hashes)


def test_the_verified_bytes_are_published_with_their_gpu_run(empty_store, tmp_path):
    wheel, companion = make_wheel(tmp_path), make_wheel(tmp_path, "demo-part")
    result = passed(wheel, companion, gpu=Arch.parse("sm90"))
    publish(wheel, result, empty_store)
    entries = list(empty_store.ledger().entries())
    assert {entry.filename: entry.sha256 for entry in entries} == result.hashes
    assert {entry.evidence for entry in entries} == {"gpu-tested"}


@pytest.mark.parametrize("changed", ["demo-kernels", "demo-part"])
def test_nothing_is_published_if_the_wheel_or_a_companion_has_changed(empty_store, tmp_path, changed):
    wheel = make_wheel(tmp_path)
    result = passed(wheel, make_wheel(tmp_path, "demo-part"))
    swapped = make_wheel(tmp_path, changed, content="# never verified")
    with pytest.raises(BadInput, match="has changed") as refusal:
        publish(wheel, result, empty_store)
    assert swapped.name in str(refusal.value)
    assert not empty_store.exists()


def test_one_wheels_result_does_not_publish_another(empty_store, tmp_path):
    with pytest.raises(BadInput, match="not the file that the gate checked"):
        publish(make_wheel(tmp_path, "other"), passed(make_wheel(tmp_path)), empty_store)


def test_a_gpu_run_is_not_recorded_for_bytes_that_did_not_run(empty_store, tmp_path):
    result = passed(make_wheel(tmp_path), gpu=Arch.parse("sm90"))
    swapped = make_wheel(tmp_path, content="# never ran")
    empty_store.publish(swapped, evidence="foreign")
    assert not record_gpu_run(swapped, result, empty_store)
    assert [entry.evidence for entry in empty_store.ledger().entries()] == ["foreign"]


@pytest.fixture
def unpacked(tmp_path):
    return UnpackedWheel.unpack(make_wheel(tmp_path), tmp_path / "tree", None)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("", f"{MODULE} is missing from RECORD"),
        (f"{MODULE},,", f"{MODULE} does not have the hash"),
        (MODULE + ",{hash},", f"{MODULE} does not have the hash"),
        (MODULE + ",{hash},1", f"{MODULE} does not have the hash"),
        (MODULE + ",sha256=AAAA,{size}", f"{MODULE} does not have the hash"),
        (MODULE + ",shake_128=AAAA,{size}", f"{MODULE} does not have the hash"),
        (MODULE + ",{hash},{size}\nabsent.py,{hash},{size}", "absent.py is missing from the wheel"),
        (MODULE + ",{hash}", f"{MODULE}.* is not a path, a hash and a size"),
        (MODULE + ",{hash},many", f"{MODULE}.* is not a path, a hash and a size"),
    ],
)
def test_a_wrong_row_in_record_is_refused_by_the_files_name(unpacked, row, expected):
    assert inspection.record(unpacked) == "4 files"
    record = unpacked.info / "RECORD"
    first, *others = record.read_text().splitlines()
    _, checksum, size = first.split(",")
    record.write_text("\n".join([row.format(hash=checksum, size=size), *others]))
    with pytest.raises(inspection.CheckFailed, match=expected):
        inspection.record(unpacked)


def test_packing_gives_a_true_record_and_the_same_bytes_at_any_time_and_umask(unpacked, tmp_path):
    (unpacked.tree / "z, with a comma.txt").write_text("text")
    first = pack(unpacked.tree, tmp_path / "first.whl")
    for path in filter(os.path.isfile, unpacked.tree.rglob("*")):
        os.utime(path, (10**9, 10**9))
        path.chmod(0o660)
    assert pack(unpacked.tree, tmp_path / "second.whl").read_bytes() == first.read_bytes()
    with zipfile.ZipFile(first) as archive:
        assert archive.namelist()[-1].endswith(".dist-info/RECORD")
    contents.unpack(first, tmp_path / "again")
    assert inspection.record(UnpackedWheel(first, tmp_path / "again", None)) == "5 files"
