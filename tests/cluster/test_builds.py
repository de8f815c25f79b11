"""`submit`, `worker` and `status` when no machine fails."""

import json
import os
import re
import subprocess
from functools import reduce
from operator import add

import httpx
import psutil
import pytest

from farm.catalog import expand, load_recipe
from farm.cluster.services import free_port
from farm.store import board
from tests.client.helpers import Venv
from tests.cluster.conftest import Blocker
from tests.programs import openssl
from tests.store.servers import nginx
from tests.support import (
    TINY,
    WHEELFARM,
    alive,
    copy_plain,
    edit,
    eventually,
    renamed_plain,
    running,
    wheelfarm,
    wheelfarm_json,
)


def steps(worker):
    return re.findall(r"\.whl: (.*) started", worker.log.read_text())


def test_two_workers_split_the_kernels_and_two_wheels_share_them(rig, tmp_path):
    recipe = copy_plain(tmp_path)
    blocker = Blocker.after_the_compile(recipe, tmp_path)
    workers = [rig.worker("first"), rig.worker("second")]
    rows = rig.submit(recipe, "--python", "3.10,3.12")
    blocker.wait_for_compiler()
    eventually(lambda: "waiting for its kernels" in [each["state"] for each in rig.status()["builds"]])
    eventually(lambda: all(any(step.startswith("shard") for step in steps(each)) for each in workers))
    assert re.search(r"shard \d of 2 on (first|second): ", wheelfarm("status").stdout)
    blocker.release()
    efforts = [rig.published(row["filename"]).origin.effort for row in rows]
    assert sorted(step for each in workers for step in steps(each)) == [
        *("final build", "final build", "shard 1 of 2", "shard 2 of 2", "survey")
    ]
    # Only the other Python's binding is left for a final build.
    assert sorted((effort.hits, effort.misses) for effort in efforts) == [(2, 1), (3, 0)]
    in_all = board.CacheUse(shard_misses=3, build_hits=5, build_misses=1)
    eventually(lambda: in_all == reduce(add, (each.cache for each in board.workers(rig.store.objects))))
    assert [row["status"] for row in rig.submit(recipe, "--python", "3.10,3.12")] == ["built"] * 2


def test_a_farm_makes_the_very_wheel_that_build_makes(rig, tiny_wheel):
    rig.worker("only", env={"WHEELFARM_OBJECTS": os.environ["WHEELFARM_OBJECTS"]})
    (row,) = rig.submit(TINY, "--wait")
    record = rig.store.record(row["filename"])
    assert record.sha256 in tiny_wheel.parts
    assert record.origin.sandbox == "bubblewrap"


def test_submitting_twice_builds_once(rig, recipe):
    (first,), (second,) = rig.submit(recipe), rig.submit(recipe)
    assert (first["reason"], second["reason"]) == ("It is in the queue.", "It was already in the queue.")
    worker = rig.worker("late")
    rig.published(first["filename"])
    assert steps(worker).count("final build") == 1


def test_a_corrected_recipe_takes_the_place_of_the_one_in_the_queue(rig, recipe):
    edit(recipe / "source/two.cu", "= 2", "= oops")
    rig.submit(recipe)
    edit(recipe / "source/two.cu", "= oops", "= 2")
    (row,) = rig.submit(recipe)
    rig.worker("late")
    assert rig.published(row["filename"]).origin.source_digest == expand(load_recipe(recipe))[0].source_digest


def test_a_corrected_recipe_stops_the_build_of_the_old_one_and_whoever_waits_gets_the_new(
    rig, recipe, blocker
):
    rig.worker("only")
    with running([*WHEELFARM, "submit", recipe, "--wait"]) as first:
        blocker.wait_for_compiler()
        edit(recipe / "source/two.cu", f'#include "{blocker.path}"', "")
        (row,) = rig.submit(recipe, "--wait")
        assert first.wait() == 0
    assert rig.published(row["filename"]).origin.source_digest == expand(load_recipe(recipe))[0].source_digest


