"""From the gate into the store."""

from pathlib import Path

from farm.combos import WheelName
from farm.errors import SourceError
from farm.gate.attest import BuildProvenance, attachments_of_added
from farm.gate.verify import GateResult
from farm.hashing import file_digest
from farm.store import Proof, Record, Store
from farm.store.archive import private_wheel
from farm.system import signing
from farm.system.folders import work_folder


def publish(
    wheel: Path,
    verdict: GateResult,
    store: Store,
    making: BuildProvenance | None = None,
    log: Path | None = None,
) -> tuple[Record, bool]:
    """Publish a wheel that has passed. Its companions go first, so that it is never listed without them."""
    if verdict.proof.failures:
        raise SourceError(f"The gate refused {wheel.name}:\n{verdict.complaint}")
    for companion in verdict.companions:
        own = tuple(
            each
            for each in verdict.proof.findings
            if each.check in (WheelName.parse(companion.name).name, "imports")
        )
        store.publish(
            companion,
            evidence="import-tested",
            proof=Proof(findings=own, modules=verdict.proof.modules),
            attachments=_attachments(companion, making),
        )
    published = store.publish(
        wheel,
        evidence="import-tested",
        proof=verdict.proof,
        origin=making.origin if making else None,
        log=log,
        attachments=_attachments(wheel, making),
    )
    record_gpu_run(wheel, verdict, store)
    return published


def publish_foreign(wheel: Path, store: Store) -> tuple[Record, bool]:
    """Publish a wheel that was built elsewhere, on its metadata alone."""
    if not signing.key_file():
        return store.publish(wheel, evidence="foreign")
    # The bytes that are signed must be those that are stored, even if the file changes meanwhile.
    with work_folder() as folder:
        copy = private_wheel(wheel, folder)
        return store.publish(copy, evidence="foreign", attachments=attachments_of_added(copy, "foreign"))


def _attachments(wheel: Path, making: BuildProvenance | None) -> dict[str, bytes]:
    return making.attachments(wheel) if making else attachments_of_added(wheel, "import-tested")


def record_gpu_run(wheel: Path, verdict: GateResult, store: Store) -> bool:
    """Add the result to those of the wheels that took part which the store has, byte for byte."""
    recorded = False
    for each in (*verdict.companions, wheel) if verdict.gpu else ():
        if (record := store.record(each.name)) and record.sha256 == file_digest(each):
            store.add_gpu_evidence(each.name, str(verdict.gpu), verdict.proof)
            recorded = True
    return recorded
