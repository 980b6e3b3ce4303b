"""The options that the commands which ask a daemon share."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from dmfpeer.client import DEFAULT_API, Client
from dmfpeer.errors import DmfpeerError
from dmfpeer.pairs import parse_pairs

F = TypeVar("F", bound=Callable[..., Any])

# A press of Tab must not hang on a daemon that is stuck.
COMPLETION_TIMEOUT_S = 1.0


def query_options(command: F) -> F:
    api = click.option(
        "--api",
        metavar="HOST:PORT",
        envvar="DMFPEER_API",
        default=DEFAULT_API,
        show_default=True,
        show_envvar=True,
        help="The daemon to ask.",
    )
    return api(click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command))


def _parse_tags(_context: click.Context, _option: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    try:
        return parse_pairs(items)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


def complete_host(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    api = context.params.get("api") or os.environ.get("DMFPEER_API") or DEFAULT_API
    try:
        members = Client(api, COMPLETION_TIMEOUT_S).peers()
    except DmfpeerError:
        return []
    tags = sorted({f"{key}={value}" for member in members for key, value in member["tags"].items()})
    names = [member["name"] for member in members] + tags
    return [name for name in names if name.casefold().startswith(start.casefold())]


tag_option = click.option(
    "--tag", "tags", metavar="KEY=VALUE", multiple=True, callback=_parse_tags, help="Only hosts so tagged."
)
limit_option = click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="Most hosts to list.")
service_option = click.option("--service", metavar="NAME", help="Only hosts where this service is healthy.")
