"""The command line, a farm, the pull request workflows, and the index's web server."""

MODULES = {
    "farm.changes": "farm.ci.changes",
    "farm.cli.hosted": "farm.cli.ci",
    "farm.hosted.jobs": "farm.ci.jobs",
    "farm.hosted.news": "farm.ci.news",
    "farm.hosted.releases": "farm.ci.releases",
    "farm.hosted.summary": "farm.ci.summary",
    "farm.hosted.torches": "farm.ci.torches",
    "index_server.front": "index_server.middleware",
}

NAMES = {
    "farm.cli.running:Outcome": "farm.batch:BuildOutcome",
    "farm.cli.running:for_this_machine": "farm._released.adapters.command_line:for_this_machine",
    "farm.cluster.messages:Failure": "farm.cluster.messages:BuildFailure",
    "farm.cluster.messages:Order": "farm.cluster.messages:BuildOrder",
    "farm.cluster.services:Service": "farm.cluster.services:BackgroundProgram",
    "farm.cluster.steps:Outcome": "farm.cluster.steps:StepOutcome",
    "farm.cluster.steps:Request": "farm.cluster.steps:StepRequest",
    "farm.cluster.steps:Trouble": "farm.cluster.steps:FailureCause",
    "farm.cluster.worker:Settings": "farm.cluster.worker:WorkerSettings",
    "farm.cluster.workflows:Board": "farm.cluster.workflows:BoardWorkflow",
    "farm.cluster.workflows:GpuCheck": "farm.cluster.workflows:GpuCheckWorkflow",
    "farm.cluster.workflows:Kernels": "farm.cluster.workflows:KernelsWorkflow",
    "farm.cluster.workflows:Wheel": "farm.cluster.workflows:WheelWorkflow",
    "farm.hosted.jobs:Job": "farm.ci.jobs:CiJob",
    "farm.store.board:Queue": "farm.store.board:QueueReport",
    "farm.store.board:Waiting": "farm.store.board:QueueEntry",
    "farm.store.board:Work": "farm.store.board:TaskReport",
    "farm.store.board:Worker": "farm.store.board:WorkerReport",
    "index_server.builds:Builds": "index_server.builds:FarmOverview",
    "index_server.documents:SAFETY": "index_server.documents:SECURITY_HEADERS",
    "index_server.downloads:File": "index_server.downloads:ServedFile",
    "index_server.front:CACHE_BYTES": "index_server.page_cache:CACHE_BYTES",
    "index_server.front:Counts": "index_server.status:RequestCounts",
    "index_server.front:Front": "index_server.middleware:IndexMiddleware",
    "index_server.front:MAX_HEADERS": "index_server.admission:MAX_HEADERS",
    "index_server.front:MAX_URL": "index_server.admission:MAX_URL",
    "index_server.routes:Index": "index_server.routes:StateDep",
    "index_server.routes:Known": "index_server.routes:ContentsDep",
    "index_server.routes:Pages": "index_server.routes:SiteDep",
    "index_server.routes:Service": "index_server.routes:IndexState",
    "index_server.routes:Stored": "index_server.routes:RecordDep",
}

MEMBERS = {
    "farm.cli.progress:Display": {"tell": "on_step", "watch": "on_progress"},
    "farm.cluster.activities:Activities": {"tell": "on_message", "work_in_hand": "task_reports"},
    "farm.cluster.steps:StepOutcome": {"shards": "result", "trouble": "cause"},
    "farm.cluster.worker:WorkerSettings": {"tell": "on_message"},
    "index_server.watcher:Watcher": {"library": "contents"},
}

_TOOK_A_LIBRARY = [
    "pages:Site.home",
    "pages:Site.search",
    "pages:Site.wheel",
    "routes:api_grids",
    "routes:api_package",
    "routes:api_packages",
    "routes:api_pick",
    "routes:api_search",
    "routes:api_wheel",
    "routes:file",
    "routes:home",
    "routes:package_page",
    "routes:project",
    "routes:projects",
    "routes:search",
    "routes:wheel_page",
]

PARAMETERS = {
    "farm.cli.cluster:submit": {"patience": "heartbeat_timeout"},
    "farm.cluster.orders:orders_for": {"patience": "heartbeat_timeout"},
    "farm.cluster.services:BackgroundProgram.stop": {"ending": "stop_signal"},
    "farm.cluster.submission:submit": {"patience": "heartbeat_timeout"},
    "farm.cluster.submission:wait_for": {"tell": "on_message"},
    **{f"index_server.{function}": {"library": "contents"} for function in _TOOK_A_LIBRARY},
}
