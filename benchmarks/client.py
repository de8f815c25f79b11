"""What `doctor` and `install --dry-run` add to `import torch`; `--help`; and a log of 100 MB.

    python -m benchmarks.client [--store STORE]

Every wheel of the store that fits torch 2.11, Python 3.12 and sm90 is installed before the timing.
Without a store, the tiny test extension is built. The index also lists 500 wheels of another package.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import index_server
from farm.combos import FALLBACK
from farm.store import Store, layout, open_store
from farm.store.copying import fetch
from farm.system import process
from farm.toolchain import managed
from tests.store.wheels import make_wheel
from tests.support import TINY

ROUNDS = 7
WHEELFARM: list[str | Path] = [sys.executable, "-m", "farm"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="a store with real wheels; it is only read")
    given = parser.parse_args().store
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        store, names = _store(scratch, given)
        python = _environment(scratch / "env")
        with index_server.running(store, "127.0.0.1", 0) as url:
            target: list[str | Path] = ["--python", python, "--arch", "sm90"]
            install = [*WHEELFARM, "install", *names, "--index", url, *target]
            print(process.output_of(install, doing="install the wheels"))
            _compare(
                {
                    "import torch": [python, "-c", "import torch"],
                    "doctor": [*WHEELFARM, "doctor", *target],
                    "install --dry-run": [*install, "kernels", "--dry-run"],
                    "--help": [*WHEELFARM, "--help"],
                }
            )
        _read_a_log(scratch / "log")


def _store(scratch: Path, given: str | None) -> tuple[Store, list[str]]:
    store = open_store(str(scratch / "store"))
    if not given:
        process.output_of([*WHEELFARM, "build", TINY, "--store", store.location], doing="build tiny")
    source = open_store(given or store.location)
    suffix = "+cu130sm90.torch2.11-cp312"
    entries = [entry for entry in source.ledger().entries() if suffix in entry.filename]
    for entry in entries:
        fetch(
            source.objects, layout.wheel(entry.filename, entry.sha256), entry.sha256, scratch / entry.filename
        )
        store.publish(scratch / entry.filename, evidence="foreign")
    for number in range(500):
        version = f"1.{number // 20}+cu130sm{(80, 90, 100, 120)[number % 4]}.torch2.{9 + number % 5}"
        store.publish(make_wheel(scratch / "others", "kernels", version, requires=()), evidence="foreign")
    return store, sorted({entry.filename.partition("-")[0] for entry in entries})


def _environment(folder: Path) -> Path:
    torch = managed.environment(FALLBACK)
    process.output_of([torch.python, "-m", "venv", "--without-pip", folder], doing="make an environment")
    (next(folder.glob("lib/*/site-packages")) / "torch.pth").write_text(f"{torch.facts.site}\n")
    return folder / "bin" / "python"


def _seconds(command: process.Command, status: int = 0) -> float:
    began = time.monotonic()
    if (finished := process.run(command)).status != status:
        sys.exit(finished.output)
    return time.monotonic() - began


def _compare(commands: dict[str, process.Command]) -> None:
    """In turns, so that a change in the machine's load falls on all alike."""
    rounds = [{name: _seconds(command) for name, command in commands.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(each[name] for each in rounds) for name in commands}
    for name, seconds in medians.items():
        base = medians["import torch"]
        print(f"{name:18} {seconds:5.2f} s  {seconds - base:+5.2f} s  {seconds / base:.2f} x import torch")


def _read_a_log(file: Path) -> None:
    with file.open("w") as log:
        while (at := log.tell()) < 100e6:
            command = f"nvcc -O3 -c src/kernel_{at % 997}.cu -o build/kernel.o"
            log.write(f"{at / 1e4:.4f} \x1b[32m[{at % 72}/72]\x1b[0m {command}\n" * 3)
        log.write("ModuleNotFoundError: No module named 'amp_C'\n")
    began = time.monotonic()
    finished = process.run([*WHEELFARM, "doctor", "--log", file])
    if "amp_C" not in finished.output:
        sys.exit(finished.output)
    seconds, megabytes = time.monotonic() - began, finished.peak_memory / 1e6
    print(f"doctor --log, 100 MB: {seconds:.1f} s, {megabytes:.0f} MB of memory")


if __name__ == "__main__":
    main()
