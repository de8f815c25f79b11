"""Builds as jobs for hosted runners, which have 4 cores, 16 GB, 6 hours and disk for one torch."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from farm import pipeline
from farm.catalog import Build, Recipe, expand
from farm.compiler.scheduler import costs, shards
from farm.errors import BadInput, FarmError, Refused
from farm.system.folders import new_log

CORES, MEMORY_MB, MOST_JOBS = 4, 14_000, 256
AIM_SECONDS = 2 * 3600
"""A third of the limit, since a runner may be slower than the machine that the recipe's costs are from."""


class CiJob(BaseModel):
    name: str
    wheels: list[str] = Field(min_length=1)
    shard: int | None = None
    """Then it only fills the shared cache, with this share of the first wheel's files."""
    shards: int = Field(default=1, le=MOST_JOBS)

    @model_validator(mode="after")
    def _is_one_of_the_shards(self) -> Self:
        if not 0 <= (self.shard or 0) < self.shards:
            raise ValueError("its shard is not one of its shards")
        return self

    @classmethod
    def parse(cls, text: str) -> "CiJob":
        try:
            return cls.model_validate_json(text)
        except ValidationError as invalid:
            raise BadInput(
                f"This is not a job from `wheelfarm ci jobs`: {invalid.errors()[0]['msg']}."
            ) from None

    def builds(self, recipes: Sequence[Recipe]) -> list[Build]:
        known = {build.filename: build for recipe in recipes for build in expand(recipe)}
        if unknown := [name for name in self.wheels if name not in known]:
            raise BadInput(
                f"No recipe here has a row for {unknown[0]}. Check out the commit that planned it."
            )
        return [known[name] for name in self.wheels]


def jobs_for(builds: Sequence[Build], *, sharded: bool) -> dict[str, list[CiJob]]:
    """Two rounds: `compile` fills the shared cache, and then `build` makes the wheels from it."""
    families, rounds = (
        defaultdict[object, list[Build]](list),
        {"compile": list[CiJob](), "build": list[CiJob]()},
    )
    for build in builds:
        families[costs.family(build), build.trim].append(build)
    for family in families.values():
        first, torches = family[0], defaultdict[object, list[Build]](list)
        for build in family:
            torches[build.combination.torch].append(build)
        count = math.ceil(runner_seconds(first) / AIM_SECONDS)
        if sharded and (count > 1 or len(torches) > 1):
            # Before the jobs are made, since a recipe's costs can ask for millions.
            _require_few(len(rounds["compile"]) + count)
            rounds["compile"] += [
                CiJob(
                    name=f"{first.label}, shard {n + 1} of {count}",
                    wheels=[first.filename],
                    shard=n,
                    shards=count,
                )
                for n in range(count)
            ]
        rounds["build"] += [
            CiJob(
                name=f"{some[0].label}{f' and {len(some) - 1} more' * (len(some) > 1)}",
                wheels=[each.filename for each in some],
            )
            for some in torches.values()
        ]
    _require_few(len(rounds["build"]))
    return rounds


def _require_few(jobs: int) -> None:
    if jobs > MOST_JOBS:
        raise Refused(
            f"These builds take {jobs} jobs or more, and a workflow may have {MOST_JOBS}. "
            "Split the change, or give it to a farm with `wheelfarm submit`."
        )


def runner_seconds(build: Build) -> float:
    """A cold build's time on one runner, whose memory may leave some of its cores idle."""
    memory = max((hint.memory_mb for hint in build.release.cost), default=1)
    return costs.estimates([build])[0].cold / max(min(CORES, MEMORY_MB // memory), 1)


def compile_shard(job: CiJob, build: Build, settings: pipeline.BuildSettings) -> list[str]:
    """Every runner must deal the files alike, so neither the cache nor any machine's timings have a say."""
    log = new_log(build.filename)
    try:
        names = pipeline.compile_share(build, (), settings, log).cached
        dealt = shards.deal(costs.seconds_of(build, names, {}), job.shards)
        files = dealt[job.shard] if job.shard is not None and job.shard < len(dealt) else []
        if files:
            pipeline.compile_share(build, files, settings, log)
    except FarmError as error:
        raise FarmError(f"{job.name} failed.\n{error}\nThe whole log is {log}") from error
    log.unlink()
    return files
