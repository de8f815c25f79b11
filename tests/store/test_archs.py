"""A listing tells which targets the gate found in each wheel, whoever wrote the snapshot."""

import gzip
import json

import pytest

from farm.store import layout, open_store
from tests.store.wheels import PROOF, make_wheel

ARCHS = {"1.0+cu130sm100.torch2.11": ("sm100a",), "1.0+cu130sm80.torch2.11": ("sm80",)}


@pytest.fixture
def store(tmp_path):
    store = open_store(str(tmp_path / "store"))
    for version, archs in ARCHS.items():
        wheel, proof = make_wheel(tmp_path, version=version), PROOF.model_copy(update={"archs": archs})
        store.publish(wheel, evidence="import-tested", proof=proof)
        store.yank(wheel.name, "bad")
    store.publish(make_wheel(tmp_path, version="2.0+cu130sm100.torch2.11"), evidence="foreign")
    return store


def lines_of(snapshot):
    return [json.loads(line) for line in gzip.decompress(snapshot).splitlines()]


def test_archs_come_from_the_records_and_then_from_the_snapshot(store):
    from_records = store.ledger()
    assert [entry.archs for entry in from_records.entries()] == [("sm100a",), ("sm80",), ()]
    store.objects.replace(layout.SNAPSHOT, from_records.snapshot())
    store.record_files = None  # No record is read.
    assert store.ledger().projects == from_records.projects


def test_rows_keep_the_length_that_released_readers_expect(store):
    _, project = lines_of(store.ledger().snapshot())
    assert {len(row) for row in project["wheels"]} == {12}


def test_with_a_released_snapshot_only_the_records_that_matter_are_read(store):
    head, project = lines_of(store.ledger().snapshot())
    del project["archs"]
    store.objects.replace(
        layout.SNAPSHOT, gzip.compress(f"{json.dumps(head)}\n{json.dumps(project)}".encode())
    )
    found = [(entry.archs, entry.yanked) for entry in store.ledger().entries()]
    assert found == [(("sm100a",), "bad"), ((), "bad"), ((), None)]
