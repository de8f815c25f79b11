import pytest


@pytest.fixture
def objects(tmp_path, monkeypatch):
    """An empty object cache."""
    monkeypatch.setenv("WHEELFARM_OBJECTS", str(tmp_path / "objects"))
    return tmp_path / "objects"
