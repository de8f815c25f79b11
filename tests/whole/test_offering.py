"""What must not be offered: code that a GPU cannot run, and a wheel that was yanked."""

import errno
import json

import httpx
import pytest
from packaging.version import Version

import index_server
from farm import batch, pipeline
from farm.catalog import Selection, load_recipe
from farm.combos import FALLBACK, Arch
from farm.combos.wheel_info import WheelInfo
from farm.planning import plan
from farm.store import open_store
from tests.client.helpers import H100
from tests.support import PLAIN, build, edit, renamed_plain, wheelfarm, wheelfarm_json


@pytest.mark.parametrize(("target", "runs_on_sm103"), [("100a", False), ("100f", True)])
def test_code_for_one_exact_gpu_is_offered_to_no_other(tmp_path, target, runs_on_sm103):
    recipe, store = renamed_plain(tmp_path), tmp_path / "store"
    flag = f'*["-gencode=arch=compute_{target},code=sm_{target}"] * (name == "two")'
    edit(recipe / "source/setup.py", '"-c",', f'{flag}, "-c",')
    name = build(recipe, store, "--arch", "sm100")[0].name.partition("-")[0]

    with index_server.running(open_store(str(store)), "127.0.0.1", 0) as url:
        for gpu, fits in (("sm100", True), ("sm103", runs_on_sm103)):
            channel = f"cu130{gpu}.torch2.11"
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as web:
                assert web.get(f"/whl/{channel}/{name}/").is_success == fits
                picked = web.get(f"/api/v1/pick?package={name}&torch=2.11&cuda=13.0&python=3.12&gpu={gpu}")
                assert bool(picked.json()["wheel"]) == fits
            (facts := tmp_path / "facts.json").write_text(json.dumps(H100 | {"gpus": [gpu]}))
            chosen = wheelfarm(
                "install", name, "--index", url, "--facts", facts, "--dry-run", status=0 if fits else 2
            )
            assert fits or "is for sm100a, but" in chosen.stderr
            mirror = ["store", "mirror", tmp_path / gpu, "--store", store, "--channel", channel]
            wheelfarm(*mirror, status=0 if fits else 2)


def test_an_error_of_the_system_fails_one_build_and_is_recorded(tmp_path, monkeypatch):
    def on_a_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pipeline, "make_wheel", on_a_full_disk)
    store = open_store(str(tmp_path / "store"))
    (item,) = plan([load_recipe(PLAIN)], Selection(), store)
    outcome = batch.build_one(item, store, pipeline.BuildSettings())
    assert (outcome.status, "No space left" in outcome.reason) == ("failed", True)
    assert [event.kind for event in store.ledger().events()] == ["failure"]


def test_a_foreign_name_keeps_the_suffix():
    info = WheelInfo.of(Version("1.0+cu130.sm90asm100a.sm120"))
    assert (len(info.archs), info.exact) == (3, (Arch.parse("sm90"), Arch.parse("sm100")))


def test_a_yanked_wheel_is_not_called_built_and_not_served_as_the_one_to_install(tmp_path):
    recipe, store = renamed_plain(tmp_path), tmp_path / "store"
    wheel, _ = build(recipe, store)
    wheelfarm("yank", wheel.name, "--reason", "wrong results", "--store", store)
    (row,) = wheelfarm_json("plan", recipe, "--store", store)["builds"]
    assert row["status"] == "yanked"
    assert "wrong results" in row["reason"]
    assert "revision = 1" in wheelfarm("build", recipe, "--store", store, status=1).stderr
    refused = wheelfarm("up", recipe, *FALLBACK.options.split(), "--store", store, "--port", "0", status=1)
    assert "was yanked" in refused.stderr
    assert "pip install" not in refused.stdout
    edit(recipe / "recipe.toml", "links_torch", "revision = 1\nlinks_torch")
    assert "-1-cp312" in build(recipe, store)[0].name