def test_submit_uploads_no_file_from_outside_the_recipe_and_keeps_the_links_inside(rig, recipe, tmp_path):
    (tmp_path / "private").write_text("hunter2")
    (recipe / "notes").symlink_to(tmp_path / "private")
    assert "the link notes points outside" in wheelfarm("submit", recipe, status=2).stderr
    (recipe / "notes").unlink()
    (recipe / "source/two.cu").rename(recipe / "source/other.cu")
    (recipe / "source/two.cu").symlink_to("other.cu")
    rig.worker("only")
    (row,) = rig.submit(recipe, "--wait")
    assert rig.published(row["filename"]).origin.source_digest == expand(load_recipe(recipe))[0].source_digest


def test_the_checks_of_code_for_100a_wait_for_that_very_gpu(rig, recipe):
    (recipe / "test_plain.py").write_text("def test_it():\n    import plain\n    assert plain\n")
    edit(recipe / "source/setup.py", '"-c",', '"-gencode=arch=compute_100a,code=sm_100a", "-c",')
    later, _ = rig.worker("later", "--gpus=sm103"), rig.submit(recipe, "--arch", "sm100", "--wait")
    exact = rig.worker("exact", "--no-compile", "--gpus=sm100")
    eventually(lambda: "GPU checks" in steps(exact))
    assert "GPU checks" not in steps(later)


def test_a_compile_error_is_not_retried_stops_no_other_and_shows_with_its_log(rig, recipe, tmp_path):
    broken, worker = renamed_plain(tmp_path / "broken"), rig.worker("only")
    edit(broken / "source/two.cu", "= 2", "= oops<b>")
    rows = rig.submit(broken, recipe, "--python", "3.10,3.12", "--wait", status=1)
    assert [row["status"] for row in rows] == ["failed", "failed", "built", "built"]
    assert all('identifier "oops" is undefined' in row["reason"] for row in rows[:2])
    assert worker.log.read_text().count(".cu failed") == 1
    assert "attempt 2" not in worker.log.read_text()

    name = rows[0]["filename"]
    eventually(lambda: f"wheelfarm status --log {name}" in rig.cli("status").out)
    assert "nvcc" in wheelfarm("status", "--log", name).stdout
    eventually(lambda: not board.posted_queue(rig.store.objects).waiting)
    with httpx.Client(base_url=rig.farm.add_index(free_port()), trust_env=False, timeout=120) as web:
        page, seen = web.get("builds/").text, web.get("api/v1/builds").json()
        assert name in page
        assert "oops&lt;b&gt;" in page
        assert "only" in [each["name"] for each in seen["workers"]]
        assert "oops" in web.get(next(f["log"] for f in seen["failures"] if f["filename"] == name)).text

    edit(broken / "source/two.cu", "= oops<b>", "= 2")
    assert [row["status"] for row in rig.submit(broken, "--wait")] == ["built"]


def test_cancelling_stops_the_compiler_and_the_wheel_can_be_submitted_again(rig, recipe, blocker):
    worker = rig.worker("only")
    (row,) = rig.submit(recipe)
    blocker.wait_for_compiler()
    compilers = [each for each in psutil.Process(worker.pid).children(True) if each.name() == "nvcc"]
    assert compilers
    assert "Nothing in the queue matches" in wheelfarm("cancel", "another", status=2).stderr
    eventually(lambda: rig.status()["builds"])
    wheelfarm("cancel", row["filename"].partition("-")[0].upper())
    eventually(lambda: not any(map(alive, compilers)))
    eventually(lambda: "It was cancelled." in rig.cli("status").out)
    assert not rig.store.record(row["filename"])
    blocker.release()
    assert [row["status"] for row in rig.submit(recipe, "--wait")] == ["built"]


def test_a_gpu_worker_takes_only_the_checks_that_it_can_run(rig, recipe):
    (recipe / "test_plain.py").write_text("def test_it():\n    import plain\n    assert plain\n")
    compiler, tester = rig.worker("compiler"), rig.worker("tester", "--no-compile", "--gpus=8.6")
    sm80, sm90 = (row["filename"] for row in rig.submit(recipe, "--arch", "sm80,sm90", "--wait"))
    # It only says that it has a GPU, so its check is handed back for a worker that does.
    eventually(lambda: "this machine has no GPU" in tester.log.read_text())
    eventually(
        lambda: (sm90, "waiting for a GPU") in [(b["filename"], b["state"]) for b in rig.status()["builds"]]
    )
    assert set(re.findall(r"(\S+): (.*) started", tester.log.read_text())) == {(sm80, "GPU checks")}
    assert "GPU checks" not in steps(compiler)
    assert rig.store.record(sm80).evidence == "import-tested"


