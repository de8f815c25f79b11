"""A pack in a store, a mirror, an index and an export, and what becomes of a damaged one."""

import json
import zipfile

import httpx
import pytest

import index_server
from farm.compiler.packs import archive
from farm.compiler.packs.archive import DamagedPack
from farm.compiler.packs.taking import download_packs
from farm.install.pack_sources import open_pack_source
from farm.store import layout, open_store
from farm.store.audit import audit
from farm.store.copying import mirror
from tests.packs.made_up import FAILED, needs, publish, write_pack
from tests.support import served


def download(location, folder):
    said = []
    return download_packs(needs(), [open_pack_source(str(location))], folder, said.append).packs, said


@pytest.mark.slow
def test_wheels_share_one_pack_which_checks_mirrors_and_the_index_cover(store, location, tmp_path):
    first, second = (publish(store, tmp_path, f"cu128sm90.torch2.{minor}") for minor in (9, 10))
    key = layout.kernels(first.kernels.sha256)
    assert (second.kernels, list(store.objects.keys("kernels/"))) == (first.kernels, [key])
    with index_server.running(store, "127.0.0.1", 0, recipes=[]) as url:
        answer = httpx.get(f"{url}/files/flash-attn/{first.filename}.kernels", trust_env=False, timeout=120)
        assert answer.status_code == (302 if location.startswith("s3:") else 200)
        for source in (url, location):
            (pack,), _ = download(source, tmp_path)
            assert pack.file.read_bytes() == store.objects.get(key)

    target = open_store(str(tmp_path / "mirror"))
    assert mirror(store, target).problems == []
    assert audit(target).problems == []
    # So does a wheelfarm from before packs leave a mirror.
    target.objects.delete(key)
    assert key in audit(target).problems[0]
    with index_server.running(target, "127.0.0.1", 0, recipes=[]) as url:
        packs, said = download(url, tmp_path)
    assert (packs, "lacks its file" in said[-1]) == ((), True)
    assert mirror(store, target).problems == []
    assert audit(target).problems == []


@pytest.mark.slow
def test_an_index_and_an_export_serve_only_the_packs_that_are_offered(tmp_path):
    store = open_store(str(tmp_path / "store"))
    sound, yanked, failed = (publish(store, tmp_path, f"cu128sm90.torch2.{minor}") for minor in (7, 8, 9))
    old = publish(store, tmp_path, "cu128sm90.torch2.10", has_pack=False)
    index_server.export(store, tmp_path / "site", recipes=[])
    assert [file.stat().st_nlink for file in (tmp_path / "site").rglob("*.kernels")] == [3, 3, 3]
    store.yank(yanked.filename, "wrong results")
    store.add_gpu_evidence(failed.filename, "H100", FAILED)
    index_server.export(store, tmp_path / "site", recipes=[])

    with index_server.running(store, "127.0.0.1", 0, recipes=[]) as live, served(tmp_path / "site") as static:
        for url in (live, static):
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as web:
                for record, status in ((sound, 200), (yanked, 404), (failed, 404), (old, 404)):
                    assert web.get(f"/files/flash-attn/{record.filename}.kernels").status_code == status
                    page = web.get(f"/packages/flash-attn/{record.filename}/").text
                    assert ("Kernel pack" in page) == (status == 200)
            (pack,), _ = download(url, tmp_path)
            assert (pack.wheel, pack.index) == (sound.filename, url)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda content: content[:-1] + b"x", "does not match its hash"),
        (lambda content: content[:100], "does not match its hash"),
        (lambda content: content + b"x", "larger than its record says"),
    ],
)
def test_a_pack_whose_bytes_were_changed_is_refused(tmp_path, change, reason):
    store = open_store(str(tmp_path / "store"))
    key = layout.kernels(publish(store, tmp_path).kernels.sha256)
    store.objects.replace(key, change(store.objects.get(key)))
    with index_server.running(store, "127.0.0.1", 0, recipes=[]) as url:
        for source in (url, store.location):
            with pytest.raises(DamagedPack, match=reason):
                download(source, tmp_path)
    assert "does not match its hash" in audit(store).problems[0]


def test_a_pack_that_the_index_describes_wrongly_is_refused(tmp_path):
    store = open_store(str(tmp_path / "store"))
    record = publish(store, tmp_path, cxx11_abi=False)
    key = layout.record(record.filename)
    store.objects.replace(key, store.objects.get(key).replace(b'"cxx11_abi": false', b'"cxx11_abi": true'))
    with pytest.raises(DamagedPack, match="not the pack that the index describes"):
        download(store.location, tmp_path)


def with_input(name):
    def change(members):
        manifest = json.loads(members["manifest.json"])
        manifest["objects"][0]["inputs"] = {name: "absent"}
        return members | {"manifest.json": json.dumps(manifest)}

    return change


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_input("/etc/passwd"), "not a path in the source"),
        (with_input("{root}/src/../../log"), "not a path in the source"),
        (with_input("{root}/site/other/secret"), "not a path in the source"),
        (with_input("{site}/torch/include/a.h"), "not a path in the source"),
        (with_input("{root}/src/\x1b[2J"), "not a path in the source"),
        (lambda members: members | {"manifest.json": "{"}, "manifest is not valid"),
        (lambda members: members | {"manifest.json": "[" * 5000}, "manifest is not valid"),
        (lambda members: members | {"manifest.json": "," * 2_000_000}, "limit of 1,000,000 values"),
        (lambda members: {"manifest.json": members["manifest.json"]}, "lacks objects/"),
        (
            lambda members: dict.fromkeys(members, "") | {"manifest.json": members["manifest.json"]},
            "is not the",
        ),
        (lambda members: members | {"../outside": ""}, "zip is refused"),
    ],
)
def test_a_pack_that_is_not_well_formed_is_refused(tmp_path, change, reason):
    file = write_pack(tmp_path)
    with zipfile.ZipFile(file) as pack:
        members = {name: pack.read(name) for name in pack.namelist()}
    with zipfile.ZipFile(file, "w") as pack:
        for name, content in change(members).items():
            pack.writestr(name, content)
    with pytest.raises(DamagedPack, match=reason):
        archive.inspect(file)


def test_a_summary_names_no_header_outside_torch(tmp_path):
    for name in ("../../../secret", "/etc/passwd"):
        with pytest.raises(ValueError, match="leads out of torch's folder"):
            write_pack(tmp_path, torch_headers={name: "0" * 64})


def test_a_wrong_kernels_from_is_refused_at_once(cli, tmp_path):
    for location, reason in ((tmp_path / "none", "There is no store"), ("ftp://x", "--kernels-from is not")):
        ran = cli("build", "flash-attn", "--kernels-from", location, "--store", tmp_path / "store")
        assert (ran.status, reason in ran.err) == (2, True)
