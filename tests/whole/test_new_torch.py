"""The whole way for a torch that the facts do not know: read it, build, verify, serve, install, import."""

from dataclasses import replace

import pytest

from farm.combos import FALLBACK, Minor, Runtime
from farm.store import open_store
from farm.toolchain import managed
from index_server import running
from tests.catalog.torch_index import facts_without
from tests.client.helpers import Venv
from tests.support import TINY, build, wheelfarm


@pytest.mark.long
def test_a_release_deleted_from_the_facts_is_built_served_and_installed(tmp_path):
    env, store = facts_without("2.16", tmp_path), tmp_path / "store"
    wheel, _ = build(TINY, store, "--torch", "2.16", "--jobs", "1", env=env)
    assert wheel.name == "tiny-1.0+cu132sm90.torch2.16-cp312-cp312-manylinux_2_28_x86_64.whl"
    toolchain = open_store(str(store)).record(wheel.name).origin.toolchain
    assert toolchain["torch"] == "2.16.0+cu132"
    assert toolchain["torch-facts"].startswith("read from torch itself: torch-2.16.0-")

    # A wheel's name is all that `verify` has to go by.
    wheelfarm("verify", wheel, "--recipe", TINY, env=env)

    torch = managed.environment(replace(FALLBACK, torch=Minor(2, 16), runtime=Runtime.cuda("13.2")))
    user = Venv.make(tmp_path / "user", torch.python, sees=[torch.facts.site])
    with running(open_store(str(store)), "127.0.0.1", 0) as url:
        options = "--index", url, "--python", user.python, "--arch", "sm90"
        wheelfarm("install", "tiny", *options, env=env)
    assert user.run("import torch, tiny; print(tiny.__file__)").startswith(str(user.site))
