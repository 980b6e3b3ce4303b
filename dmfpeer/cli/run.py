"""`dmfpeer run` and `dmfpeer keygen`."""

import os
import sys
from collections.abc import Callable
from typing import Any

import click

from dmfpeer.daemon.settings import OPTIONS, flag_of, load_settings
from dmfpeer.errors import DmfpeerError


def _setting_options(command: Callable[..., None]) -> Callable[..., None]:
    """Click is told no default, since a flag that is left out gives way to the variable and the file."""
    for key, option in reversed(OPTIONS.items()):
        default = f"  [default: {option.default}]" if option.default else ""
        command = click.option(
            flag_of(key),
            metavar=option.metavar,
            type=click.Path() if option.metavar == "PATH" else str,
            multiple=option.repeatable,
            help=option.help + (" Repeatable." if option.repeatable else default),
        )(command)
    return command


@click.command()
@click.option("--config", type=click.Path(), help="TOML file of settings.")
@_setting_options
@click.option("--check", is_flag=True, help="Check the settings and the key file, then exit.")
def run(check: bool, **flags: Any) -> None:
    """Run the daemon.

    Each setting is a flag, a variable (--key-file is DMFPEER_KEY_FILE) or a key of the --config file, in
    that order of precedence. SIGHUP reloads keys, tags and services; SIGTERM leaves the cluster.
    """
    from dmfpeer.daemon import cpu

    if check or cpu.is_old():
        cpu.check_numpy()
    if check:
        from dmfpeer.daemon.transport.keys import read_keys

        settings = load_settings(flags)
        keys = read_keys(settings.key_file)
        click.echo(f"{settings.name}: the settings are valid; keys: {', '.join(k.fingerprint for k in keys)}")
        return
    if sys.platform != "linux":
        raise DmfpeerError(
            "the daemon needs Linux; to try it here, run 'docker compose up' in the repository"
        )
    # aiohttp loads every root certificate as it is imported, 2 MiB, and the daemon needs none of them.
    os.environ["SSL_CERT_FILE"] = os.devnull
    from dmfpeer.daemon import service

    service.run(flags)


@click.command()
def keygen() -> None:
    """Print a new cluster key.

    Keep it private, and give the same one to every host: (umask 077; dmfpeer keygen > cluster.key)
    """
    from dmfpeer.daemon.transport.keys import generate_key

    click.echo(generate_key())
