"""Drive wheelfarm as a user does, and build the tiny extension with the real toolchain."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
TINY = ROOT / "tests" / "fixtures" / "tiny"
PLAIN = TINY.with_name("plain")
WHEELFARM = [sys.executable, "-m", "farm"]


def wheelfarm(*arguments, status=0, env=None, cwd=ROOT):
    command = [*WHEELFARM, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def wheelfarm_json(*arguments, **settings):
    return json.loads(wheelfarm(*arguments, "--json", **settings).stdout)


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def copy_tiny(folder):
    return Path(shutil.copytree(TINY, folder / "tiny"))


def renamed_plain(folder):
    """The extension that builds in seconds, under a name of its own. Its objects may come from the cache."""
    recipe = Path(shutil.copytree(PLAIN, folder / "plain"))
    edit(recipe / "recipe.toml", 'name = "plain"', f'name = "plain{secrets.token_hex(4)}"')
    return recipe


def copy_plain(folder):
    """The same with kernels that no cache has, which triples the cost of its build."""
    recipe = renamed_plain(folder)
    for kernel in recipe.glob("source/*.cu"):
        edit(kernel, "__global__", f"// {secrets.token_hex(4)}\n__global__")
    return recipe


def build(recipe, store, *options, **settings):
    """The one wheel that this builds, and the effort it reports."""
    (row,) = wheelfarm_json("build", recipe, "--store", store, *options, **settings)["builds"]
    return stored_wheel(store, row["filename"]), row["effort"]


def stored_wheel(store, filename):
    return next(path for path in Path(store).rglob("*.whl") if path.name == filename)


@contextmanager
def running(command, **settings):
    with subprocess.Popen(list(map(str, command)), text=True, **({"cwd": ROOT} | settings)) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def served(folder):
    """The address of a folder behind HTTP."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "protocol.file.allow=always"]
    return subprocess.check_output(["git", *identity, *map(str, arguments)], cwd=folder, text=True).strip()


def commit(folder):
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


def eventually(condition, patience=300):
    """Wait for something that must happen. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + patience
    pause = 0.02
    while not (result := condition()):
        assert time.monotonic() < deadline
        # Asking a server without rest would take a core from the work that is being waited for.
        time.sleep(pause)
        pause = min(2 * pause, 0.5)
    return result
