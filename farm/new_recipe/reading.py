"""What a source tells of itself without being run."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.version import InvalidVersion, Version

from farm.deep_check.declared import read_if_present
from farm.errors import Refused
from farm.new_recipe import licences
from farm.new_recipe.draft import UNKNOWN, Draft
from farm.new_recipe.origins import Upstream, project_name
from farm.system import boundary

_STAND_IN_VERSION = "0.1"
# A script may make its `.cu` files out of these.
_MAY_HOLD_KERNELS = (".cuh", ".h", ".hpp", ".cpp", ".cc", ".py", ".in", ".jinja", ".j2")
_LARGEST_SEARCHED_BYTES = 4 * 1024**2


def first_draft(upstream: Upstream) -> Draft:
    """A valid recipe. Its module is a guess, and so is its version if the source is no sdist."""
    release = {
        "version": upstream.version or _STAND_IN_VERSION,
        "source": upstream.source,
        "modules": [re.sub(r"\W|^(?=\d)", "_", upstream.name)],
    }
    draft = Draft(upstream.name, release=release)
    if not licences.at_the_top(upstream.tree):
        if files := licences.further_down(upstream.tree):
            draft = draft.setting("license_files", files)
        else:
            draft = draft.with_todo(
                "The source has no licence file, and the gate wants one. Add it by a patch."
            )
    return described_by(draft, published_metadata(upstream), upstream.tree)


def published_metadata(upstream: Upstream) -> RawMetadata:
    return parse_email(read_if_present(upstream.tree / "PKG-INFO"))[0]


def described_by(draft: Draft, metadata: RawMetadata, tree: Path) -> Draft:
    """With the summary, licence and homepage that it still lacks."""
    addresses = {label.lower(): address for label, address in metadata.get("project_urls", {}).items()}
    homepage = metadata.get("home_page") or addresses.get("homepage") or addresses.get("repository")
    summary = metadata.get("summary", "").strip()
    return replace(
        draft,
        summary=summary if draft.summary == UNKNOWN and summary not in ("", "UNKNOWN") else draft.summary,
        license=licences.name_of(tree, metadata) or draft.license,
        homepage=draft.homepage or (homepage if homepage != "UNKNOWN" else None),
    )


def named_by(draft: Draft, metadata: RawMetadata) -> Draft:
    """With the name and version that a repository's script gives its wheel."""
    version = Version(metadata["version"]).public
    return replace(draft, name=project_name(metadata["name"])).setting("version", version)


def with_guesses(draft: Draft, upstream: Upstream) -> Draft:
    """For a script that was not run, or that failed: what a search of its text suggests."""
    script = read_if_present(upstream.tree / "setup.py").decode(errors="replace")
    if modules := re.findall(r"""Extension\(\s*(?:name\s*=\s*)?["']([A-Za-z_][\w.]*\w)["']""", script):
        draft = draft.setting("modules", list(dict.fromkeys(modules)))
    else:
        draft = draft.with_todo("Name the compiled modules in `modules`.")
    if not upstream.version:
        try:
            draft = draft.setting("version", Version(published_metadata(upstream).get("version", "")).public)
        except InvalidVersion:
            draft = draft.with_todo("Give the release's real `version`.")
    variables = re.findall(r"""(?:getenv|environ\.get)\(\s*["'](\w+)["']""", script)
    for variable in dict.fromkeys(variables):
        if variable not in draft.release.get("env", ()):
            draft = draft.with_todo(f"setup.py reads {variable}. If the build needs it, set it in `env`.")
    return with_gaps_marked(draft)


def with_gaps_marked(draft: Draft) -> Draft:
    for key in ("summary", "license"):
        if getattr(draft, key) == UNKNOWN:
            draft = draft.with_todo(f"Fill in `{key}`, which upstream does not state.")
    return draft


def require_kernel_files(upstream: Upstream) -> None:
    """Refuse a source that plainly has no kernels, before gigabytes are downloaded to run its script."""
    files = [member.path for member in boundary.walk(upstream.tree) if member.path.is_file()]
    if any(file.suffix == ".cu" for file in files):
        return
    for file in files:
        is_searched = file.suffix in _MAY_HOLD_KERNELS and file.stat().st_size <= _LARGEST_SEARCHED_BYTES
        if is_searched and b"__global__" in read_if_present(file):
            return
    raise no_kernels(upstream, "it has no .cu file.")


def no_kernels(upstream: Upstream, cause: str) -> Refused:
    if upstream.version:
        advice = "If upstream's git repository has them, give its address: wheelfarm new GIT_URL@TAG"
    else:
        advice = "If they have a setup.py in a subfolder, use --only-read and set the source's `subdir`."
    return Refused(f"{upstream.title} holds no kernels to compile: {cause}\n{advice}")
