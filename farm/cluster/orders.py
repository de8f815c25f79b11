"""From a build to an order, and back on another machine. The recipe travels through the store."""

import hashlib
import io
import stat
import tarfile
from collections.abc import Sequence
from pathlib import Path

from farm.catalog import Build, Recipe, load_recipe
from farm.cluster.messages import BuildOrder
from farm.combos import Combination, Runtime, WheelName, parse_archs, parse_torch
from farm.combos.facts import WHY_UNREAD
from farm.compiler.scheduler import costs
from farm.errors import FarmError, Refused
from farm.fetch import archive
from farm.fetch.torch_releases import learn
from farm.store import Store, layout
from farm.store.copying import fetch
from farm.system import boundary, signing

MAX_RECIPE_BYTES = 64 * 1024**2


def orders_for(builds: Sequence[Build], store: Store, heartbeat_timeout: int) -> list[BuildOrder]:
    """An order for each build. Their recipes are put into the store, where the workers find them."""
    recipes = {build.recipe.folder: build.recipe for build in builds}
    # All are packed first, so that nothing is uploaded if one of them is refused.
    archives = {folder: _pack(recipe) for folder, recipe in recipes.items()}
    store.make()
    hashes = {}
    for folder, content in archives.items():
        hashes[folder] = hashlib.sha256(content).hexdigest()
        store.objects.create(layout.recipe(hashes[folder]), content)
    # Once for each recipe, because it lists a folder, and a matrix has thousands of builds.
    has_gpu_checks = {folder: bool(recipe.gpu_checks) for folder, recipe in recipes.items()}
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
            has_gpu_checks=has_gpu_checks[build.recipe.folder],
            patience=heartbeat_timeout,
            platform=build.combination.platform,
        )
        for build in builds
    ]


def _pack(recipe: Recipe) -> bytes:
    """A tar archive without times and owners, so that one recipe always has the same hash."""
    folder = recipe.folder
    signing.require_key_outside(folder)  # it would be uploaded with the rest
    _require_all_inside(recipe)
    members = [member for member in boundary.walk(folder, _is_packed) if not member.is_folder]
    if sum(member.path.lstat().st_size for member in members) > MAX_RECIPE_BYTES:
        raise Refused(
            f"{folder} holds more than {MAX_RECIPE_BYTES >> 20} MiB, which is too much to send to workers. "
            "Give the recipe's source as a url or a git repository."
        )
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for member in members:
            header = tarfile.TarInfo(f"recipe/{member.name}")
            if member.link is not None:
                header.type = tarfile.SYMTYPE
                header.linkname = member.link
                tar.addfile(header)
                continue
            content = boundary.read_file(member.path, folder, MAX_RECIPE_BYTES)
            is_executable = member.path.lstat().st_mode & stat.S_IXUSR
            header.size = len(content)
            header.mode = 0o755 if is_executable else 0o644
            tar.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def _require_all_inside(recipe: Recipe) -> None:
    """A worker would lack what lies outside the folder, and to upload it could leak a private file."""
    folder = recipe.folder
    for release in recipe.release:
        path = release.source.path
        if path and not (folder / path).resolve().is_relative_to(folder):
            raise Refused(
                f"Workers get only the folder of {recipe.name}, and its source {path} is outside it. "
                "Move the source into that folder, or give it as a url or a git repository."
            )
    if link := next(boundary.links_out(folder, _is_packed), None):
        raise Refused(
            f"Workers get only the folder of {recipe.name}, and the link {link} points outside it. "
            "Put the file itself there."
        )


def _is_packed(path: Path) -> bool:
    return path.name not in (".git", "__pycache__", ".venv")


def build_of(order: BuildOrder, store: Store, folder: Path) -> Build:
    """The build that an order stands for. Its recipe is unpacked into `folder`."""
    key = layout.recipe(order.recipe)
    if store.objects.size(key) is None:
        raise FarmError(
            f"The recipe is not in {store.location}. Give submit and every worker the same --store."
        )
    fetch(store.objects, key, order.recipe, folder / "recipe.tar")
    archive.unpack(folder / "recipe.tar", folder / "recipe", "The recipe")
    recipe = load_recipe(folder / "recipe")
    name = WheelName.parse(order.filename)
    release = next(release for release in recipe.release if release.version == name.version)
    archs = parse_archs("+".join(order.archs))
    runtime, torch = Runtime.cuda(order.runtime), parse_torch(order.torch)
    # The submitter may have newer facts than this worker, or have read the torch itself.
    learn(torch, runtime, order.platform)
    combination = Combination(runtime, torch, name.python, archs, order.platform)
    if not combination.torch_build and torch in WHY_UNREAD:
        raise FarmError(f"This worker's facts lack torch {torch} for {runtime.title}. {WHY_UNREAD[torch]}")
    is_for_any_torch = not name.tag.torch
    build = Build(recipe, release, combination, is_for_any_torch, tuple(order.trim), stand_in=order.stand_in)
    if build.refusal or build.filename != order.filename:
        raise FarmError(
            "This worker and the machine that submitted the wheel disagree on how to build it. "
            "Install the same version of wheelfarm on both."
        )
    return build
