import shutil
from pathlib import Path

import pytest

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """A folder that `record.py` has written."""
    return request.param


@pytest.fixture
def old_store(release, tmp_path):
    """The path of a copy of the store that the release wrote."""
    return Path(shutil.copytree(release / "store", tmp_path / "old"))
