import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.errors import BadInput
from farm.hashing import file_digest
from farm.store import CheckResult, Conflict, Proof, layout, open_store
from farm.store.audit import audit
from farm.store.inspection import MAX_METADATA_BYTES
from tests.store.wheels import ORIGIN, PROOF, make_wheel, pad


def listed(location):
    return {entry.filename: entry for entry in open_store(location).ledger().entries()}


def test_a_wheel_comes_back_with_its_record_and_log(store, location, tmp_path):
    wheel = make_wheel(tmp_path)
    (log := tmp_path / "build.log").write_text("nvcc ran")
    record, added = store.publish(wheel, evidence="import-tested", proof=PROOF, origin=ORIGIN, log=log)
    assert added
    assert (record.sha256, record.size) == (file_digest(wheel), wheel.stat().st_size)
    assert (record.proof, record.origin, record.requires_dist) == (PROOF, ORIGIN, ("torch==2.11.*",))
    again = open_store(location)
    assert [again.record(wheel.name)] == list(again.records("Demo_Kernels")) == [record]
    assert again.objects.get(layout.wheel(wheel.name, record.sha256)) == wheel.read_bytes()
    assert again.objects.get(layout.log(record.log)) == b"nvcc ran"


def test_the_same_bytes_again_change_nothing_and_others_are_refused(store, tmp_path):
    first, _ = store.publish(make_wheel(tmp_path), evidence="foreign")
    keys = sorted(store.objects.keys(""))
    assert store.publish(make_wheel(tmp_path), evidence="import-tested") == (first, False)
    with pytest.raises(Conflict, match="revision"):
        store.publish(make_wheel(tmp_path, content="# other"), evidence="foreign")
    with pytest.raises(Conflict):
        store.publish(make_wheel(tmp_path, "Demo.Kernels"), evidence="foreign")
    assert sorted(store.objects.keys("")) == keys
    assert store.publish(make_wheel(tmp_path, content="# other", revision=1), evidence="foreign")[1]


def race(location, wheels):
    start = threading.Barrier(len(wheels))

    def publish(wheel):
        store = open_store(location)
        start.wait(120)
        try:
            return store.publish(wheel, evidence="foreign")[1]
        except Conflict:
            return "refused"

    with ThreadPoolExecutor(len(wheels)) as pool:
        return list(pool.map(publish, wheels))


def test_of_eight_racing_publishers_one_wins(store, location, tmp_path):
    wheels = [make_wheel(tmp_path / str(n), content=f"# {n}") for n in range(8)]
    outcomes = race(location, wheels)
    assert sorted(outcomes, key=str) == [True] + ["refused"] * 7
    assert listed(location)[wheels[0].name].sha256 == file_digest(wheels[outcomes.index(True)])
    found = audit(store)
    assert (found.wheels, found.problems, found.leftovers) == (1, [], [])


def test_racers_with_the_same_bytes_all_succeed_and_one_adds_them(location, tmp_path):
    assert sorted(race(location, [make_wheel(tmp_path)] * 8)) == [False] * 7 + [True]


def test_racers_with_different_wheels_are_all_listed(location, tmp_path):
    wheels = [make_wheel(tmp_path, version=f"1.{n}") for n in range(8)]
    assert race(location, wheels) == [True] * 8
    assert set(listed(location)) == {wheel.name for wheel in wheels}


DYING_PUBLISHER = """
import os, pathlib, shutil, sys
from farm.store import open_store, store as module

location, wheel, step = sys.argv[1:]
store, module.SNAPSHOT_EVERY = open_store(location), 1
die = lambda *_: os.kill(os.getpid(), 9)

def fatal(write):
    return lambda key, content: die() if step in key else write(key, content)

store.objects.create, store.objects.replace = fatal(store.objects.create), fatal(store.objects.replace)
if step == "half the upload":
    shutil.copyfile = lambda source, to: die(to.write_bytes(source.read_bytes()[:1000]))
    if put := getattr(store.objects, "_put_part", None):
        store.objects._put_part = lambda *arguments: die(put(*arguments))
store.publish(pathlib.Path(wheel), evidence="foreign", log=pathlib.Path(sys.executable))
"""
STEPS = [
    layout.MARKER,
    "wheels/",
    "half the upload",
    ".metadata",
    "logs/",
    "events/",
    "records/",
    "snapshots/",
]


