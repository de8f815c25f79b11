"""A store that lists a wheel only once it has passed on a GPU."""

import httpx

from farm.store import CheckResult, Proof, open_store
from index_server import running
from tests.store.wheels import PROOF, make_wheel
from tests.support import eventually, wheelfarm

FAILED = Proof(findings=(CheckResult(check="gpu", passed=False, detail="The GPU checks fail."),))


def test_a_held_wheel_is_listed_once_it_passes_or_the_rule_is_lifted(tmp_path, quick_polls):
    store = open_store(str(tmp_path / "store"))
    earlier, passing, failing = (make_wheel(tmp_path, version=f"{n}+cu130sm90.torch2.11") for n in (1, 2, 3))
    store.publish(earlier, evidence="import-tested")
    wheelfarm("store", "require", "GPU-tested", "--store", store.location)
    records = [store.publish(wheel, evidence="import-tested")[0] for wheel in (passing, failing)]
    with (
        running(store, "127.0.0.1", 0) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as web,
    ):

        def listed(route="simple"):
            page = web.get(f"/{route}/demo-kernels/").text
            return [wheel for wheel in (earlier, passing, failing) if wheel.name in page]

        assert listed() == listed("whl/cu130sm90.torch2.11") == [earlier]
        store.add_gpu_evidence(failing.name, "sm90", FAILED)
        store.add_gpu_evidence(passing.name, "sm90", PROOF)
        eventually(lambda: passing in listed())
        assert listed() == [earlier, passing]
        assert web.get(f"/files/demo-kernels/{passing.name}").content == passing.read_bytes()
        assert [each["filename"] for each in web.get("/api/v1/builds").json()["failures"]] == [failing.name]
        wheelfarm("store", "require", "nothing", "--store", store.location)
        eventually(lambda: failing in listed())
    assert [store.record(wheel.name) for wheel in (passing, failing)] == records
