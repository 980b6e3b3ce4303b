"""The `dmfpeer` command. A subcommand's module is imported only when it is needed."""

import contextlib
import importlib
import io
import os
import sys
from typing import Any

import click

from dmfpeer import __version__
from dmfpeer.errors import DmfpeerError
from dmfpeer.terminal import printable

# Command name -> the module of this package that defines a command of that name. Those modules import
# numpy and aiohttp inside their functions, so that `--help` and the queries start quickly.
COMMANDS = {
    "run": "run",
    "keygen": "run",
    "incidents": "incidents",
    "rtt": "queries",
    "nearest": "queries",
    "place": "place",
    "detour": "queries",
    "matrix": "queries",
    "sites": "queries",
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


class _StandardOutput(io.FileIO):
    """Names itself when a write fails, whichever command or library wrote."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise DmfpeerError(f"cannot write to standard output: {error.strerror}") from None


def main() -> None:
    # The matrices are small: BLAS threads would only cost memory and wake-ups.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if (given := sys.__stdout__) and sys.stdout is given:
        output = io.BufferedWriter(_StandardOutput(given.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(output, given.encoding, "backslashreplace", line_buffering=True)
    status, complaint = _run()
    with contextlib.suppress(OSError):
        click.echo(complaint, err=True, nl=bool(complaint))
    # What cannot be written is dropped, or Python would try again as it exits, and fail aloud.
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except (OSError, DmfpeerError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def _run() -> tuple[int | None, str]:
    """The exit status, and what to say on standard error."""
    try:
        status = cli(prog_name="dmfpeer", standalone_mode=False)
        click.echo(nl=False)  # which flushes
        return status, ""
    except click.exceptions.NoArgsIsHelpError as error:
        return error.exit_code, error.format_message()
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "dmfpeer"
        return error.exit_code, printable(f"dmfpeer: {error.format_message()} See '{command} --help'.")
    except DmfpeerError as error:
        return error.exit_status, printable(f"dmfpeer: {error}")
    except OSError as error:
        return 1, printable(f"dmfpeer: {error}")
    except click.Abort:
        return 130, ""