@pytest.mark.parametrize("step", STEPS)
def test_a_killed_publisher_leaves_a_whole_wheel_or_none(store, location, tmp_path, step):
    reader, wheel = store.ledger(), pad(make_wheel(tmp_path), 20 if step == "half the upload" else 0)
    assert subprocess.run([sys.executable, "-c", DYING_PUBLISHER, location, wheel, step]).returncode == -9
    reader.refresh()
    committed = step == "snapshots/"
    assert bool(reader.projects) == bool(listed(location)) == bool(store.record(wheel.name)) == committed
    assert audit(store).problems == []
    if not committed:
        rebuilt = make_wheel(tmp_path, content="# a second build never has the same bytes")
        assert store.publish(rebuilt, evidence="foreign")[1]
        reader.refresh()
        assert [entry.sha256 for entry in reader.entries()] == [file_digest(rebuilt)]


GIGABYTE_USER = """
import pathlib, sys
from farm.store import audit, open_store

store = open_store(sys.argv[1])
record, _ = store.publish(pathlib.Path(sys.argv[2]), evidence="foreign")
assert audit.audit(store).problems == []
for key in record.contents:
    store.objects.delete(key)
print(record.size, pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def test_a_gigabyte_is_published_and_read_back_in_bounded_memory(location, tmp_path):
    wheel = pad(make_wheel(tmp_path), 1000)
    size, peak_kb = subprocess.check_output([sys.executable, "-c", GIGABYTE_USER, location, wheel]).split()
    wheel.unlink()
    assert int(size) > 1e9
    assert int(peak_kb) < 300_000


def test_later_events_change_the_listing_but_not_the_record(store, location, tmp_path):
    wheel = make_wheel(tmp_path)
    record, _ = store.publish(wheel, evidence="import-tested")
    store.add_gpu_evidence(
        wheel.name, "T4", Proof(findings=(CheckResult(check="gpu", passed=False, detail=""),))
    )
    assert listed(location)[wheel.name].evidence == "import-tested"
    store.add_gpu_evidence(wheel.name, "H100", PROOF)
    store.yank(wheel.name, " wrong\r\n answers ")
    entry = listed(location)[wheel.name]
    assert (entry.evidence, entry.yanked) == ("gpu-tested", "wrong answers")
    assert store.record(wheel.name) == record


def test_only_a_published_wheel_can_be_yanked_and_only_with_a_reason(store, tmp_path):
    wheel = make_wheel(tmp_path)
    with pytest.raises(BadInput, match="is not in the store"):
        store.yank(wheel.name, "bad")
    store.publish(wheel, evidence="foreign")
    with pytest.raises(BadInput, match="reason"):
        store.yank(wheel.name, " ")


def renamed(wheel, old, new):
    return wheel.rename(wheel.with_name(wheel.name.replace(old, new)))


def truncated(wheel):
    wheel.write_bytes(wheel.read_bytes()[:-100])
    return wheel


def emptied(wheel):
    zipfile.ZipFile(wheel, "w").close()
    return wheel


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda f: renamed(make_wheel(f, version="1.0"), "1.0", "1.0+cu118sm80"), "says demo-kernels 1.0,"),
        (lambda f: renamed(make_wheel(f), "demo_kernels", "apex"), "says demo-kernels"),
        (lambda f: renamed(make_wheel(f), ".whl", ".tar.gz"), "not the name of a wheel"),
        (lambda f: renamed(make_wheel(f), ".whl", " (1).whl"), "not the name of a wheel"),
        (lambda f: truncated(make_wheel(f)), "not a whole wheel"),
        (lambda f: emptied(make_wheel(f)), "has 0 .dist-info"),
        (lambda f: make_wheel(f, requires=("torch=2",)), "cannot read the METADATA"),
        (lambda f: make_wheel(f, headers="Summary: " + "x" * MAX_METADATA_BYTES + "\n"), "over the limit"),
        (lambda f: f / "gone-1.0-py3-none-any.whl", "No such file"),
    ],
)
def test_a_wheel_that_is_not_what_its_name_says_leaves_no_trace(tmp_path, make, message):
    with pytest.raises(BadInput, match=message):
        open_store(str(tmp_path / "store")).publish(make(tmp_path), evidence="foreign")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("version", ["1.0", "1!2.0", "2.8.3+cu12torch2.4cxx11abiTRUE"])
def test_a_foreign_wheel_needs_no_tag(store, location, tmp_path, version):
    wheel = make_wheel(tmp_path, "Flash_Attn", version, compatibility="py3-none-any", module="flash_attn")
    store.publish(wheel, evidence="foreign")
    assert listed(location)[wheel.name].modules == ("flash_attn",)
