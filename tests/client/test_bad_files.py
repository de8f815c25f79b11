"""Logs and facts that are not what they should be."""

import gzip
import json
import os
import subprocess
import threading
import time

import pytest

from farm import inputs
from farm.doctor import knowledge, logs
from farm.doctor.patterns import Pattern, vocabulary_of
from farm.errors import BadInput
from tests.client.helpers import H100
from tests.support import WHEELFARM

ERROR = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'amp_C'\n"


@pytest.mark.parametrize(
    "content", [ERROR.encode("utf-16"), ERROR.encode("utf-16-be"), gzip.compress(ERROR.encode(), mtime=0)]
)
def test_a_log_that_is_not_text_is_refused(cli, tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    ran = cli("doctor", "--log", tmp_path / "log")
    assert (ran.status, "not UTF-8 text" in ran.err) == (2, True)


@pytest.mark.parametrize(
    "content",
    [
        b"caf\xe9 \0 " + ERROR.encode(),
        ERROR.encode("utf-8-sig"),
        ERROR.replace("\n", "\r\n").encode(),
        ERROR.replace("No module", "\x1b[1;31mNo\x1b[0m module").encode(),
    ],
)
def test_a_log_with_stray_bytes_is_still_explained(cli, tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    assert cli("doctor", "--log", tmp_path / "log", "--json").kinds == ["missing-module"]


@pytest.mark.parametrize("option", ["--log", "--facts"])
def test_a_device_a_folder_and_a_pipe_that_nobody_writes_are_refused(cli, tmp_path, monkeypatch, option):
    monkeypatch.setattr(inputs, "MAX_WAIT_SECONDS", 0.05)
    os.mkfifo(tmp_path / "fifo")
    endless = "not UTF-8 text" if option == "--log" else "larger than 1 MiB"
    for path, cause in (("/dev/zero", endless), (tmp_path, "directory"), (tmp_path / "fifo", "a pipe")):
        ran = cli("doctor", option, path)
        assert (ran.status, cause in ran.err) == (2, True)


def test_a_named_pipe_that_somebody_writes_is_read(cli, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    threading.Thread(target=fifo.write_text, args=(ERROR,), daemon=True).start()
    assert cli("doctor", "--log", fifo, "--json").kinds == ["missing-module"]


def test_a_shells_pipe_is_read_for_as_long_as_its_command_runs(cli, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_WAIT_SECONDS", 0)
    with subprocess.Popen(["sh", "-c", 'sleep 0.3; echo "$0"', ERROR], stdout=subprocess.PIPE) as build:
        ran = cli("doctor", "--log", f"/dev/fd/{build.stdout.fileno()}", "--json")
    assert ran.kinds == ["missing-module"]


def test_a_log_is_read_from_dev_stdin():
    ran = subprocess.run(
        [*WHEELFARM, "doctor", "--log", "/dev/stdin"], input=ERROR.encode(), capture_output=True
    )
    assert (ran.returncode, b"wheelfarm install apex" in ran.stdout) == (1, True)


@pytest.mark.parametrize("piece", ["a", "libcu", "killed ", "cuda_r_8f_", "undefined symbol: "])
def test_an_error_in_the_middle_of_a_very_long_line_is_found(piece):
    filler = piece * (1_000_000 // len(piece))
    found = logs.explain_text(f"{filler} No module named 'amp_C' {filler}\nIt was not declared")
    assert [(each.kind, each.line) for each in found] == [("missing-module", 1)]


def search(pattern, text, seconds):
    return list(Pattern(pattern).matches(text, vocabulary_of(text), time.process_time() + seconds))


def test_the_work_of_a_patterns_gaps_does_not_multiply():
    assert search("x...x...x...x...x...x...y", b"y " + b"x" * 400, seconds=60) == []


def test_a_word_is_found_wherever_a_long_word_is_sliced():
    for length in range(1000, 1030):
        assert len(search("libcudart.so", b"-" * length + b"libcudart.so" + b"-" * 2000, seconds=60)) == 1


def test_a_rule_that_would_search_for_too_long_is_stopped_and_named(tmp_path, monkeypatch):
    rule = '[[log]]\nname="a"\nmatch="bad {_}-{_}-{_}-{_}-{_}-{_}-{_}-{_}!"\ncause="c"\nremedy="r"'
    (tmp_path / "doctor.toml").write_text(rule)
    monkeypatch.setattr(knowledge, "packages", lambda: {"slow": knowledge.load_rules(tmp_path)})
    monkeypatch.setattr(logs, "MAX_SECONDS_PER_CHUNK", 0.01)
    with pytest.raises(BadInput, match="stopped at the pattern 'bad "):
        logs.explain_text(("! bad " + "a-" * 400) * 5000)


def test_a_rule_cannot_pad_a_value_to_gigabytes(tmp_path):
    (tmp_path / "doctor.toml").write_text(
        '[[log]]\nname="a"\nmatch="a {x}"\ncause="{x:9999999999}"\nremedy="r"'
    )
    with pytest.raises(BadInput, match="format"):
        knowledge.load_rules(tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 500_000, "nested too deeply"),
        ('{"gpus": ' + "[" * 200 + "]" * 200 + "}", "nested too deeply"),
        ('{"driver": ' + "9" * 5000 + "}", "too large"),
        (json.dumps(H100 | {"torch": "2.11." + "9" * 5000}), "longer than the limit"),
        (json.dumps(H100 | {"driver": float("inf")}), "driver"),
        (json.dumps(H100 | {"machine": "\ud800"}), "not text"),
    ],
    ids=range(6),
)
def test_absurd_facts_are_refused(cli, tmp_path, text, cause):
    (tmp_path / "facts.json").write_text(text)
    ran = cli("doctor", "--facts", tmp_path / "facts.json")
    assert (ran.status, cause in ran.err) == (2, True)


def test_facts_with_a_cuda_and_no_torch_are_a_machine_without_torch(cli, facts):
    assert cli("doctor", "--facts", facts(torch=None), "--json").kinds == ["no-torch"]
