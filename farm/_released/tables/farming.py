"""The command line, a farm, and the pull request workflows."""

MODULES = {
    "farm.changes": "farm.ci.changes",
    "farm.hosted.jobs": "farm.ci.jobs",
    "farm.hosted.news": "farm.ci.news",
    "farm.hosted.releases": "farm.ci.releases",
    "farm.hosted.summary": "farm.ci.summary",
    "farm.hosted.torches": "farm.ci.torches",
}

NAMES = {
    "farm.cli.running:Outcome": "farm.cli.running:BuildOutcome",
    "farm.cluster.messages:Failure": "farm.cluster.messages:BuildFailure",
    "farm.cluster.messages:Order": "farm.cluster.messages:BuildOrder",
    "farm.cluster.steps:Outcome": "farm.cluster.steps:StepOutcome",
    "farm.cluster.steps:Request": "farm.cluster.steps:StepRequest",
    "farm.cluster.worker:Settings": "farm.cluster.worker:WorkerSettings",
    "farm.hosted.jobs:Job": "farm.ci.jobs:CiJob",
}

MEMBERS = {
    "farm.cli.progress:Display": {"tell": "on_step", "watch": "on_progress"},
}
