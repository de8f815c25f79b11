"""From a build to an order, and back on another machine. The recipe travels through the store."""

import hashlib
import io
import tarfile
from collections.abc import Sequence
from pathlib import Path

from farm.catalog import Build, Recipe, load_recipe
from farm.cluster.messages import BuildOrder
from farm.combos import Combination, Runtime, WheelName, parse_archs, parse_torch
from farm.compiler.scheduler import costs
from farm.errors import FarmError, Refused
from farm.fetch import archive
from farm.store import Store, layout
from farm.store.copying import fetch
from farm.system import boundary, signing

MAX_RECIPE_BYTES = 64 * 1024**2


def orders_for(builds: Sequence[Build], store: Store, patience: int) -> list[BuildOrder]:
    recipes = {build.recipe.folder: build.recipe for build in builds}
    packed = {folder: _pack(recipe) for folder, recipe in recipes.items()}
    store.make()
    hashes = {folder: hashlib.sha256(content).hexdigest() for folder, content in packed.items()}
    for folder, content in packed.items():
        store.objects.create(layout.recipe(hashes[folder]), content)
    checked = {folder: bool(recipe.gpu_checks) for folder, recipe in recipes.items()}
    return [
        BuildOrder(
            filename=build.filename,
            family=costs.family(build),
            recipe=hashes[build.recipe.folder],
            runtime=str(build.combination.runtime.version),
            torch=str(build.combination.torch),
            archs=[str(arch) for arch in build.combination.archs],
            trim=list(build.trim),
            stand_in=build.stand_in,
            has_gpu_checks=checked[build.recipe.folder],
            patience=patience,
        )
        for build in builds
    ]


def _pack(recipe: Recipe) -> bytes:
    """Without times and owners, so that one recipe is stored once."""
    folder = recipe.folder
    signing.require_key_outside(folder)
    for path in (release.source.path for release in recipe.release if release.source.path):
        if not (folder / path).resolve().is_relative_to(folder):
            raise Refused(
                f"Workers get only the folder of {recipe.name}, and its source {path} is outside it."
            )
    if link := next(boundary.links_out(folder, _is_packed), None):
        raise Refused(
            f"Workers get only the folder of {recipe.name}, and the link {link} points outside it. "
            "Put the file itself there."
        )
    members = [member for member in boundary.walk(folder, _is_packed) if not member.is_folder]
    if sum(member.path.lstat().st_size for member in members) > MAX_RECIPE_BYTES:
        raise Refused(
            f"{folder} holds more than {MAX_RECIPE_BYTES >> 20} MiB. Give its source as a url or git."
        )
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for member in members:
            header = tarfile.TarInfo(f"recipe/{member.name}")
            if member.link is not None:
                header.type, header.linkname = tarfile.SYMTYPE, member.link
                tar.addfile(header)
                continue
            content = boundary.read_file(member.path, folder, MAX_RECIPE_BYTES)
            header.size = len(content)
            header.mode = 0o755 if member.path.lstat().st_mode & 0o100 else 0o644
            tar.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def _is_packed(name: Path) -> bool:
    return name.name not in (".git", "__pycache__", ".venv")


def build_of(order: BuildOrder, store: Store, folder: Path) -> Build:
    if store.objects.size(layout.recipe(order.recipe)) is None:
        raise FarmError(
            f"The recipe is not in {store.location}. Give submit and every worker the same --store."
        )
    fetch(store.objects, layout.recipe(order.recipe), order.recipe, folder / "recipe.tar")
    archive.unpack(folder / "recipe.tar", folder / "recipe", "The recipe")
    recipe, name = load_recipe(folder / "recipe"), WheelName.parse(order.filename)
    release = next(release for release in recipe.release if release.version == name.version)
    combination = Combination(
        Runtime.cuda(order.runtime), parse_torch(order.torch), name.python, parse_archs("+".join(order.archs))
    )
    build = Build(
        recipe, release, combination, not name.tag.torch, tuple(order.trim), stand_in=order.stand_in
    )
    if build.refusal or build.filename != order.filename:
        raise FarmError(
            "This worker's wheelfarm plans the wheel otherwise than submit's did. Upgrade the older."
        )
    return build
