"""The README's first command, installed as users install it, through to `pip install`."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from farm.combos import FALLBACK
from farm.fetch import network
from farm.toolchain import bytecode, managed
from tests.support import ROOT, TINY, running, wheelfarm

UV = [sys.executable, "-m", "uv"]


def uv(*arguments):
    subprocess.run([*UV, *arguments], check=True, env=network.download_environment())


def install_wheelfarm(folder, what):
    uv("venv", "--quiet", "--python", sys.executable, folder)
    uv("pip", "install", "--quiet", "--python", folder, what)
    return folder / "bin" / "wheelfarm"


@contextmanager
def up(program, folder, *arguments):
    """Yields the pip line. The active environment is wheelfarm's own, which has no torch."""
    env = os.environ | {"VIRTUAL_ENV": str(program.parents[1]), "CUDA_VISIBLE_DEVICES": ""}
    # `up` takes the torch that pip would. This keeps both to the one that the other tests download.
    (folder / "constraints.txt").write_text(f"torch=={FALLBACK.torch}.*\n")
    env["PIP_CONSTRAINT"] = str(folder / "constraints.txt")
    options = ["--store", folder / "store", "--port", "0", "--arch", "sm90", "--python", FALLBACK.python]
    command = [program, "up", *arguments, *options]
    with running(command, cwd=folder, env=env, stdout=subprocess.PIPE) as serving:
        yield serving.stdout.readline()
        serving.send_signal(signal.SIGTERM)
        assert serving.wait() in (0, 130)


def run_pip_line(line, folder, module):
    """torch is there already, by hard links, to spare each run its 3 GB."""
    environment = managed.environment(FALLBACK).facts
    python = environment.base_prefix / "bin" / "python"
    uv("venv", "--quiet", "--python", python, folder / "user")
    uv(
        "pip",
        "install",
        "--quiet",
        "--python",
        folder / "user",
        "pip",
        "numpy",
        FALLBACK.torch_build.requirement,
    )
    program, *arguments = shlex.split(line)
    assert (program, *arguments[:2]) == ("pip", "install", "--extra-index-url")
    env = {name: value for name, value in os.environ.items() if name != "PIP_FIND_LINKS"}
    subprocess.run(
        [folder / "user/bin/pip", *arguments], check=True, env=env | {"PIP_CONFIG_FILE": os.devnull}
    )
    # uv installs no bytecode, and compiling torch's would take longer than all the rest.
    bytecode.copy_to_cache_prefix(environment.prefix, folder / "user", folder / "bytecode")
    bytecode.copy_to_cache_prefix(environment.base_prefix, environment.base_prefix, folder / "bytecode")
    code = f"import torch, {module}; print(torch.__version__, {module}.__file__)"
    command = [folder / "user/bin/python", "-X", f"pycache_prefix={folder / 'bytecode'}", "-c", code]
    version, file = subprocess.check_output(command, text=True, cwd=folder).split()
    assert version == "2.11.0+cu130"
    assert file.startswith(str(folder / "user"))


def test_from_a_built_wheel_up_serves_the_quickest_real_recipe_to_pip(tmp_path):
    uv("build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT)
    program = install_wheelfarm(tmp_path / "farm", next(tmp_path.glob("wheelfarm-*.whl")))
    with up(program, tmp_path) as line:
        assert "xentropy-cuda-lib==2.7.4.post1+cu130sm90.torch2.11" in line
        run_pip_line(line, tmp_path, "xentropy_cuda_lib")


def test_from_a_git_url_up_serves_a_recipe_of_ones_own_to_pip(tiny_wheel, tmp_path):
    git = [
        "git",
        f"--git-dir={tmp_path / 'clone/.git'}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    subprocess.run(["git", "init", "--quiet", tmp_path / "clone"], check=True)
    subprocess.run([*git, f"--work-tree={ROOT}", "add", "."], check=True, cwd=ROOT)
    subprocess.run([*git, "commit", "--quiet", "--message=All"], check=True)
    program = install_wheelfarm(tmp_path / "farm", f"git+{(tmp_path / 'clone').as_uri()}")
    assert "rotary-emb: valid" in subprocess.check_output([program, "check"], text=True, cwd=tmp_path)
    with up(program, tmp_path, TINY) as line:
        run_pip_line(line, tmp_path, "tiny")


@pytest.mark.parametrize("arguments", [("--arch", "V100", "--cuda", "13.0"), ("no-such-recipe",)])
def test_up_refuses_what_it_cannot_build(arguments):
    assert not wheelfarm("up", *arguments, "--port", "0", status=2).stdout


def test_up_prints_no_pip_line_for_a_wheel_that_is_held_back(tiny_wheel, tmp_path):
    store = "--store", tmp_path / "store"
    wheelfarm("store", "require", "gpu-tested", *store)
    wheelfarm("publish", tiny_wheel, "--foreign", *store)
    done = wheelfarm("up", TINY, *FALLBACK.options.split(), *store, "--port", "0", status=1)
    assert (done.stdout, "only once it has passed its GPU checks" in done.stderr) == ("", True)
