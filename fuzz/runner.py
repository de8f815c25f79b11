"""What the fuzzers share: a corpus with seeds, and the limits that bad input must stay within."""

import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import atheris

_LIMITS = ["-timeout=10", "-rss_limit_mb=2048", "-print_final_stats=1"]


def run(name: str, test_one: Callable[[bytes], None], seeds: Callable[[], Iterable[bytes]]) -> None:
    """Fuzz with libFuzzer's options from the command line. A file among them is replayed instead."""
    folder = Path(tempfile.gettempdir()) / "wheelfarm-fuzz" / name
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    arguments = [sys.argv[0], *_LIMITS, f"-artifact_prefix={folder}/", *sys.argv[1:]]
    if all(argument.startswith("-") for argument in sys.argv[1:]):
        for number, seed in enumerate(seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
        arguments.append(str(corpus))
    atheris.Setup(arguments, test_one)
    atheris.Fuzz()
