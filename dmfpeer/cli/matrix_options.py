"""The options of every command that reads a latency file, or can run on a synthetic fleet instead."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dmfpeer.datasets.units import MS_PER_UNIT
from dmfpeer.errors import InputError

if TYPE_CHECKING:
    from dmfpeer.datasets.matrix import LatencyMatrix
    from dmfpeer.sim.scenario import Scenario

Command = TypeVar("Command", bound=Callable[..., Any])

# Listed here as well as in `datasets.fleet`, which `--help` must not import.
SHAPE_NAMES = ("regions", "datacenter", "sites", "hub")

shape_option = click.option(
    "--shape",
    type=click.Choice(SHAPE_NAMES),
    help=f"The layout of the synthetic fleet.  [default: {SHAPE_NAMES[0]}]",
)
scenario_option = click.option(
    "--scenario",
    "scenario_path",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.json",
    help="Tags for the hosts, and timed faults.",
)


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


def refuse_beside_matrix(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name} is for a synthetic fleet; leave out either it or MATRIX")


def fleet_with_scenario(
    hosts: int, seed: int, shape: str | None, scenario_path: Path | None
) -> tuple["LatencyMatrix", "Scenario"]:
    """A host has the fleet's tags, unless the scenario gives it others."""
    from dmfpeer.datasets.fleet import synthetic_fleet
    from dmfpeer.sim.scenario import Scenario, read_scenario

    matrix, tags = synthetic_fleet(hosts, seed, shape or SHAPE_NAMES[0])
    given = read_scenario(scenario_path, matrix.names)
    return matrix, Scenario(tags | given.tags, given.faults)
