"""A whole farm on this machine: Temporal, MinIO, workers and the index."""

import os
import secrets
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from farm.cluster import services
from farm.cluster.services import Service, free_port
from farm.errors import FarmError
from farm.system import process
from farm.system.folders import locked

_WHEELFARM = [sys.executable, "-m", "farm"]


@dataclass
class LocalFarm:
    folder: Path
    temporal: Service
    minio: Service
    variables: dict[str, str]
    """With these, wheelfarm's commands use this farm."""
    _stack: ExitStack

    @property
    def environment(self) -> dict[str, str]:
        """Ours, less whatever would lead to another farm or store."""
        return {
            k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "TEMPORAL_"))
        } | self.variables

    def add_worker(
        self,
        name: str,
        options: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        under: process.Command = (),
    ) -> Service:
        """`under` is a command that starts the worker, such as `taskset -c 0`."""
        return self._start(
            name, [*under, *_WHEELFARM, "worker", "--name", name, *options], env or {}, "is ready"
        )

    def add_index(self, port: int) -> str:
        index = self._start("index", [*_WHEELFARM, "serve", "--port", str(port)], {}, "Serving ")
        return next(word for word in index.log.read_text().split() if word.startswith("http"))

    def _start(self, name: str, command: process.Command, env: Mapping[str, str], sign: str) -> Service:
        log = self.folder / f"{name}.log"
        service = Service(command, {**self.environment, **env}, log, lambda: sign in log.read_text())
        return self._stack.enter_context(service)


@contextmanager
def local_farm(folder: Path) -> Iterator[LocalFarm]:
    """The queue and the store are kept in `folder`, and go on from there the next time."""
    folder = folder.expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder, wait=False))
        except BlockingIOError:
            raise FarmError(f"A farm is running in {folder}. Use it, or choose another --folder.") from None
        minio, variables = services.minio(folder, free_port(), secrets.token_hex(16))
        stack.enter_context(minio)
        temporal = stack.enter_context(services.temporal(folder, port := free_port()))
        variables |= {
            "WHEELFARM_STORE": f"s3://{services.BUCKET}/main",
            "WHEELFARM_TEMPORAL": f"127.0.0.1:{port}",
        }
        (file := folder / "env").touch(mode=0o600)
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        file.write_text("".join(["unset AWS_PROFILE AWS_SESSION_TOKEN\n", *lines]))
        yield LocalFarm(folder, temporal, minio, variables, stack)
