"""`dmfpeer run` and `dmfpeer keygen`."""

import os
import sys
from typing import Any

import click

from dmfpeer.errors import DmfpeerError


@click.command()
@click.option("--config", type=click.Path(), help="TOML file of settings.")
@click.option("--key-file", type=click.Path(), help="Cluster keys, one a line: the first seals, all open.")
@click.option("--join", metavar="HOST[:PORT]", multiple=True, help="A member to join through. Repeatable.")
@click.option("--name", metavar="NAME", help="Unique in the cluster.  [default: the host name]")
@click.option("--listen", metavar="HOST:PORT", help="Peer traffic, TCP and UDP.  [default: :7470]")
@click.option("--advertise", metavar="HOST[:PORT]", help="Where others reach this peer.  [default: learned]")
@click.option("--api", metavar="HOST:PORT", help="REST, metrics and web page.  [default: 127.0.0.1:7471]")
@click.option("--api-host", metavar="NAME", multiple=True, help="A DNS name of the API. Repeatable.")
@click.option("--metrics", metavar="HOST:PORT", help="A further listener with /metrics alone.")
@click.option("--metrics-peers", metavar="N", help="Most peers with series of their own.  [default: 64]")
@click.option("--state-dir", type=click.Path(), help="Folder of the state file, for warm restarts.")
@click.option("--tag", metavar="KEY=VALUE", multiple=True, help="A label to filter by. Repeatable.")
@click.option("--target", metavar="NAME=HOST", multiple=True, help="A host with no daemon. Repeatable.")
@click.option("--interval", metavar="SECONDS", help="One tick: a probe and an exchange.  [default: 1]")
@click.option("--neighbors", metavar="N", help="Most peers probed at a time.  [default: 128]")
@click.option("--log-level", metavar="LEVEL", help="debug, info, warning or error.  [default: info]")
@click.option("--check", is_flag=True, help="Check the settings and the key file, then exit.")
def run(check: bool, **flags: Any) -> None:
    """Run the daemon.

    Each setting is a flag, a variable (--key-file is DMFPEER_KEY_FILE) or a key of the --config file, in
    that order of precedence. SIGHUP reloads keys and tags; SIGTERM leaves the cluster.
    """
    if check:
        from dmfpeer.daemon.keys import read_keys
        from dmfpeer.daemon.settings import load_settings

        settings = load_settings(flags)
        keys = read_keys(settings.key_file)
        click.echo(f"{settings.name}: the settings are valid; keys: {', '.join(k.fingerprint for k in keys)}")
        return
    if sys.platform != "linux":
        raise DmfpeerError(
            "the daemon needs Linux; to try it here, run 'docker compose up' in the repository"
        )
    # aiohttp loads every root certificate as it is imported, 2 MiB, and the daemon speaks no TLS.
    os.environ["SSL_CERT_FILE"] = os.devnull
    from dmfpeer.daemon import service

    service.run(flags)


@click.command()
def keygen() -> None:
    """Print a new cluster key.

    Keep it private, and give the same one to every host: (umask 077; dmfpeer keygen > cluster.key)
    """
    from dmfpeer.daemon.keys import generate_key

    click.echo(generate_key())