def test_temporal_is_reached_over_tls_with_a_client_certificate(rig, recipe, tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    subprocess.run(
        [
            *(openssl(), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
            *("-keyout", key, "-out", certificate),
        ],
        check=True,
    )
    front = f"""}} server {{ listen 127.0.0.1:{port} ssl http2;
        ssl_certificate {certificate}; ssl_certificate_key {key};
        ssl_client_certificate {certificate}; ssl_verify_client on;
        location / {{ grpc_pass {rig.farm.variables["WHEELFARM_TEMPORAL"]}; grpc_read_timeout 5m; }}"""
    trusting = {
        "WHEELFARM_TEMPORAL": f"127.0.0.1:{port}",
        "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(certificate),
    }
    known = trusting | {
        "TEMPORAL_TLS_CLIENT_CERT_PATH": str(certificate),
        "TEMPORAL_TLS_CLIENT_KEY_PATH": str(key),
    }
    (folder := tmp_path / "nginx").mkdir()
    with nginx(folder, front):
        assert "Cannot reach Temporal" in wheelfarm("submit", recipe, env=trusting, status=1).stderr
        worker = rig.worker("remote", env=known)
        assert wheelfarm_json("submit", recipe, "--wait", env=known)["builds"][0]["status"] == "built"
        worker.stop()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["submit"], 2, "Name the recipes"),
        (["submit", "flash-attn", "--arch", "sm75"], 2, "Ampere"),
        (
            ["submit", TINY, "--temporal", "127.0.0.1:1"],
            1,
            "Cannot reach Temporal at 127.0.0.1:1: Connection refused\n",
        ),
        (["worker", "--name", "../up", "--gpus", "none"], 2, "cannot name a worker"),
        (["worker", "--no-compile", "--gpus", "none"], 2, "nothing to do"),
    ],
)
def test_a_mistake_is_named(farm, arguments, status, message):
    assert message in wheelfarm(*arguments, status=status).stderr


def test_one_command_starts_a_farm_that_builds_on_request_and_its_end_leaves_nothing_running(
    recipe, tmp_path, toolchain
):
    folder, environment = tmp_path / "farm", toolchain.environment
    venv = Venv.make(tmp_path / "env", environment.python, sees=[environment.facts.site])
    command = [*WHEELFARM, "farm", "--folder", folder, "--port", 0, "--json"]
    private = {"WHEELFARM_RECIPE": str(recipe), "WHEELFARM_TOKEN": "secret"}
    with running(command, stdout=subprocess.PIPE, env=os.environ | private) as started:
        told = json.loads(started.stdout.readline())
        url = told["url"].replace("://", "://token:secret@")
        assert "worker-1" in httpx.get(f"{url}builds/", trust_env=False, timeout=120).text

        options = ["--index", url, "--python", venv.python, "--arch", "H100", "--store", tmp_path / "own"]
        done = wheelfarm("install", load_recipe(recipe).name, "--wait", *options)
        assert "built it on request" in done.stderr
        assert venv.run("import plain; print(plain.__file__)").startswith(str(venv.site))
        # By its recipe's cost, this wheel is long enough to be split.
        assert "survey done" in (folder / "worker-1.log").read_text()

        status = ["sh", "-c", '. "$0" && exec "$@"', told["env"], *WHEELFARM, "status"]
        printed = subprocess.check_output(status, text=True)
        assert ("worker-1: slots" in printed, "Wanted wheels: followed" in printed) == (True, True)
        again = wheelfarm("farm", "--folder", folder, "--port", free_port(), status=1)
        assert "A farm is running" in again.stderr
        parts = psutil.Process(started.pid).children(recursive=True)
        started.terminate()
        assert started.wait() == 0
    eventually(lambda: not any(map(alive, parts)), patience=60)
