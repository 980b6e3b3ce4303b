"""The `dmfpeer` command. A subcommand's module is imported only when it is needed."""

import importlib
import os
import sys

import click

from dmfpeer import __version__
from dmfpeer.errors import DmfpeerError

# Command name -> the module of this package that defines a command of that name. Those modules import
# numpy and aiohttp inside their functions, so that `--help` and the queries start quickly.
COMMANDS = {
    "run": "run",
    "keygen": "run",
    "rtt": "queries",
    "nearest": "queries",
    "place": "queries",
    "detour": "queries",
    "peers": "queries",
    "status": "queries",
    "testbed": "testbed",
    "simulate": "simulate",
    "figures": "simulate",
    "fit": "fit",
    "predict": "fit",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="dmfpeer %(version)s")
def cli() -> None:
    """The round-trip time between any two hosts of a fleet, from measuring only a few pairs."""


def main() -> None:
    # The matrices are small: BLAS threads would only cost memory and wake-ups.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        sys.exit(cli(prog_name="dmfpeer", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "dmfpeer"
        click.echo(f"dmfpeer: {error.format_message()} See '{command} --help'.", err=True)
        sys.exit(error.exit_code)
    except DmfpeerError as error:
        click.echo(f"dmfpeer: {error}", err=True)
        sys.exit(error.exit_status)
    except click.Abort:
        sys.exit(130)
