"""What upstream's code can reach, and what is known of a wheel's making."""

import json
import os
import socket
from pathlib import Path

import httpx
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf.json_format import ParseDict
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement

import index_server
from farm.hashing import file_digest
from farm.store import open_store
from tests.support import PLAIN, build, copy_plain, edit, renamed_plain, wheelfarm, wheelfarm_json

# It runs as the build script, and again when the gate imports the wheel.
LOOK_AROUND = """
import os, socket
seen = {{"credentials": "hunter2" in str(os.environ), "home": os.path.exists({secret!r})}}
seen["network"] = socket.socket().connect_ex(("127.0.0.1", {port})) == 0
seen["objects"] = os.access({objects!r}, os.W_OK)
assert seen == dict.fromkeys(seen, {is_open}) | {{"credentials": False}}, seen
"""


def test_building_twice_from_cold_in_different_folders_gives_the_same_bytes(tmp_path):
    def cold(name):
        return build(PLAIN, tmp_path / name / "store", env={"WHEELFARM_OBJECTS": str(tmp_path / name / "o")})

    (first, effort), (second, other_effort) = cold("here"), cold("some/where else")
    assert effort["hits"] == other_effort["hits"] == 0
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("mode", "said"), [("auto", "bubblewrap"), ("OFF", "none: WHEELFARM_SANDBOX is off")]
)
def test_upstreams_code_has_no_credentials_and_in_the_sandbox_no_home_network_or_cache(tmp_path, mode, said):
    recipe, home, objects = renamed_plain(tmp_path), tmp_path / "home", os.environ["WHEELFARM_OBJECTS"]
    home.mkdir()
    (secret := home / "credentials").write_text("hunter2")
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    env = {"HOME": str(home), "XDG_CACHE_HOME": cache, "AWS_SECRET_ACCESS_KEY": "hunter2"}
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        look = LOOK_AROUND.format(secret=str(secret), port=port, objects=objects, is_open=mode == "OFF")
        edit(recipe / "source/setup.py", "CUDA =", f"{look}\nCUDA =")
        assertion = f"assertion = [{{ code = {json.dumps(look)}, reason = 'It sees otherwise.' }}]"
        edit(recipe / "recipe.toml", "links_torch", f"{assertion}\nlinks_torch")
        wheel, _ = build(recipe, tmp_path / "store", env=env | {"WHEELFARM_SANDBOX": mode})
    assert open_store(str(tmp_path / "store")).record(wheel.name).origin.sandbox == said


def test_a_compiler_sees_no_more_than_the_script(tmp_path):
    recipe = copy_plain(tmp_path)
    (private := tmp_path / "private.h").touch()
    edit(recipe / "source/one.cu", "namespace {", f'#include "{private}"\nnamespace {{')
    assert "private.h: No such file" in wheelfarm("build", recipe, "--store", tmp_path / "s", status=1).stderr


def test_a_link_that_the_script_leaves_brings_no_file_of_ours_into_the_wheel(tmp_path):
    recipe = renamed_plain(tmp_path)
    (private := tmp_path / "private").write_text("hunter2")
    edit(recipe / "source/setup.py", "setup(name", f"os.symlink({str(private)!r}, 'LICENSE.txt')\nsetup(name")
    refused = wheelfarm("build", recipe, "--store", tmp_path / "store", status=1)
    assert "LICENSE.txt is a link to a file outside its folder" in refused.stderr


def test_an_untrusted_build_writes_to_neither_the_store_nor_any_cache_that_others_read(tmp_path):
    recipe, objects = copy_plain(tmp_path), tmp_path / "objects"
    env = {"WHEELFARM_OBJECTS": str(objects), "XDG_DATA_HOME": str(tmp_path / "data")}
    command = ["build", recipe, "--untrusted", "--shared-cache", "--store", tmp_path / "store"]
    assert "needs a sandbox" in wheelfarm(*command, env=env | {"WHEELFARM_SANDBOX": "off"}, status=2).stderr
    (recipe / "source/link").symlink_to(PLAIN / "recipe.toml")
    assert "outside its folder" in wheelfarm(*command, env=env, status=2).stderr
    (recipe / "source/link").unlink()
    (row,) = wheelfarm_json(*command, env=env)["builds"]
    assert open_store(str(tmp_path / "data/wheelfarm/untrusted")).record(row["filename"]).kernels is None
    assert not (tmp_path / "store").exists()
    assert not objects.exists()


def test_the_stores_cache_serves_another_machine_and_a_damaged_entry_is_a_miss(tmp_path):
    recipe, store = copy_plain(tmp_path), tmp_path / "store"

    def on(machine, revision):
        edit(recipe / "recipe.toml", "\nsource =", f"\nrevision = {revision}\nsource =")
        _, effort = build(recipe, store, "--shared-cache", env={"WHEELFARM_OBJECTS": str(tmp_path / machine)})
        edit(recipe / "recipe.toml", f"\nrevision = {revision}", "")
        return effort["hits"], effort["misses"]

    assert (on("first", 1), on("second", 2)) == ((0, 3), (3, 0))
    damaged = next(store.glob("cache/objects/*/*.zip"))
    damaged.chmod(0o644)
    damaged.write_bytes(damaged.read_bytes()[:700])
    assert on("third", 3) == (2, 1)


def test_provenance_and_sbom_are_valid_and_go_wherever_the_wheel_goes(tiny_wheel, tiny_store, tmp_path):
    wheelfarm("store", "mirror", tmp_path / "mirror", "--store", tiny_store)
    wheelfarm("export", tmp_path / "site", "--store", tiny_store)
    with index_server.running(open_store(str(tmp_path / "mirror")), "127.0.0.1", 0) as url:
        paths = [f"files/tiny/{tiny_wheel.name}.{kind}.json" for kind in ("provenance", "sbom")]
        texts = [httpx.get(f"{url}/{path}", trust_env=False, timeout=120).text for path in paths]
    assert texts == [(tmp_path / "site" / path).read_text() for path in paths]

    provenance, sbom = map(json.loads, texts)
    Statement.copy_from_pb(ParseDict(provenance, statement_pb2.Statement())).validate()
    inputs = ParseDict(provenance["predicate"], Provenance()).build_definition.resolved_dependencies
    assert provenance["subject"] == [{"name": tiny_wheel.name, "digest": {"sha256": file_digest(tiny_wheel)}}]
    assert {"source", "torch", "nvcc", "python"} <= {each.name for each in inputs}
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(texts[1]) is None
    assert sbom["metadata"]["component"]["hashes"][0]["content"] == file_digest(tiny_wheel)
    assert "torch==2.11.*" in [each.get("description") for each in sbom["components"]]
