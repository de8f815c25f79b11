from tests.client.conftest import cli, facts, real
from tests.store.fixtures import location, s3_location, s3_server, store

__all__ = ["cli", "facts", "location", "real", "s3_location", "s3_server", "store"]
