"""Programs from conda-forge, installed without root into cached prefixes."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from farm.errors import FarmError
from farm.fetch import network
from farm.hashing import digest
from farm.system import process
from farm.system.folders import cache_root, made_once


def prefix(
    specs: Sequence[str], *, timeout: float | None = None, then: Callable[[Path], None] = lambda folder: None
) -> Path:
    """The prefix that holds these packages. Its name depends on the specs alone."""

    def install(folder: Path) -> None:
        # rattler reads proxy and certificate settings from its environment, so it gets its own process.
        env = network.download_environment() | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command: process.Command = [sys.executable, "-m", __name__, network.conda_channel(), folder, *specs]
        finished = process.run(command, env=env, cwd=folder, timeout=timeout)
        if finished.status != 0:
            raise FarmError(
                f"Could not install {' '.join(specs)} from conda-forge:\n"
                f"{'No answer in time.' if finished.timed_out else finished.tail()}\n"
                "If this machine uses a mirror, set WHEELFARM_CONDA_CHANNEL to its address."
            )
        then(folder)

    return made_once(cache_root() / "toolchains" / f"conda-{digest(sorted(specs))[:12]}", install)


async def _install(channel: str, folder: str, *specs: str) -> None:
    import rattler

    downloads = cache_root() / "downloads" / "conda"
    client = rattler.Client.default_client()
    gateway = rattler.Gateway(cache_dir=downloads / "repodata", client=client)
    records = await rattler.solve(
        [channel], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, folder, downloads / "packages", show_progress=False, client=client)


if __name__ == "__main__":
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception as error:  # rattler's exceptions have no common base
        sys.exit(str(error))
    os._exit(0)  # its threads can crash an interpreter that shuts down
