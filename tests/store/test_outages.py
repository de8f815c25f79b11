import pytest

from farm.store import Unavailable, open_store
from farm.store.audit import audit
from tests.store.faults import once
from tests.store.wheels import make_wheel, pad


@pytest.mark.parametrize(
    ("fault", "method", "part", "megabytes"),
    [
        ("SlowDown", "PUT", "/records/", 0),
        ("SlowDown", "PUT", "partNumber=2", 20),
        ("ConditionalRequestConflict", "PUT", "/records/", 0),
        ("answer lost", "PUT", "/records/", 0),
        ("answer lost", "PUT", "/events/", 0),
        ("answer lost", "POST", "uploadId", 20),
    ],
)
def test_a_passing_fault_is_retried(faults, s3_location, tmp_path, fault, method, part, megabytes):
    store, wheel = open_store(s3_location), pad(make_wheel(tmp_path), megabytes)
    faults.rule = once(fault, method, part)
    record, _ = store.publish(wheel, evidence="foreign")
    assert fault in [seen for _, _, seen in faults.requests]
    assert [entry.sha256 for entry in store.ledger().entries()] == [record.sha256]
    assert audit(store).problems == []


@pytest.mark.parametrize(
    ("fault", "advice"),
    [("down", "Check the network"), ("SlowDown", "throttling"), ("AccessDenied", "policy")],
)
def test_a_lasting_fault_is_a_clear_error_and_loses_nothing(
    faults, s3_location, tmp_path, monkeypatch, fault, advice
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    store, wheel = open_store(s3_location), make_wheel(tmp_path)
    faults.rule = lambda method, path: fault if method == "PUT" and "/records/" in path else None
    with pytest.raises(Unavailable, match=advice):
        store.publish(wheel, evidence="foreign")
    assert not store.ledger().projects
    faults.rule = lambda method, path: None
    assert store.publish(wheel, evidence="foreign")[1]


def test_an_outage_is_not_taken_for_a_missing_wheel(faults, s3_location, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    store = open_store(s3_location)
    faults.rule = lambda method, path: "down"
    with pytest.raises(Unavailable):
        store.record(make_wheel(tmp_path).name)


def test_a_mistyped_bucket_is_named(s3_location):
    with pytest.raises(Unavailable, match="Create the bucket"):
        open_store("s3://no-such-bucket/x")


def test_a_server_that_ignores_conditions_is_refused(faults, s3_location, tmp_path):
    store = open_store(s3_location)
    faults.rule = lambda method, path: "condition ignored" if method == "PUT" else None
    with pytest.raises(Unavailable, match="ignores conditional writes"):
        store.publish(make_wheel(tmp_path), evidence="foreign")
