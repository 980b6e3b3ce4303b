"""The options of every command that reads a latency file."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from dmfpeer.datasets.units import MS_PER_UNIT

Command = TypeVar("Command", bound=Callable[..., Any])


def columns_option(metavar: str, counts: tuple[int, ...]) -> Callable[[Command], Command]:
    """`--columns`, passed on as a tuple of one of the lengths in `counts`, or None."""

    def split(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, ...] | None:
        if text is None:
            return None
        columns = tuple(column.strip() for column in text.split(","))
        if len(columns) not in counts or not all(columns):
            raise click.BadParameter(f"give {metavar}.")
        return columns

    return click.option(
        "--columns",
        metavar=metavar,
        callback=split,
        help="An edge list's columns, by name or by number from 1, where its header does not settle them.",
    )


def matrix_options(command: Command) -> Command:
    """Adds the parameters `unit` and `columns`, to be passed on to `read_matrix`."""
    unit = click.option(
        "--unit",
        type=click.Choice(list(MS_PER_UNIT)),
        help="The unit of the file's values.  [default: what the file says, else ms]",
    )
    return unit(columns_option("SOURCE,DESTINATION,VALUE", (3,))(command))
