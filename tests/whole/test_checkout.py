"""`python -m farm` in a checkout that pip has not installed."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import farm
from tests.support import PLAIN, ROOT


def test_a_checkout_that_is_not_installed_builds_and_publishes(tmp_path):
    # The dependencies, without wheelfarm's own metadata or the hook of its editable install.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    site = next((tmp_path / "env").glob("lib/*/site-packages"))
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if "wheelfarm" not in each.name:
            (site / each.name).symlink_to(each)
    for each in Path(sysconfig.get_path("scripts")).iterdir():
        if (
            not each.name.startswith(("python", "wheelfarm"))
            and not (tmp_path / "env/bin" / each.name).exists()
        ):
            (tmp_path / "env/bin" / each.name).symlink_to(each)
    command = [tmp_path / "env/bin/python", "-m", "farm", "build", PLAIN, "--store", tmp_path / "store"]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    stored = b"".join(file.read_bytes() for file in (tmp_path / "store").rglob("*.json"))
    assert re.search(rb'"wheelfarm": ?"([^"]+)"', stored)[1].decode() == farm.__version__
