"""Real servers on loopback, for the tests and benchmarks of the store and the index."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import boto3
import psutil
import requests

from farm.toolchain import conda

BUCKET = "wheels"


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    start_seconds: float

    @property
    def memory(self) -> int:
        return int(psutil.Process(self.pid).memory_info().rss)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def started(
    command: Sequence[str | Path], port: int, probe: str = "", env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Run a server until the block ends. The block starts once `probe` gets an answer."""
    url, start = f"http://127.0.0.1:{port}", time.monotonic()
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(command, env=env, stdout=log, stderr=log, process_group=0)
        try:
            while not _answers(f"{url}/{probe}"):
                if child.poll() is not None or time.monotonic() - start > 180:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode()}")
                time.sleep(0.02)
            yield Server(url, child.pid, time.monotonic() - start)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def _answers(url: str) -> bool:
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=180).status_code != 503
    return False


@contextmanager
def minio(folder: Path) -> Iterator[dict[str, str]]:
    """An S3 server with one bucket. Gives the environment that points boto3 at it, and at nothing else."""
    port, user, password = free_port(), "wheelfarm", "not-a-secret"
    program = conda.prefix(["minio-server"]) / "bin" / "minio"
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "HOME": str(folder)}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.defpath}
    command: list[str | Path] = [program, "server", "--quiet", f"--address=127.0.0.1:{port}", folder / "data"]
    with started(command, port, "minio/health/cluster", settings) as server:
        keys = {"aws_access_key_id": user, "aws_secret_access_key": password}
        client = boto3.client("s3", endpoint_url=server.url, region_name="us-east-1", **keys)
        client.create_bucket(Bucket=BUCKET)
        yield {name.upper(): value for name, value in keys.items()} | {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ENDPOINT_URL_S3": server.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }


@contextmanager
def nginx(folder: Path, server_block: str) -> Iterator[Server]:
    """One process, as the current user, with everything it writes in `folder`."""
    port, program = free_port(), shutil.which("nginx") or "/usr/sbin/nginx"
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = " ".join(f"{kind}_temp_path {folder};" for kind in kinds)
    config = folder / f"nginx-{port}.conf"
    config.write_text(
        f"daemon off; master_process off; pid {config}.pid; events {{}} http {{ access_log off; {scratch}"
        f"types {{ text/html html; text/css css; }} server {{ listen 127.0.0.1:{port}; {server_block} }} }}"
    )
    with started([program, "-e", "stderr", "-c", config], port) as server:
        yield server
