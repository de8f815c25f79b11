"""Have a release write a store with one of everything. `record.py` runs this.

The release's own code writes every file. The wheels hold no binaries, so the gate's findings, the GPU's name
and the attachments are examples: nothing was compiled or run.
"""

import base64
import hashlib
import subprocess
import sys
import zipfile
from unittest import mock

from farm.store import Effort, Origin, Proof, open_store

COMPATIBILITY = "cp312-cp312-manylinux_2_28_x86_64"
GATED = f"demo-1.0+cu130sm90.torch2.11-{COMPATIBILITY}.whl"
PROOF = Proof(findings=[{"check": "import", "passed": True, "detail": "demo"}], modules=["demo"])
ORIGIN = Origin(
    source="demo 1.0",
    source_digest="5" * 64,
    recipe_digest="6" * 64,
    toolchain={"kind": "managed", "nvcc": "13.0.88"},
    effort=Effort(hits=1, misses=2, retries=0, cpu_seconds=80, wall_seconds=43, peak_memory=1 << 30),
    sandbox="bubblewrap",
)


def make_wheel(folder, name, version, torch="2.11"):
    """The other tests' `make_wheel` cannot serve, because its module imports today's names."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: A demo\n"
            f"Requires-Python: >=3.9\nRequires-Dist: torch=={torch}.*\n"
        ),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {COMPATIBILITY}\n",
    }
    rows = []
    for path, text in files.items():
        checksum = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
        rows.append(f"{path},sha256={checksum},{len(text)}\n")
    files[f"{info}/RECORD"] = "".join(rows) + f"{info}/RECORD,,\n"
    wheel = folder / f"{name}-{version}-{COMPATIBILITY}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel


def make_store(folder, scratch):
    def wheel(version, name="demo", **options):
        return make_wheel(scratch, name, version, **options)

    def wheelfarm(*arguments):
        subprocess.run([sys.executable, "-m", "farm", *arguments, "--store", folder], check=True)

    def publish_gated(version):
        attachments = {"provenance": b'{"predicate": {}}', "sbom": b'{"bomFormat": "CycloneDX"}'}
        store.publish(
            wheel(version),
            evidence="import-tested",
            proof=PROOF,
            origin=ORIGIN,
            log=build_log,
            attachments=attachments,
        )

    build_log, failure_log = scratch / "build.log", scratch / "failure.log"
    build_log.write_text("Compiled 2 files.\n")
    failure_log.write_text("error: out of memory\n")

    wheelfarm("publish", "--foreign", wheel("0.9+cu118sm80", torch="2.0"))
    # Installers take these two for one wheel. Only the first release accepts both.
    wheelfarm("publish", "--foreign", wheel("2.0", "twice"))
    wheelfarm("publish", "--foreign", wheel("2.0.0", "twice"))
    wheelfarm("yank", wheel("2.0.0", "twice").name, "--reason", "Published twice")

    store = open_store(str(folder))
    publish_gated("1.0+cu130sm90.torch2.11")
    store.add_failure(GATED.replace("sm90", "sm100"), "The compiler was killed.", failure_log)
    # The snapshot is due at every 128th event. This brings it forward, to keep the store small.
    with mock.patch("farm.store.store.SNAPSHOT_EVERY", 1):
        store.add_gpu_evidence(GATED, "H100", PROOF)

    # These events are newer than the snapshot.
    publish_gated("1.0+cu130sm80.torch2.11")
    wheelfarm("yank", GATED.replace("sm90", "sm80"), "--reason", "Wrong results")
    wheelfarm("store", "require", "gpu-tested")
    publish_gated("1.1+cu130sm90.torch2.11")
    return store
