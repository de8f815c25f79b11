"""What the store relies on, from a folder and from S3 alike."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from farm.store import Damaged
from farm.store.bucket import PART_BYTES


def test_a_key_is_written_once(store):
    assert store.objects.create("a/b+c d", b"first")
    assert not store.objects.create("a/b+c d", b"second")
    assert store.objects.get("a/b+c d") == b"first"
    assert list(store.objects.keys("a/")) == ["a/b+c d"]


def test_an_upload_in_parts_is_whole_and_cannot_overwrite(store, tmp_path):
    content = b"".join(bytes([part]) * PART_BYTES for part in range(2)) + b"end"
    (first := tmp_path / "first").write_bytes(content)
    (second := tmp_path / "second").write_bytes(content[::-1])
    assert store.objects.create("big", first)
    assert not store.objects.create("big", second)
    assert b"".join(store.objects.stream("big")) == content


def test_a_span_is_read_alone(store):
    store.objects.create("digits", b"0123456789")
    assert b"".join(store.objects.stream("digits", 2, 5)) == b"234"
    assert b"".join(store.objects.stream("digits", 7)) == b"789"


def test_a_missing_key_is_told_from_an_empty_one(store):
    store.objects.create("empty", b"")
    assert (store.objects.get("empty"), store.objects.size("empty")) == (b"", 0)
    assert (store.objects.get("absent"), store.objects.size("absent")) == (None, None)
    with pytest.raises(Damaged, match="absent is missing"):
        next(store.objects.stream("absent"))


def test_more_than_a_thousand_keys_are_all_listed(store):
    keys = {f"many/{number}+x" for number in range(1050)}
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda key: store.objects.create(key, b""), keys))
    store.objects.create("many-more/other", b"")
    assert sorted(store.objects.keys("many/")) == sorted(keys)
