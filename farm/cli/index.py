"""Commands that turn a store into an index."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli import options
from farm.cli.options import option
from farm.cli.output import result, say
from farm.cli.store import existing_store

if TYPE_CHECKING:
    from farm.catalog import Recipe

commands = typer.Typer()

Url = Annotated[str | None, option("url", "The index's address as users see it, with any prefix.", "URL")]
OwnRecipes = Annotated[
    list[str] | None, option("recipe", "A recipe of your own to show beside the catalogue's.", "FOLDER")
]


@commands.command()
def serve(
    store: options.StoreLocation = None,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    url: Url = None,
    token: Annotated[
        str | None, option("token", "Require this password, by HTTP basic auth.", "TOKEN")
    ] = None,
    stream: Annotated[bool, option("stream", "Relay downloads from S3 instead of redirecting.")] = False,
    recipe: OwnRecipes = None,
    as_json: options.Json = False,
) -> None:
    """Serve the store to pip, uv, Poetry, PDM and browsers."""
    import index_server
    from farm.store import open_store
    from index_server.app import ServerSettings

    settings, opened = ServerSettings(url, token, redirect=not stream), open_store(store)
    if not opened.exists():
        say(f"There is no store at {opened.location} yet. Wheels are listed as they are published there.")

    def ready(root: str) -> None:
        result(f"Serving {opened.location} at {root}/", {"url": root}, as_json=as_json)

    index_server.serve(opened, host, port, ready=ready, settings=settings, recipes=_recipes(recipe))


@commands.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder, or an earlier export.")],
    store: options.StoreLocation = None,
    url: Url = None,
    recipe: OwnRecipes = None,
    as_json: options.Json = False,
) -> None:
    """Write the index as static files, for nginx or a bucket."""
    import index_server

    count = index_server.export(existing_store(store), folder, url, _recipes(recipe))
    result(f"Exported {count} wheels to {folder}.", {"folder": str(folder), "wheels": count}, as_json=as_json)


def _recipes(own: list[str] | None) -> "list[Recipe]":
    from farm.catalog import catalogue, find_recipe

    return [*catalogue(), *map(find_recipe, own or [])]
