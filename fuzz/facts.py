"""`--facts` files: each is `BadInput`, or a machine that doctor can examine and write out again."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import atheris

from fuzz.libraries import file_holding
from fuzz.runner import run

with atheris.instrument_imports(include=["farm.doctor", "farm.install", "farm.combos", "farm.system"]):
    from farm.doctor.examine import examine_facts
    from farm.doctor.facts import read_facts
    from farm.errors import BadInput
    from farm.install import report
    from farm.install.advice import Advisor


def test_one(content: bytes) -> None:
    with file_holding(content) as path:
        try:
            machine = read_facts(path)
        except BadInput as error:
            str(error).encode()
            return
    # From here on nothing may fail, because the message could no longer name the file and the key.
    found = report.advised(examine_facts(machine), Advisor(machine, None, True, None, False, {}))
    report.as_text(found, "").encode()
    with file_holding(json.dumps(report.as_data(found)).encode()) as path:
        assert read_facts(path).archs == machine.archs


def seeds() -> Iterator[bytes]:
    from farm.system.probe import examine
    from tests.client.helpers import H100

    here = examine(Path(sys.executable)).machine.as_facts() | {"packages": {"pip": "25.0"}}
    packages = {"flash-attn": "2.8.3+cu130sm90.torch2.11", "transformer-engine": "2.9.0", "apex": "0.1"}
    amd = {"torch": "2.8.0+rocm6.4", "torch_cuda": None, "torch_hip": "6.4.43482", "gpus": ["gfx90a:xnack-"]}
    old = {"torch": "2.0.1", "torch_cuda": "11.7", "torch_archs": ["sm_80", "compute_86"], "nvcc": "12.1"}
    for facts in (here, {"facts": H100}, *(H100 | {"packages": packages} | each for each in ({}, amd, old))):
        yield json.dumps(facts).encode()


if __name__ == "__main__":
    run("facts", test_one, seeds)
