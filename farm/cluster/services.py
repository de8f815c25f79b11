"""Servers on this machine's loopback: Temporal and MinIO from conda-forge, and anything else."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import boto3
import requests

from farm.errors import FarmError
from farm.fetch import conda
from farm.system import process

BUCKET = "wheels"
_PATIENCE, _GRACE = 180, 10


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Service:
    """A program that runs until it is stopped, and can be started again."""

    command: process.Command
    env: Mapping[str, str]
    log: Path
    is_ready: Callable[[], bool]
    pid: int = 0
    _thread: threading.Thread = field(default_factory=threading.Thread)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        def run() -> None:
            with self.log.open("wb") as log:
                process.run(
                    self.command, env=self.env, log=log, started=lambda pid: setattr(self, "pid", pid)
                )

        self.pid, self._thread = 0, threading.Thread(target=run, daemon=True)
        self._thread.start()
        deadline = time.monotonic() + _PATIENCE
        while not (self.pid and self.is_ready()):
            if not self.is_running or time.monotonic() > deadline:
                self.stop(signal.SIGKILL)
                raise FarmError(
                    f"{self.log.stem} did not start:\n{self.log.read_text(errors='replace')[-2000:]}"
                )
            time.sleep(0.1)

    def stop(self, ending: int = signal.SIGTERM) -> None:
        if self.is_running and self.pid and ending != signal.SIGKILL:
            with suppress(ProcessLookupError):
                os.kill(self.pid, ending)
            self._thread.join(_GRACE)
        if self.is_running and self.pid:
            process.kill(self.pid)
            self._thread.join()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def temporal(folder: Path, port: int) -> Service:
    """Its development server, which keeps its work in one file."""
    program, env = conda.prefix(["temporalio-cli"]) / "bin" / "temporal", _own_environment(folder)
    options = ["--headless", "--ip=127.0.0.1", f"--port={port}", f"--db-filename={folder / 'temporal.db'}"]
    # Twice as fast. A power cut may lose the last submissions, but a killed server loses nothing.
    options += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=NORMAL"]
    # Priority holds only within a partition, and a queue would have four.
    options += [f"--dynamic-config-value=matching.numTaskqueue{way}Partitions=1" for way in ("Read", "Write")]

    def is_ready() -> bool:
        asking: process.Command = [program, "workflow", "count", f"--address=127.0.0.1:{port}"]
        return process.run(asking, env=env, timeout=30).status == 0

    return Service([program, "server", "start-dev", *options], env, folder / "temporal.log", is_ready)


def minio(folder: Path, port: int, password: str) -> tuple[Service, dict[str, str]]:
    """An S3 server with one bucket, and the variables that point boto3 at it and at nothing else."""
    url, user = f"http://127.0.0.1:{port}", "wheelfarm"
    program = conda.prefix(["minio-server"]) / "bin" / "minio"
    settings = {
        "MINIO_ROOT_USER": user,
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    keys = {"aws_access_key_id": user, "aws_secret_access_key": password}

    def is_ready() -> bool:
        with suppress(requests.ConnectionError):
            if requests.get(f"{url}/minio/health/cluster", timeout=_PATIENCE).ok:
                client = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
                with suppress(client.exceptions.BucketAlreadyOwnedByYou):
                    client.create_bucket(Bucket=BUCKET)
                return True
        return False

    command: process.Command = [program, "server", "--quiet", f"--address=127.0.0.1:{port}", folder / "minio"]
    return Service(command, _own_environment(folder) | settings, folder / "minio.log", is_ready), {
        **{name.upper(): value for name, value in keys.items()},
        **dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), url),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def _own_environment(folder: Path) -> dict[str, str]:
    return process.clean_environment() | {"HOME": str(folder)}
