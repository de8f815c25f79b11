"""File names that installers take for one wheel are one name in the store."""

import shutil

import pytest

from farm.errors import BadInput
from farm.store import Conflict, Unavailable, layout, open_store
from farm.store.audit import audit
from farm.store.copying import mirror
from tests.store.test_publishing import listed, race
from tests.store.wheels import make_wheel

TAGS = "cp311.cp312-abi3-manylinux_2_17_x86_64"
FIRST = {"version": "1.0+cu130sm90.torch2.11", "compatibility": TAGS, "revision": 1}
OTHERS = [
    {"version": "1.0.0+cu130sm90.torch2.11"},
    {"version": "1+cu130sm90.torch2.11"},
    {"version": "v1.0+cu130sm90.torch2.11"},
    {"version": "0!01.00+cu130sm90.torch2.011"},
    {"version": "1.0+CU130SM90_torch2.11"},
    {"compatibility": "cp312.cp311.cp312-ABI3-manylinux_2_17_x86_64"},
    {"compatibility": "cp311.cp312-abi3-manylinux2014_x86_64.manylinux_2_17_x86_64"},
    {"revision": "01"},
]


def spelled(folder, changes=None):
    return make_wheel(folder, content=f"# {changes}", **FIRST | (changes or {}))


@pytest.fixture
def folder_store(tmp_path):
    return open_store(str(tmp_path / "store"))


def as_the_first_release_wrote_it(root):
    for folder in ("claims", "receipts"):
        shutil.rmtree(root / folder)
    (root / layout.LAST_EVENT).unlink()


@pytest.mark.parametrize("changes", OTHERS, ids=str)
def test_another_spelling_is_the_same_name(folder_store, tmp_path, changes):
    first, other = spelled(tmp_path), spelled(tmp_path, changes)
    record, _ = folder_store.publish(first, evidence="foreign")
    as_the_first_release_wrote_it(tmp_path / "store")
    with pytest.raises(Conflict, match="already published"):
        folder_store.publish(other, evidence="foreign")
    assert folder_store.publish(first.replace(other), evidence="foreign") == (record, False)
    folder_store.yank(other.name, "bad")
    assert listed(folder_store.location)[record.filename].yanked == "bad"


@pytest.mark.parametrize(
    "changes",
    [{"version": "1.0.1+cu130sm90.torch2.11"}, {"version": "1.0+cu130sm90.torch2.11.0"}, {"revision": 0}],
)
def test_what_installers_tell_apart_is_another_name(folder_store, tmp_path, changes):
    assert folder_store.publish(spelled(tmp_path), evidence="foreign")[1]
    assert folder_store.publish(spelled(tmp_path, changes), evidence="foreign")[1]


def test_of_racing_spellings_one_wins(store, location, tmp_path):
    outcomes = race(location, [spelled(tmp_path, changes) for changes in OTHERS])
    assert outcomes.count("refused") == len(OTHERS) - 1
    found = audit(store)
    assert (len(listed(location)), found.wheels, found.problems, found.notes) == (1, 1, [], [])


def test_a_publisher_that_stops_after_its_claim_is_finished_by_the_next(folder_store, tmp_path, monkeypatch):
    first, create = spelled(tmp_path), folder_store.objects.create

    def fail_at_the_record(key, content):
        if key.startswith("records/"):
            raise Unavailable("down")
        return create(key, content)

    monkeypatch.setattr(folder_store.objects, "create", fail_at_the_record)
    with pytest.raises(Unavailable):
        folder_store.publish(first, evidence="foreign")
    with pytest.raises(Conflict):
        open_store(folder_store.location).publish(spelled(tmp_path, OTHERS[0]), evidence="foreign")
    assert (list(listed(folder_store.location)), audit(folder_store).problems) == ([first.name], [])


def test_a_store_that_already_holds_two_spellings_keeps_both(folder_store, tmp_path, monkeypatch):
    wheels = [spelled(tmp_path), spelled(tmp_path, OTHERS[0])]
    with monkeypatch.context() as first_release:
        first_release.setattr(layout, "canonical", str.lower)
        for wheel in wheels:
            folder_store.publish(wheel, evidence="foreign")
    as_the_first_release_wrote_it(tmp_path / "store")
    assert [folder_store.publish(wheel, evidence="foreign")[1] for wheel in wheels] == [False, False]
    with pytest.raises(BadInput, match="may mean"):
        folder_store.yank(spelled(tmp_path, OTHERS[1]).name, "bad")
    folder_store.yank(wheels[1].name, "bad")
    assert [entry.yanked for entry in listed(folder_store.location).values()] == [None, "bad"]
    target = open_store(str(tmp_path / "mirror"))
    assert mirror(folder_store, target).problems == audit(folder_store).problems == []
    assert listed(target.location) == listed(folder_store.location)


def test_a_mirror_adds_no_second_spelling_to_the_targets_own_wheel(folder_store, tmp_path):
    target = open_store(str(tmp_path / "mirror"))
    own, _ = target.publish(spelled(tmp_path, OTHERS[0]), evidence="foreign")
    as_the_first_release_wrote_it(tmp_path / "mirror")
    folder_store.publish(spelled(tmp_path), evidence="foreign")
    assert own.filename in mirror(folder_store, target).problems[0]
    assert list(listed(target.location)) == [own.filename]
