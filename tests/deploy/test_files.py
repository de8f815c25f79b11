"""The files in `deploy/`, each held to the validator of the program that reads it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from farm.fetch import conda
from tests.deploy.kubernetes import api_server
from tests.programs import systemd_analyze
from tests.support import ROOT, edit
from tests.test_docs import unknown_words

DEPLOY = ROOT / "deploy"
UNITS = sorted(DEPLOY.glob("systemd/*.service"))


def status_and_output(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    return done.returncode, done.stdout + done.stderr


def setting(unit, name):
    return re.search(rf"(?m)^{name}=(.*)", unit.read_text())[1]


def test_every_command_line_is_one_that_wheelfarm_takes():
    lines = [shlex.split(setting(unit, "ExecStart"))[1:] for unit in UNITS]
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    lines += [service["command"] for service in services.values() if "wheelfarm" in service["image"]]
    for file in DEPLOY.glob("kubernetes/*.yaml"):
        for document in yaml.safe_load_all(file.read_text()):
            if document["kind"] == "Deployment":
                lines += [each["args"] for each in document["spec"]["template"]["spec"]["containers"]]
    lines.append(shlex.split((DEPLOY / "slurm/worker.sbatch").read_text().partition("exec wheelfarm")[2]))
    lines.append(json.loads((DEPLOY / "Containerfile").read_text().partition("\nCMD")[2]))
    assert len(lines) == 11
    assert [words for words in lines if unknown_words(words)] == []


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_a_unit_may_write_in_the_whole_of_its_cache_home(unit):
    """uv makes a folder of its own there, beside wheelfarm's."""
    assert setting(unit, "Environment=XDG_CACHE_HOME") == f"/var/cache/{setting(unit, 'CacheDirectory')}"


@pytest.mark.slow
def test_systemd_accepts_the_units_and_not_a_mistyped_one(tmp_path):
    units = [Path(shutil.copy(unit, tmp_path)) for unit in UNITS]
    for unit in units:  # systemd looks for the program
        edit(unit, "/opt/wheelfarm/bin/wheelfarm", sys.executable)
    verify = [systemd_analyze(), "verify", "--man=no", "--generators=no", *units]
    assert status_and_output(*verify) == (0, "")
    edit(units[0], "Restart=always", "Restart=allways")
    assert "allways" in status_and_output(*verify)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides", [[], ["--file", DEPLOY / "compose.podman.yaml"]], ids=["Docker", "Podman"]
)
def test_compose_accepts_its_files_and_not_a_mistyped_one(tmp_path, overrides):
    file = Path(shutil.copy(DEPLOY / "compose.yaml", tmp_path))
    (compose,) = conda.prefix(["docker-compose"]).glob("bin/docker-compose")
    check = [compose, "--file", file, *overrides, "config", "--quiet"]
    assert status_and_output(*check, env={"HOME": str(tmp_path)}) == (0, "")
    edit(file, "security_opt:", "security_opts:")
    assert "security_opts" in status_and_output(*check, env={"HOME": str(tmp_path)})[1]


@pytest.mark.slow
def test_the_slurm_script_is_sound_and_stops_without_its_variables():
    script = DEPLOY / "slurm/worker.sbatch"
    shellcheck = conda.prefix(["actionlint", "shellcheck"]) / "bin/shellcheck"
    assert status_and_output(shellcheck, script) == (0, "")
    status, output = status_and_output("sh", script, env={"PATH": os.defpath})
    assert status != 0
    assert "WHEELFARM_STORE" in output


def test_the_slurm_script_needs_no_variables_but_slurms_and_its_own_two(tmp_path):
    """A job that a timer or a container submits may have no USER."""
    (tmp_path / "wheelfarm").symlink_to(shutil.which("echo"))
    variables = {"WHEELFARM_STORE": "store", "WHEELFARM_TEMPORAL": "temporal", "PATH": str(tmp_path)}
    variables |= {"SLURM_JOB_ID": "7", "SLURM_JOB_USER": "someone"}
    started = status_and_output("/bin/sh", DEPLOY / "slurm/worker.sbatch", "--no-compile", env=variables)
    assert started == (0, "worker --name slurm-7 --no-compile\n")


@pytest.mark.slow
def test_a_real_kubernetes_api_server_admits_the_pods_and_not_a_mistyped_one(tmp_path):
    folder = Path(shutil.copytree(DEPLOY / "kubernetes", tmp_path / "manifests"))
    with api_server(tmp_path) as kubectl:
        # A pod that the namespace's security level would refuse gives only a warning.
        apply = [*kubectl, "apply", "--warnings-as-errors", "--validate=strict", "--kustomize", folder]
        status, output = status_and_output(*apply)
        assert (status, output.count(" created")) == (0, 6), output

        edit(folder / "worker.yaml", "hostUsers: false", "hostUsers: true")
        status, output = status_and_output(*apply)
        assert status != 0
        assert "`hostUsers` must be false to use `Unmasked`" in output
