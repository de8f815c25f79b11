"""Which requirements a finished wheel has."""

import pytest

from farm.catalog import expand, load_recipe
from farm.errors import BadInput
from farm.gate import contents
from farm.gate.finish import retag
from tests.support import edit, renamed_plain

UPSTREAM = ["torch<2.8,>=2.7", "Flash_Attn<=2.4.2", 'flash-attn; extra == "fast"', "numpy<2", "einops"]


def build_with(keys, folder):
    recipe = renamed_plain(folder)
    edit(recipe / "recipe.toml", "links_torch", f"{keys}\nlinks_torch")
    return expand(load_recipe(recipe))[0]


def finished_requirements(build, folder):
    info = folder / "tree" / "plain-0.1.dist-info"
    info.mkdir(parents=True)
    lines = ["Metadata-Version: 2.1", "Name: plain", "Version: 0.1"]
    lines += [f"Requires-Dist: {line}" for line in UPSTREAM]
    (info / "METADATA").write_text("\n".join(lines) + "\n")
    (info / "WHEEL").write_text("Wheel-Version: 1.0\n")
    (info / "RECORD").touch()
    contents.unpack(retag(info.parent, build.wheel, build, folder), folder / "finished")
    return contents.read_headers(contents.dist_info(folder / "finished") / "METADATA").get_all(
        "Requires-Dist"
    )


def test_a_recipe_drops_and_replaces_upstreams_requirements_but_not_the_pin_of_torch(tmp_path):
    build = build_with('drop_requires = ["torch", "FLASH.attn", "numpy"]\nrequires = "numpy>=2"', tmp_path)
    assert finished_requirements(build, tmp_path) == ["torch==2.11.*", "numpy>=2", "einops"]


def test_a_dropped_requirement_is_given_by_its_name_alone(tmp_path):
    with pytest.raises(BadInput, match="only the project's name, as in 'flash-attn'"):
        build_with('drop_requires = ["flash-attn<=2.4.2"]', tmp_path)
