"""A store that a release wrote opens whole, is served and mirrored, and takes new writes."""

import hashlib
import json
from urllib.parse import urljoin

import httpx
import pytest

from farm.store import Conflict, open_store
from farm.store.audit import audit
from farm.store.copying import mirror
from index_server import running
from tests.index.sample import JSON
from tests.released.make_store import GATED
from tests.store.wheels import PROOF, make_wheel


def holds(today, released):
    """Whether a JSON value has all that the released one had. It may have gained keys."""
    if isinstance(released, dict):
        return all(key in today and holds(today[key], value) for key, value in released.items())
    if isinstance(released, list):
        return len(today) == len(released) and all(map(holds, today, released))
    return today == released


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_whole(store, release):
    """The store has the release's listing, records and events, and every file has its hash."""
    ledger = store.ledger()
    listed = {entry.filename: entry for entry in ledger.entries()}
    expected = json.loads((release / "listing.json").read_text())
    assert listed.keys() == {row["filename"] for row in expected}
    for row in expected:
        values = {key: getattr(listed[row["filename"]], key) for key in row}
        assert json.loads(json.dumps(values)) == row
    for file in release.glob("store/records/*/*.json"):
        written = json.loads(file.read_text())
        assert holds(store.record(written["filename"]).model_dump(mode="json"), written), file.name
    events = [event.model_dump(mode="json") for event in ledger.events()]
    for file in release.glob("store/events/*.json"):
        written = json.loads(file.read_text())
        if written["kind"] != "publish":
            assert any(holds(event, written) for event in events), written
    assert audit(store).problems == []


@pytest.mark.parametrize("snapshot", ["kept", "deleted"])
def test_a_released_store_opens_whole_and_reading_changes_nothing(release, old_store, snapshot):
    if snapshot == "deleted":
        (old_store / "snapshots/1.jsonl.gz").unlink()
    before = files_in(old_store)
    store = open_store(str(old_store))
    assert_whole(store, release)
    assert store.last_failures_log(GATED.replace("sm90", "sm100")) == "error: out of memory\n"
    assert files_in(old_store) == before


def test_a_released_store_is_mirrored_whole(release, old_store, tmp_path):
    target = open_store(str(tmp_path / "mirror"))
    assert not mirror(open_store(str(old_store)), target).problems
    assert_whole(target, release)


def test_a_released_store_takes_new_writes_and_keeps_its_files(old_store, tmp_path):
    before, store = files_in(old_store), open_store(str(old_store))
    new, _ = store.publish(make_wheel(tmp_path, "demo", "3.0"), evidence="foreign")
    held = GATED.replace("1.0+", "1.1+")
    store.add_gpu_evidence(held, "H200", PROOF)
    store.yank(GATED, "Superseded")
    with pytest.raises(Conflict):
        store.publish(make_wheel(tmp_path, "demo", "0.9.0+cu118sm80"), evidence="foreign")

    reopened = open_store(str(old_store))
    listed = {entry.filename: entry for entry in reopened.ledger().entries()}
    assert listed[new.filename].held  # The release set the store to require GPU evidence.
    assert (listed[held].held, listed[held].evidence) == (False, "gpu-tested")
    assert listed[GATED].yanked == "Superseded"
    assert audit(reopened).problems == []
    assert before.items() <= files_in(old_store).items()


@pytest.fixture
def web(old_store):
    with (
        running(open_store(str(old_store)), "127.0.0.1", 0) as url,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        yield client


def test_a_released_store_is_served_as_the_release_served_it(release, web):
    page = web.get("/simple/demo/", headers=JSON)
    today = {file["filename"]: file for file in page.json()["files"]}
    released = {file["filename"]: file for file in json.loads((release / "simple.json").read_text())}
    assert today.keys() == released.keys()
    for filename, file in released.items():
        assert holds(today[filename], file)
        content = web.get(urljoin(str(page.url), file["url"])).content
        assert hashlib.sha256(content).hexdigest() == file["hashes"]["sha256"]

    spellings = web.get("/simple/twice/", headers=JSON).json()["files"]
    yanks = {file["filename"].split("-")[1]: file["yanked"] for file in spellings}
    assert yanks == {"2.0": False, "2.0.0": "Published twice"}
    assert web.get(f"/files/demo/{GATED}.sbom.json").json() == {"bomFormat": "CycloneDX"}
    assert web.get(f"/files/demo/{GATED}.provenance.json").json() == {"predicate": {}}


def test_every_released_route_answers_as_it_did(release, web):
    for path, released in json.loads((release / "routes.json").read_text()).items():
        answer = web.get(path)
        media_type = answer.headers.get("Content-Type", "").partition(";")[0]
        assert (answer.status_code, media_type) == (released["status"], released["type"]), path
        if released["keys"]:
            assert set(released["keys"]) - answer.json().keys() == set(), path
