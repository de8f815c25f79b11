"""`publish --foreign` and the gate refuse the same wheels, and the store keeps the bytes that it checked."""

import os
import stat
import struct
import sys
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from farm.cli import app
from farm.errors import BadInput
from farm.gate import contents
from farm.gate import verify as verify_module
from farm.store import archive, layout, open_store
from farm.store import store as store_module
from farm.store.audit import audit
from tests.store.wheels import PROOF, make_wheel

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate name")


def with_member(path, content=b"data", mode=0, method=zipfile.ZIP_STORED, base=make_wheel):
    def make(folder):
        wheel, member = base(folder), zipfile.ZipInfo(path)
        member.external_attr = mode << 16
        with zipfile.ZipFile(wheel, "a") as opened:
            opened.writestr(member, content, method)
        return wheel

    return make


def with_directory_field(offset, form, *values, member=None):
    """Change a field of the last entry in the zip's list of members."""

    def make(folder):
        wheel = (member or with_member("extra"))(folder)
        content = bytearray(wheel.read_bytes())
        struct.pack_into(form, content, content.rindex(b"PK\x01\x02") + offset, *values)
        wheel.write_bytes(content)
        return wheel

    return make


def with_metadata(lines):
    def make(folder):
        wheel = make_wheel(folder, version="1.0")
        with zipfile.ZipFile(wheel, "w") as opened:
            opened.writestr(
                "demo_kernels-1.0.dist-info/METADATA", b"Name: demo-kernels\nVersion: 1.0\n" + lines
            )
        return wheel

    return make


def replaced_by(create):
    def make(folder):
        wheel = make_wheel(folder)
        wheel.unlink()
        create(wheel)
        return wheel

    return make


def with_a_huge_directory(path):
    size = 1 << 32
    with path.open("wb") as file:
        file.seek(size)
        file.write(struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, size - 2, 0, 0))


DEFLATED = with_member("extra", method=zipfile.ZIP_DEFLATED)
BAD_WHEELS = {
    "Bad CRC": with_directory_field(16, "<I", 1),
    r"'\.\./x', which lies outside": with_member("../x"),
    "'/x', which lies outside": with_member("/x"),
    "'C:/x', which lies outside": with_member("C:/x"),
    "backslash": with_member("..\\x"),
    "control character": with_directory_field(47, "B", 0),
    "'demo_kernels.py', which is a duplicate": with_member("demo_kernels.py"),
    r"'\./demo_kernels.py', which is a duplicate": with_member("./demo_kernels.py"),
    "both a file and a folder": with_member("demo_kernels.py/x"),
    "255 for a name": with_member("x" * 256),
    "nested deeper": with_member("x/" * 100 + "y"),
    "symbolic link": with_member("link", b"/outside", stat.S_IFLNK | 0o777),
    "a socket or a device": with_member("pipe", b"", stat.S_IFIFO),
    "is encrypted": with_directory_field(8, "<H", 1),
    "bzip2": with_member("extra", method=zipfile.ZIP_BZIP2),
    "like a zip bomb": with_directory_field(24, "<I", 1 << 31, member=DEFLATED),
    "extra zip fields": with_directory_field(30, "<H", 60_000),
    "overlaps another": with_directory_field(42, "<I", 0),
    "size that the archive states": with_directory_field(24, "<I", 3, member=DEFLATED),
    "list of members .* over the limit": replaced_by(with_a_huge_directory),
    "not UTF-8 text, at .*Requires-Python": with_metadata(b"Requires-Python: >=3.8\xff\n"),
    "not UTF-8 text, at .*caf": with_metadata(b"\ncaf\xe9\n"),
    "Requires-Python .* is not ASCII": with_metadata("Requires-Python: >=3.8\xff\n".encode()),
    "Requires-Python '3.8' is not valid": with_metadata(b"Requires-Python: 3.8\n"),
    "Requires-Python is given twice": with_metadata(b"Requires-Python: >=3\nRequires-Python: x\n"),
    "Requires-Dist": with_metadata(b"Requires-Dist: a; " + b"(" * 5000 + b"\n"),
    "200,000 lines": with_metadata(b"Summary: a\n" + b" a\n" * 200_000),
    "200 kinds": with_metadata(b"".join(b"X%d: y\n" % number for number in range(300))),
    "Content-Type": with_metadata(b"Content-Type: message/rfc822\n\n" * 2000),
    "cannot read the RECORD": with_member(
        "./demo_kernels-1.0.dist-info/RECORD", b"x" * 200_000, base=with_metadata(b"")
    ),
    "not a regular file": replaced_by(os.mkfifo),
    "a pipe or a device": replaced_by(lambda path: path.symlink_to("/dev/zero")),
    "it is a folder": replaced_by(Path.mkdir),
}


@pytest.mark.parametrize("message", BAD_WHEELS)
def test_a_bad_wheel_is_refused_alike_by_publish_and_the_gate(tmp_path, message):
    wheel = BAD_WHEELS[message](tmp_path)
    with pytest.raises(BadInput, match=message):
        open_store(str(tmp_path / "store")).publish(wheel, evidence="foreign")
    with pytest.raises(BadInput, match=message):
        contents.unpack(wheel, tmp_path / "tree")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(("limit", "value"), [("MAX_MEMBERS", 4), ("MAX_BYTES", 100)])
def test_a_wheel_past_a_limit_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(archive, limit, value)
    with pytest.raises(BadInput, match="the limit"):
        contents.unpack(make_wheel(tmp_path), tmp_path / "tree")


@pytest.mark.parametrize(
    ("path", "content"),
    [("a/libk.so", b""), ("a/libk.so.1.2", b"text"), ("bin/tool", Path(sys.executable).read_bytes()[:2000])],
    ids=["empty", "text", "cut short"],
)
def test_a_binary_that_cannot_be_read_is_named_by_its_path(tmp_path, path, content):
    contents.unpack(with_member(path, content)(tmp_path), tmp_path / "tree")
    with pytest.raises(BadInput, match=f"holds {path}, which is not a whole ELF"):
        contents.binaries(tmp_path / "tree")


@pytest.mark.parametrize("step", ["inspect", "file_digest"])
def test_the_bytes_stored_are_those_inspected_and_hashed(store, tmp_path, monkeypatch, step):
    wheel, log, real = make_wheel(tmp_path), tmp_path / "log", getattr(store_module, step)
    original = wheel.read_bytes()
    log.write_text("first")

    def then_change_the_files(path):
        found = real(path)
        for file in (wheel, log):
            file.write_bytes(file.read_bytes()[1:] + b"changed")
        return found

    monkeypatch.setattr(store_module, step, then_change_the_files)
    record, _ = store.publish(wheel, evidence="foreign", log=log)
    assert (store.objects.get(layout.wheel(wheel.name, record.sha256)), record.size) == (
        original,
        len(original),
    )
    assert audit(store).problems == []


def test_the_bytes_stored_are_those_that_the_gate_saw(store, tmp_path, monkeypatch):
    wheel, seen = make_wheel(tmp_path), []

    def pass_and_then_swap_the_file(path, *_, **__):
        seen.append(path.read_bytes())
        make_wheel(tmp_path, content="# never verified")
        return verify_module.GateResult(PROOF, ())

    monkeypatch.setattr(verify_module, "verify", pass_and_then_swap_the_file)
    assert CliRunner().invoke(app, ["publish", str(wheel), "--store", store.location]).exit_code == 0
    stored = store.objects.get(layout.wheel(wheel.name, store.record(wheel.name).sha256))
    assert seen == [stored] != [wheel.read_bytes()]
