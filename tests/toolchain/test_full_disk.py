"""A download that does not fit on the disk."""

from pathlib import Path

import pytest

from farm.errors import FarmError
from farm.fetch import download
from tests.support import served


def test_a_full_disk_is_not_blamed_on_the_network(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "file").write_text("content")
    save = download._save
    monkeypatch.setattr(download, "_save", lambda url, _path: save(url, Path("/dev/full")))
    with served(tmp_path) as url, pytest.raises(FarmError, match=r"No space left.*\nFree some") as raised:
        download.from_url(f"{url}/file", "0" * 64)
    assert not isinstance(raised.value, download.Unreachable)
