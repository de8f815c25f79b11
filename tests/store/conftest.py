from tests.store.fixtures import faults, location, s3_location, s3_server, store

__all__ = ["faults", "location", "s3_location", "s3_server", "store"]
