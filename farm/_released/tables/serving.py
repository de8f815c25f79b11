"""`doctor`, and the index's server."""

MODULES = {
    "farm.client.checks": "farm.doctor.checks",
    "farm.client.doctor": "farm.doctor.examine",
    "farm.client.extensions": "farm.doctor.extensions",
    "farm.client.facts": "farm.doctor.facts",
    "farm.client.finding": "farm.doctor.problem",
    "farm.client.knowledge": "farm.doctor.knowledge",
    "farm.client.logs": "farm.doctor.logs",
    "farm.client.patterns": "farm.doctor.patterns",
    "farm.client.rules": "farm.doctor.rules",
    "farm.client.symbols": "farm.doctor.symbols",
    "farm.client.versions": "farm.doctor.versions",
}

NAMES = {
    "farm.client.finding:Finding": "farm.doctor.problem:Problem",
    "index_server.app:Settings": "index_server.app:ServerSettings",
}
