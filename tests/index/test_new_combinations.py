"""Wheels for Arm, for a free-threaded Python and for a torch that the facts lack, on every surface."""

import httpx
import pytest

from farm.catalog import find_recipe
from index_server import running
from tests.client.helpers import publish

ARM = "rotary_emb-2.7.4.post1+cu130sm90.torch2.11-cp312-cp312-manylinux_2_28_aarch64.whl"
OLD_ARM = ARM.replace("cu130sm90.torch2.11", "cu128sm90.torch2.10")
X86 = "rotary_emb-2.7.4.post1+cu130sm100.torch2.11-cp312-cp312-manylinux_2_28_x86_64.whl"
FREE_THREADED = "rotary_emb-2.7.4.post1+cu132sm90.torch2.16-cp314-cp314t-manylinux_2_28_x86_64.whl"
NEW_TORCH = "rotary_emb-2.7.4.post1+cu138sm90.torch2.40-cp320-cp320-manylinux_2_28_x86_64.whl"


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    store = publish(tmp_path_factory.mktemp("index"), ARM, OLD_ARM, X86, FREE_THREADED, NEW_TORCH)
    with (
        running(store, "127.0.0.1", 0, recipes=[find_recipe("rotary-emb")]) as url,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        yield client


def pick(web, query):
    return web.get(f"/api/v1/pick?package=rotary-emb&{query}").json()


@pytest.mark.parametrize(
    ("query", "filename"),
    [
        ("gpu=GH200", ARM),
        ("platform=arm64", ARM),
        ("gpu=B200", X86),
        ("python=3.14t", FREE_THREADED),
        ("torch=2.40", NEW_TORCH),
    ],
)
def test_the_picker_finds_the_wheel(web, query, filename):
    assert pick(web, query)["wheel"]["filename"] == filename
    assert web.get(f"/?package=rotary-emb&{query}").status_code == 200


@pytest.mark.parametrize(
    ("query", "ending"),
    [
        ("gpu=H100&torch=2.11&cuda=13.0&python=3.12", "--python 3.12 --arch sm90"),
        ("gpu=GB200&torch=2.11&cuda=13.0&python=3.12", "--arch sm100 --platform aarch64"),
        ("gpu=H100&torch=2.16&cuda=13.2&python=3.14", "--python 3.14 --arch sm90"),
        ("gpu=A100&torch=2.40&cuda=13.8&python=3.20", "--torch 2.40 --python 3.20 --arch sm80"),
    ],
)
def test_a_wheel_for_another_processor_python_or_gpu_does_not_count(web, query, ending):
    answer = pick(web, query)
    assert (answer["status"], answer["build_command"].endswith(ending)) == ("never-built", True)


def test_the_row_to_add_names_the_processor(web):
    assert pick(web, "gpu=A100&platform=aarch64&torch=2.11")["recipe_row"].endswith('platform = "aarch64"')


def test_a_torch_that_nobody_has_built_for_gets_a_way_on(web):
    assert "`wheelfarm build --torch 2.41`" in pick(web, "torch=2.41")["reason"]


def test_pytorchs_index_is_added_where_pypis_torch_for_arm_has_no_cuda(web):
    def pip_line(torch):
        return pick(web, f"gpu=GH200&torch={torch}")["snippets"]["pip"][0]["text"]

    assert (pip_line("2.10").count("--extra-index-url"), pip_line("2.11").count("--extra-index-url")) == (
        2,
        1,
    )


@pytest.mark.slow
def test_the_grid_marks_each_wheel_only_where_it_serves(web):
    (release,) = web.get("/api/v1/grids/rotary-emb").json()["releases"]
    built = set()
    for row in release["rows"]:
        for gpu, marks in zip(release["gpus"], row["cells"], strict=True):
            pythons = [mark["python"] for mark in marks if mark["status"] == "built"]
            built |= {(row["torch"], row["platform"], gpu["arch"], python) for python in pythons}
    assert built == {
        ("2.11", "aarch64", "sm90", "3.12"),
        ("2.10", "aarch64", "sm90", "3.12"),
        ("2.11", "x86_64", "sm100", "3.12"),
        ("2.16", "x86_64", "sm90", "3.14t"),
        ("2.40", "x86_64", "sm90", "3.20"),
    }


@pytest.mark.parametrize(
    ("channel", "filename"), [("cu138sm90.torch2.40", NEW_TORCH), ("cu132sm90.torch2.16", FREE_THREADED)]
)
def test_a_channel_lists_the_wheel(web, channel, filename):
    assert filename in web.get(f"/whl/{channel}/rotary-emb/").text
