"""The steps of a build as Temporal workflows and activities. docs/farm.md describes them."""
