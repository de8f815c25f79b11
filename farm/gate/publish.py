"""From the gate into the store."""

from pathlib import Path

from farm.combos import WheelName
from farm.errors import FarmError
from farm.gate.verify import Verdict
from farm.store import Origin, Proof, Record, Store


def publish(
    wheel: Path, verdict: Verdict, store: Store, origin: Origin | None = None, log: Path | None = None
) -> tuple[Record, bool]:
    """Publish a wheel that has passed. Its companions go first, so that it is never listed without them."""
    if verdict.proof.failures:
        raise FarmError(f"The gate refused {wheel.name}:\n{verdict.complaint}")
    for companion in verdict.companions:
        own = tuple(
            each
            for each in verdict.proof.findings
            if each.check in (WheelName.parse(companion.name).name, "imports")
        )
        store.publish(
            companion, evidence="import-tested", proof=Proof(findings=own, modules=verdict.proof.modules)
        )
    published = store.publish(wheel, evidence="import-tested", proof=verdict.proof, origin=origin, log=log)
    if verdict.gpu:
        store.add_gpu_evidence(wheel.name, str(verdict.gpu), verdict.proof)
    return published
