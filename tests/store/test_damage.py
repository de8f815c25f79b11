"""A store never hides damage: writers refuse, readers tell, and a repair says what was lost."""

import gzip
import json
import os
import shutil
import threading

import pytest

from farm.store import Damaged, Ledger, layout, open_store
from farm.store.audit import audit
from farm.store.copying import mirror
from farm.store.repairing import repair
from index_server import export, status
from index_server import watcher as watcher_module
from tests.store.faults import once
from tests.store.test_upkeep import wheelfarm
from tests.store.wheels import PROOF, make_wheel
from tests.support import eventually

ALSO_IN_S3 = pytest.mark.parametrize("location", ["folder", "s3"], indirect=True)


@pytest.fixture
def location(request, tmp_path):
    in_s3 = getattr(request, "param", None) == "s3"
    return request.getfixturevalue("s3_location") if in_s3 else str(tmp_path / "store")


@pytest.fixture
def records(store, tmp_path):
    """Events 1 to 3 publish them, and event 4 yanks the last."""
    wheels = [make_wheel(tmp_path, version=f"{number}.0") for number in (1, 2, 3)]
    found = [store.publish(w, evidence="foreign", attachments={"sbom": w.name.encode()})[0] for w in wheels]
    store.yank(wheels[2].name, "bad")
    return found


def yanks(store):
    return {entry.filename.split("-")[1]: entry.yanked for entry in store.ledger().entries()}


def take_snapshot(store):
    store.objects.replace(layout.SNAPSHOT, store.ledger().snapshot())


def delete(objects, key):
    objects.delete(key)


def truncate(objects, key):
    objects.replace(key, objects.get(key)[:20])


def overwrite_with_zeros(objects, key):
    objects.replace(key, bytes(objects.size(key)))


@ALSO_IN_S3
@pytest.mark.parametrize("behind_a_snapshot", [False, True])
@pytest.mark.parametrize("damage", [delete, overwrite_with_zeros])
def test_no_writer_goes_past_a_damaged_event(store, records, tmp_path, damage, behind_a_snapshot):
    if behind_a_snapshot:
        take_snapshot(store)
    damage(store.objects, layout.event(2))
    keys, name, fresh = sorted(store.objects.keys("")), records[0].filename, open_store(store.location)
    for write in (
        lambda: store.yank(name, "bad"),
        lambda: fresh.yank(name, "bad"),
        lambda: fresh.publish(make_wheel(tmp_path, version="4.0"), evidence="foreign"),
        lambda: fresh.add_gpu_evidence(name, "H100", PROOF),
        lambda: fresh.add_failure(name, "no", None),
        lambda: fresh.require_gpu(False),
    ):
        with pytest.raises(Damaged, match=r"(?s)events/000000000002\.json.*store check --repair"):
            write()
    assert sorted(store.objects.keys("")) == keys
    repair(fresh)
    store.yank(name, "worse")
    assert yanks(store) == {"1.0": "worse", "2.0": None, "3.0": "bad"}
    assert audit(store).problems == []


def test_the_loss_of_the_newest_event_is_seen_and_its_repair_says_so(store, records):
    store.objects.delete(layout.event(4))
    refused = wheelfarm("yank", records[0].filename, "--reason", "bad", "--store", store.location)
    assert (refused.returncode, "000000000004.json is missing" in refused.stderr) == (1, True)
    repaired = wheelfarm("store", "check", "--repair", "--store", store.location)
    assert repaired.returncode == 0
    assert "000000000004.json was lost. If it was a yank" in repaired.stdout


def test_a_repair_keeps_the_bytes_that_it_overwrites(store, records):
    truncate(store.objects, layout.event(4))
    cut = store.objects.get(layout.event(4))
    [told] = repair(store)
    [kept] = store.objects.keys("damaged/")
    assert (kept in told, store.objects.get(kept)) == (True, cut)


def test_a_writer_reads_only_the_events_that_are_new_or_changed(store, records, monkeypatch):
    fresh, read = open_store(store.location), []
    get = fresh.objects.get
    monkeypatch.setattr(fresh.objects, "get", lambda key: read.append(key) or get(key))
    fresh.yank(records[0].filename, "bad")
    assert [key for key in read if key.startswith("events/")] == [layout.event(4)]


