"""Logs: each is `BadInput`, or gives findings that can be printed."""

import ast
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import atheris

from fuzz.runner import run

with atheris.instrument_imports(include=["farm.doctor", "farm.install", "farm.system"]):
    from farm.doctor import logs
    from farm.doctor.examine import Report
    from farm.errors import BadInput
    from farm.install import report
    from farm.install.advice import Advisor


def test_one(content: bytes) -> None:
    try:
        findings = logs.explain(BytesIO(content))
    except BadInput:
        return
    for finding in findings:
        assert finding.line and 1 <= finding.line <= content.count(b"\n") + 1
    found = report.advised(Report(None, findings), Advisor(None, None, True, None, False, {}))
    report.as_text(found, "").encode()


def seeds() -> Iterator[bytes]:
    """The errors that the tests quote."""
    tests = Path(__file__).parents[1] / "tests" / "client" / "test_logs.py"
    for node in ast.walk(ast.parse(tests.read_bytes())):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value) > 30:
            yield node.value.encode()


if __name__ == "__main__":
    run("logs", test_one, seeds)
