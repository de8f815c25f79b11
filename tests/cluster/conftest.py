"""A real farm: Temporal and MinIO for each module, and workers for each test."""

import io
import json
import os
import signal
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from farm.cluster.local import LocalFarm, local_farm
from farm.store import audit, open_store
from tests.client.conftest import cli
from tests.support import edit, eventually, renamed_plain

__all__ = ["cli"]


@dataclass
class Rig:
    farm: LocalFarm
    folder: Path
    cli: Callable
    workers: list = field(default_factory=list)

    @property
    def store(self):
        return open_store(self.farm.variables["WHEELFARM_STORE"])

    def worker(self, name, *options, env=None, under=()):
        """It has an object cache and job slots of its own, as another machine would."""
        own = {kind: str(self.folder / name / kind) for kind in ("WHEELFARM_OBJECTS", "WHEELFARM_SLOTS")}
        own["WHEELFARM_SANDBOX_PATHS"] = str(self.folder)
        # The toolchains are the user's own, which a test must not prune.
        # It is a variable, since a worker of the first release would refuse the option.
        own["WHEELFARM_PRUNE_AFTER"] = "never"
        options = ["--jobs=1", "--gpus=none", "--least-disk=0.001", *options]
        self.workers.append(self.farm.add_worker(name, options, own | (env or {}), under))
        return self.workers[-1]

    def submit(self, *arguments, status=0):
        return self._json("submit", *arguments, status=status)["builds"]

    def published(self, filename):
        """Wait for a wheel, and see that the store is sound and has it exactly once."""
        store = self.store
        eventually(lambda: store.record(filename))
        eventually(lambda: filename not in [each["filename"] for each in self.status()["builds"]])
        assert len([key for key in self.store.objects.keys("wheels/") if key.endswith(filename)]) == 1
        assert [each.filename for each in self.store.ledger().entries()].count(filename) == 1
        assert audit.audit(self.store).problems == []
        return self.store.record(filename)

    def status(self):
        return self._json("status")

    def _json(self, *arguments, status=0):
        """In this process, which saves each of many calls two seconds of imports."""
        # Apart from what the test's child processes print meanwhile.
        with redirect_stdout(io.StringIO()) as output:
            ran = self.cli(*arguments, "--json")
        assert ran.status == status, output.getvalue() + ran.err
        return json.loads(output.getvalue())


class Blocker:
    """A FIFO that holds a build up until it is released."""

    def __init__(self, folder):
        self.path = folder / "blocker.h"
        os.mkfifo(self.path)

    @classmethod
    def as_header(cls, recipe, folder):
        """The compiler waits. Its object is not cached, since the header changes under it."""
        blocker = cls(folder)
        edit(recipe / "source/two.cu", "__global__", f'#include "{blocker.path}"\n__global__')
        return blocker

    @classmethod
    def after_the_compile(cls, recipe, folder):
        """The script waits, once it has a real object of two.cu."""
        blocker = cls(folder)
        wait = f"b'nv_fatbin' in open('two.o', 'rb').read() and open('{blocker.path}').read()"
        edit(recipe / "source/setup.py", "super().build", f"{wait}\n        super().build")
        return blocker

    def wait_for_compiler(self):
        self.writer = self.path.open("w")

    def release(self):
        self.path.unlink()
        self.path.touch()
        self.writer.close()


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    with local_farm(tmp_path_factory.mktemp("farm")) as running, pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - running.environment.keys():
            patch.delenv(name)
        for name, value in running.variables.items():
            patch.setenv(name, value)
        yield running


@pytest.fixture
def rig(farm, tmp_path, cli):
    yield (rig := Rig(farm, tmp_path, cli))
    cli("cancel", "*")  # most often nothing is left
    for worker in rig.workers:
        worker.stop(signal.SIGTERM)
        print(worker.log.read_text())


@pytest.fixture
def recipe(tmp_path):
    """After a module's first test, the farm's cache has the files that a test leaves as they are."""
    return renamed_plain(tmp_path)


@pytest.fixture
def blocker(recipe, tmp_path):
    return Blocker.as_header(recipe, tmp_path)