@pytest.mark.parametrize("damage", [delete, truncate])
def test_a_reader_goes_past_a_damaged_event_and_warns(store, records, damage, caplog):
    damage(store.objects, layout.event(2))
    assert yanks(store) == {"1.0": None, "3.0": "bad"}
    assert "events/000000000002.json" in caplog.text


def test_a_running_index_reports_a_gap_and_then_the_restored_event(store, records, monkeypatch):
    monkeypatch.setattr(watcher_module, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(watcher_module, "SCAN_SECONDS", 0.02)
    monkeypatch.setattr(watcher_module, "_PAUSE_PER_SCAN_SECOND", 1)
    watcher, stop = watcher_module.Watcher(store, []), threading.Event()
    assert status.health(watcher)["status"] == "ok"
    for record in records[:2]:
        store.yank(record.filename, "bad")
    lost = store.objects.get(layout.event(5))
    store.objects.delete(layout.event(5))
    threading.Thread(target=watcher.follow, args=(stop,), daemon=True).start()

    def yanked(record):
        return watcher.contents.wheel("demo-kernels", record.filename).entry.yanked

    try:
        eventually(lambda: yanked(records[1]))
        assert (status.health(watcher)["status"], status.health(watcher)["problems"]) == ("degraded", 1)
        assert "wheelfarm_store_problems 1" in status.metrics(watcher, {})
        store.objects.create(layout.event(5), lost)
        eventually(lambda: yanked(records[0]) and status.health(watcher)["status"] == "ok")
    finally:
        stop.set()


PARTS = {
    "event": lambda record: layout.event(2),
    "record": lambda record: layout.record(record.filename),
    "wheel": lambda record: layout.wheel(record.filename, record.sha256),
    "metadata": lambda record: layout.metadata(record.filename, record.sha256),
    "attachment": lambda record: layout.attachment(record.attachments["sbom"]),
}


@pytest.mark.parametrize("behind_a_snapshot", [False, True])
@pytest.mark.parametrize("damage", [delete, truncate])
@pytest.mark.parametrize("part", PARTS)
def test_mirror_and_export_name_what_they_cannot_read_and_copy_the_rest(
    store, records, tmp_path, part, damage, behind_a_snapshot
):
    if behind_a_snapshot:
        take_snapshot(store)
    key, target, tree = PARTS[part](records[1]), open_store(str(tmp_path / "mirror")), tmp_path / "tree"
    damage(store.objects, key)
    assert key in "\n".join(mirror(store, target).problems)
    assert yanks(target) == {"1.0": None, "3.0": "bad"} | ({"2.0": None} if part == "event" else {})
    assert audit(target).problems == []
    with pytest.raises(Damaged) as raised:
        export(store, tree, recipes=[])
    assert key in str(raised.value)
    page = (tree / "simple/demo-kernels/index.html").read_text()
    copied = [record.filename for record in records if any(tree.glob(f"files/*/{record.filename}"))]
    assert copied == [record.filename for record in records if record.filename in page]
    assert {records[0].filename, records[2].filename} <= set(copied)


def test_the_commands_mirror_and_export_exit_1(store, records, tmp_path):
    store.objects.delete(layout.event(4))
    for command in (["store", "mirror"], ["export"]):
        done = wheelfarm(*command, tmp_path / command[-1], "--store", store.location)
        assert (done.returncode, "000000000004.json is missing" in done.stdout + done.stderr) == (1, True)


@pytest.mark.parametrize("damage", [delete, truncate])
def test_a_damaged_record_keeps_its_name_and_is_restored(store, records, tmp_path, damage):
    damage(store.objects, layout.record(records[0].filename))
    with pytest.raises(Damaged, match="--repair"):
        store.publish(make_wheel(tmp_path, version="1.0", content="# other"), evidence="foreign")
    assert audit(store).problems
    repair(store)
    assert (store.record(records[0].filename), audit(store).problems) == (records[0], [])


def test_a_repair_does_not_forget_a_wheel_whose_record_is_gone_for_good(store, records, tmp_path):
    take_snapshot(store)
    shutil.rmtree(tmp_path / "store/receipts")
    store.objects.delete(layout.record(records[0].filename))
    repair(store)
    assert records[0].filename in audit(store).problems[0]


def test_a_mirror_doubts_a_missing_record_only_if_no_receipt_was_due(store, records, tmp_path):
    key, target = layout.record(records[0].filename), open_store(str(tmp_path / "mirror"))
    for each in (key, layout.receipt(records[0].filename)):
        store.objects.delete(each)
    assert mirror(store, target).problems == []  # This is what a killed publisher leaves.
    store.objects.delete(layout.claim(records[0].filename))
    assert key in mirror(store, target).problems[0]


def test_publishing_again_restores_a_missing_wheel_and_never_trusts_a_damaged_one(store, records, tmp_path):
    key, wheel = PARTS["wheel"](records[0]), tmp_path / records[0].filename
    store.objects.delete(key)
    store.publish(wheel, evidence="foreign")
    assert audit(store).problems == []
    truncate(store.objects, key)
    with pytest.raises(Damaged, match="does not match its hash"):
        store.publish(wheel, evidence="foreign")


def test_a_stray_event_with_a_huge_number_is_named_and_not_filled_up_to(store, records):
    store.objects.create(layout.event(10**11), b'{"kind": "stray"}')
    assert "every event up to events/099999999999.json" in audit(store).problems[0]
    with pytest.raises(Damaged, match=r"events/100000000000\.json.*Move that file"):
        repair(store)


def huge(path):
    with path.open("wb") as file:
        file.truncate(1 << 36)


NOT_A_DOCUMENT = {
    "pipe": os.mkfifo,
    "endless": lambda path: path.symlink_to("/dev/zero"),
    "folder": lambda path: path.mkdir(),
    "huge": huge,
    "nested": lambda path: path.write_text("[" * 100_000),
    "crowded": lambda path: path.write_text('{"kind": "later", "a": [' + "{}," * 300_000 + "{}]}"),
    "odd values": lambda path: path.write_text('{"format": 1e999, "kind": "yank", "position": -1}'),
}


@pytest.mark.parametrize("make", NOT_A_DOCUMENT.values(), ids=NOT_A_DOCUMENT)
def test_whatever_stands_in_an_objects_place_is_named(store, records, tmp_path, make):
    take_snapshot(store)
    keys = [layout.SNAPSHOT, layout.event(1), layout.record(records[1].filename), layout.MARKER]
    for key in [layout.LAST_EVENT, *keys]:
        store.objects.delete(key)
        make(tmp_path / "store" / key)
    assert yanks(store) == {"3.0": "bad"}
    found = audit(store)
    for key in keys[:-1]:
        assert key in "\n".join(found.problems + found.notes)
    with pytest.raises(Damaged, match=layout.MARKER):
        open_store(store.location)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (0, "../../demo_kernels-1.0-py3-none-any.whl"),
        (0, "demo_kernels-x-a-b-c.whl"),
        (0, "demo_kernels-1.0-c+p312-cp312-any.whl"),
        (4, "soon"),
        (8, ["=="]),
    ],
)
def test_a_snapshot_with_a_wrong_value_is_not_used(store, records, column, value):
    expected = store.ledger()
    head, project = map(json.loads, gzip.decompress(expected.snapshot()).splitlines())
    project["wheels"][0][column] = value
    store.objects.replace(
        layout.SNAPSHOT, gzip.compress(f"{json.dumps(head)}\n{json.dumps(project)}".encode())
    )
    assert store.ledger().projects == expected.projects


def test_a_snapshot_that_lacks_a_yank_is_reported_and_replaced(store, records):
    empty = Ledger(store)
    empty.position = 4
    store.objects.replace(layout.SNAPSHOT, empty.snapshot())
    assert "The snapshot lacks a yank" in "\n".join(audit(store).problems)
    repair(store)
    assert (yanks(store)["3.0"], audit(store).problems) == ("bad", [])


@pytest.mark.parametrize("attempts", ["1", "3"])
def test_a_write_whose_answer_is_lost_is_one_event(faults, s3_location, tmp_path, monkeypatch, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", attempts)
    store, wheel = open_store(s3_location), make_wheel(tmp_path)
    faults.rule = once("answer lost", "PUT", "/records/")
    assert store.publish(wheel, evidence="foreign")[1]
    faults.rule = once("answer lost", "PUT", "/events/")
    store.yank(wheel.name, "bad")
    assert [fault for _, _, fault in faults.requests if fault] == ["answer lost"] * 2
    assert list(store.objects.keys("events/")) == [layout.event(1), layout.event(2)]
