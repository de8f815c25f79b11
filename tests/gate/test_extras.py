"""An installer ignores an extra that the wheel does not declare."""

from dataclasses import replace

from farm.catalog import expand, load_recipe
from farm.gate import contents
from farm.gate.finish import retag
from tests.support import PLAIN

METADATA = """Metadata-Version: 2.1
Name: plain
Version: 0.1
Provides-Extra: Own_Tests
Requires-Dist: pytest; extra == 'own-tests'
"""


def test_the_extra_of_a_recipes_requirement_is_declared_and_upstreams_is_not_repeated(tmp_path):
    build = expand(load_recipe(PLAIN))[0]
    requires = ('flash-attn; extra == "flash-attn"', 'einops; python_version > "3" and extra == "flash_attn"')
    build = replace(build, release=build.release.model_copy(update={"requires": requires}))
    info = tmp_path / "tree" / "plain-0.1.dist-info"
    info.mkdir(parents=True)
    for name, text in {"METADATA": METADATA, "WHEEL": "Wheel-Version: 1.0\n", "RECORD": ""}.items():
        (info / name).write_text(text)

    contents.unpack(retag(info.parent, build.wheel, build, tmp_path), tmp_path / "finished")
    metadata = contents.read_headers(contents.dist_info(tmp_path / "finished") / "METADATA")
    assert metadata.get_all("Provides-Extra") == ["Own_Tests", "flash-attn"]
