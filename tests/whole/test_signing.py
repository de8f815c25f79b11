"""Signed provenance, from the publisher's key to the user's refusal."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

import index_server
from farm.fetch.bubblewrap import find_sandbox
from farm.store import open_store
from tests.client.helpers import H100
from tests.programs import openssl
from tests.store.wheels import make_wheel
from tests.support import build, edit, renamed_plain, served, wheelfarm


def make_keys(folder, *algorithm):
    """As the docs say."""
    folder.mkdir(exist_ok=True)
    private, public = folder / "signing.pem", folder / "public.pem"
    subprocess.run(
        [openssl(), "genpkey", "-algorithm", *(algorithm or ["ed25519"]), "-out", private], check=True
    )
    subprocess.run([openssl(), "pkey", "-in", private, "-pubout", "-out", public], check=True)
    return private, public


@pytest.fixture
def keys(tmp_path):
    return make_keys(tmp_path / "keys")


@pytest.fixture
def site(tmp_path, keys):
    """A static index of one signed wheel, which whoever hosts it can change."""
    wheel = make_wheel(tmp_path / "wheels")
    wheelfarm("publish", "--foreign", wheel, "--store", tmp_path / "store", "--signing-key", keys[0])
    wheelfarm("export", tmp_path / "site", "--store", tmp_path / "store")
    return tmp_path / "site"


def install(index, folder, *public_keys, status=0):
    (folder / "facts.json").write_text(json.dumps(H100))
    options = [word for key in public_keys for word in ("--public-key", key)]
    command = ["install", "demo-kernels", "--index", index, "--facts", folder / "facts.json", "--dry-run"]
    return wheelfarm(*command, *options, status=status)


def test_a_built_wheel_is_signed_and_its_script_cannot_read_the_key(tmp_path, keys):
    recipe, store = renamed_plain(tmp_path), tmp_path / "store"
    look = f"import os\nassert os.path.exists('{keys[1]}')\nassert os.system('grep -q KEY {keys[0]}') != 0"
    edit(recipe / "source/setup.py", "CUDA =", f"{look}\nCUDA =")
    assertion = f"assertion = [{{ code = {json.dumps(look)}, reason = 'It reads the key.' }}]"
    edit(recipe / "recipe.toml", "links_torch", f"{assertion}\nlinks_torch")
    shown = {"WHEELFARM_SANDBOX_PATHS": str(keys[0].parent)}
    wheel, _ = build(recipe, store, "--signing-key", keys[0], env=shown)
    wheelfarm("store", "mirror", tmp_path / "mirror", "--store", store)
    wheelfarm("store", "check", "--store", tmp_path / "mirror", "--public-key", keys[1])

    with index_server.running(open_store(str(store)), "127.0.0.1", 0) as url:
        base = f"{url}/files/{wheel.name.partition('-')[0]}/{wheel.name}"
        provenance = httpx.get(f"{base}.provenance.json", trust_env=False, timeout=120).content
        envelope = httpx.get(f"{base}.dsse.json", trust_env=False, timeout=120).json()
    assert base64.b64decode(envelope["payload"]) == provenance
    # By DSSE's own rule, and with another program than the one that signed.
    kind = envelope["payloadType"].encode()
    (tmp_path / "signed").write_bytes(b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(provenance), provenance))
    (tmp_path / "signature").write_bytes(base64.b64decode(envelope["signatures"][0]["sig"]))
    check = [openssl(), "pkeyutl", "-verify", "-pubin", "-inkey", keys[1], "-rawin", "-in", "signed"]
    subprocess.run([*check, "-sigfile", "signature"], cwd=tmp_path, check=True)


def test_a_key_is_used_only_where_it_can_be_hidden(tmp_path, keys):
    recipe = renamed_plain(tmp_path)
    command = ["build", recipe, "--store", tmp_path / "store", "--signing-key"]
    without = wheelfarm(*command, keys[0], env={"WHEELFARM_SANDBOX": "off"}, status=2)
    assert "could read the signing key" in without.stderr
    inside = shutil.copy(keys[0], recipe / "source")
    assert "Keep it elsewhere" in wheelfarm(*command, inside, status=2).stderr
    assert "is not a private key" in wheelfarm(*command, keys[1], status=2).stderr


def test_a_key_among_the_systems_files_is_hidden_from_a_host_toolchain(monkeypatch):
    """Any readable file of /etc stands for it, since a test may not write there."""
    monkeypatch.setenv("WHEELFARM_SIGNING_KEY", "/etc/group")
    box = find_sandbox(on_host=True)
    assert "root" in box.run(["/bin/cat", "/etc/passwd"], Path("/"), env={}).output
    assert "root" not in box.run(["/bin/cat", "/etc/group"], Path("/"), env={}).output


@pytest.mark.parametrize("algorithm", [["EC", "-pkeyopt", "ec_paramgen_curve:P-256"], ["RSA"]])
def test_other_kinds_of_key_work_and_any_of_several_keys_is_enough(tmp_path, keys, algorithm):
    private, public = make_keys(tmp_path / "other", *algorithm)
    store = tmp_path / "store"
    wheelfarm("publish", "--foreign", make_wheel(tmp_path), "--store", store, "--signing-key", private)
    with index_server.running(open_store(str(store)), "127.0.0.1", 0) as url:
        install(url, tmp_path, keys[1], public)
        assert "not made with the given key" in install(url, tmp_path, keys[1], status=1).stderr
    refused = wheelfarm("store", "check", "--store", store, "--public-key", keys[1], status=1)
    assert "not made with the given key" in refused.stdout


def test_an_unsigned_wheel_is_refused_only_by_those_who_give_a_key(tmp_path, keys):
    store = tmp_path / "store"
    wheelfarm("publish", "--foreign", make_wheel(tmp_path), "--store", store)
    wheelfarm("store", "check", "--store", store)
    assert (
        "is not signed"
        in wheelfarm("store", "check", "--store", store, "--public-key", keys[1], status=1).stdout
    )
    with index_server.running(open_store(str(store)), "127.0.0.1", 0) as url:
        install(url, tmp_path)
        assert "is not signed" in install(url, tmp_path, keys[1], status=1).stderr


def test_other_bytes_under_a_signed_name_are_refused(tmp_path, keys, site):
    """Whoever controls the store puts in another wheel, with a record to match and the old signature."""
    signed = {kind: next(site.rglob(f"*.{kind}.json")).read_bytes() for kind in ("provenance", "dsse")}
    forged = open_store(str(tmp_path / "forged"))
    forged.publish(make_wheel(tmp_path, content="evil = 1"), evidence="foreign", attachments=signed)
    forged.publish(make_wheel(tmp_path, "other"), evidence="foreign", attachments=signed)
    problems = wheelfarm(
        "store", "check", "--store", forged.location, "--public-key", keys[1], status=1
    ).stdout
    assert "was altered" in problems
    assert "that of another wheel" in problems
    with index_server.running(forged, "127.0.0.1", 0) as url:
        assert "was altered" in install(url, tmp_path, keys[1], status=1).stderr


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda envelope: envelope | {"payload": base64.b64encode(b"{}").decode()}, "provenance was altered"),
        (lambda envelope: envelope | {"signatures": []}, "not made with the given key"),
        (lambda envelope: [envelope], "not a DSSE envelope"),
    ],
)
def test_an_altered_envelope_is_refused(tmp_path, keys, site, change, expected):
    with served(site) as url:
        install(url, tmp_path, keys[1])
        file = next(site.rglob("*.dsse.json"))
        envelope = json.loads(file.read_bytes())
        file.unlink()
        file.write_text(json.dumps(change(envelope)))
        assert expected in install(url, tmp_path, keys[1], status=1).stderr


def test_a_requirement_that_the_index_adds_to_a_signed_wheel_is_refused(tmp_path, keys, site):
    edit(site / "api/v1/packages/demo-kernels", '"torch==2.11.*"', '"torch==2.11.*", "evil"')
    with served(site) as url:
        assert "requirements that are listed" in install(url, tmp_path, keys[1], status=1).stderr
