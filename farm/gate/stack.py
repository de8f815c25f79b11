"""The gate for a set: wheels that have each passed alone must also work side by side."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from farm.catalog.stacks import Stack
from farm.combos import Combination, WheelName
from farm.folders import work_folder
from farm.gate import trial
from farm.gate.inspection import Flaw
from farm.gate.subject import Subject
from farm.gate.verify import finding
from farm.store.proof import Proof
from farm.toolchain import sandbox
from farm.toolchain.provision import Venue, with_system_libraries


def verify_stack(stack: Stack, wheels: Sequence[Path], venue: Venue, *, gpu: bool = False) -> Proof:
    releases = {recipe.name: recipe.release[0] for recipe in stack.recipes}
    with work_folder() as work:
        subjects = [
            Subject.unpack(wheel, work / f"tree{number}", releases.get(WheelName.parse(wheel.name).name))
            for number, wheel in enumerate(wheels)
        ]
        findings = [finding("members", lambda: _members(stack, subjects))]
        findings.append(finding("requirements", lambda: _requirements(subjects)))
        if not all(each.passed for each in findings):
            return Proof(findings=tuple(findings))
        by_name = {subject.name.name: subject for subject in subjects}
        members, combination = [by_name[name] for name in releases], _combination(subjects)
        needs = [need for each in subjects for need in each.requirements_beyond({"torch", *by_name})]
        links_torch = any(member.links_torch for member in members)
        environment = stubbed = venue.environment(
            combination, [*needs, *stack.check_requires, *["pytest"] * gpu], links_torch
        )
        for name, release in releases.items():
            stubbed = with_system_libraries(stubbed, release, combination, work / f"system-{name}")
        box = sandbox.find(on_host=bool(venue.host))
        site = trial.install(subjects, work / "site", environment)
        findings.append(
            finding("imports", lambda: trial.imports(members, stubbed, site, box, stack.assertion))
        )
        if gpu and findings[-1].passed:
            number, _ = trial.gpu_for(members, environment, box)
            findings.append(
                finding("gpu", lambda: trial.gpu_checks(environment, site, stack.gpu_checks, number, box))
            )
        return Proof(findings=tuple(findings))


def _combination(subjects: Sequence[Subject]) -> Combination:
    found = [subject.combination for subject in subjects]
    if not found[0] or len({c and (c.runtime, c.torch, c.python) for c in found}) > 1:
        labels = ", ".join(subject.name.label for subject in subjects)
        raise Flaw(f"They are not all for one CUDA, torch and Python: {labels}.")
    return found[0]


def _members(stack: Stack, subjects: Sequence[Subject]) -> str:
    combination = _combination(subjects)
    wanted = [
        f"{name} {release.version}"
        for recipe in stack.recipes
        for release in recipe.release
        for name in (recipe.name, *(each.pypi for each in release.companion if each.serves(combination)))
    ]
    given = [f"{subject.name.name} {subject.name.version}" for subject in subjects]
    if missing := [each for each in wanted if each not in given]:
        raise Flaw(f"The set lacks {', '.join(missing)}.")
    if extra := sorted({each for each in given if given.count(each) != wanted.count(each)}):
        raise Flaw(f"The set has a wheel too many: {', '.join(extra)}.")
    return ", ".join(wanted)


def _requirements(subjects: Sequence[Subject]) -> str:
    """What they ask of each other."""
    versions = {subject.name.name: subject.name.full_version for subject in subjects}
    needs = [(each, need) for each in subjects for need in each.requirements]
    inside = [(each, need) for each, need in needs if canonicalize_name(need.name) in versions]
    for subject, need in inside:
        if not need.specifier.contains(found := versions[canonicalize_name(need.name)], prereleases=True):
            raise Flaw(f"{subject.name.name} requires {need}, and the set has {found}.")
    return f"{len(inside)} on each other, all met"
