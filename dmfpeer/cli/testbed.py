"""`dmfpeer testbed`: real daemons on an emulated network."""

import json
import os
import signal
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from dmfpeer.cli.matrix_options import (
    fleet_with_scenario,
    matrix_options,
    refuse_beside_matrix,
    scenario_option,
    shape_option,
)
from dmfpeer.cli.ranges import NumberRange
from dmfpeer.client import DEFAULT_API
from dmfpeer.errors import DmfpeerError, InputError
from dmfpeer.terminal import printable, table
from dmfpeer.testbed import control, display
from dmfpeer.testbed.limits import DEFAULT_HOSTS, DEFAULT_JITTER, MAX_HOSTS

MAX_NAME_BYTES = 64  # a Unix socket's address holds 107

say = partial(click.echo, err=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
hosts_argument = click.argument("hosts", metavar="HOST...", nargs=-1, required=True)
other_argument = click.argument("other", required=False)


def _check_name(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        raise click.BadParameter(f"use at most {MAX_NAME_BYTES} characters.")
    return name


name_option = click.option(
    "--name", default="default", callback=_check_name, help="Tells several testbeds on one machine apart."
)


class StartByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (
            args[0] not in (*self.commands, *ctx.help_option_names)
            and (args[0].startswith("-") or "." in args[0] or Path(args[0]).exists())
        ):
            args = ["start", *args]
        return super().parse_args(ctx, args)


@click.group(cls=StartByDefault, context_settings={"show_default": True})
def testbed() -> None:
    """Run real daemons on an emulated network, score them, and inject faults.

    With no command, it is `start`. The other commands act on a testbed that is running. A HOST is a name or
    a pattern such as 'fra-*'.
    """


@testbed.command()
@click.argument("matrix", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--peers",
    type=click.IntRange(2, MAX_HOSTS),
    help=f"How many daemons.  [default: {DEFAULT_HOSTS}, or the matrix's hosts if fewer]",
)
@shape_option
@scenario_option
@click.option(
    "--observer", metavar="HOST", help="The peer that the report asks.  [default: the first that runs]"
)
@click.option(
    "--duration",
    type=NumberRange(0),
    default=60,
    metavar="SECONDS",
    help="From when all daemons are up to the report.",
)
@click.option("--keep", is_flag=True, help="Keep running after the report, until Ctrl-C or `stop`.")
@click.option(
    "--demo/--no-demo",
    default=None,
    help="After the report, inject a fault and show it being named.  "
    "[default: on without MATRIX, --scenario, --duration and --json]",
)
@click.option("--neighbors", type=click.IntRange(1), help="Passed to each daemon.")
@click.option("--interval", type=NumberRange(0, min_open=True), help="Passed to each daemon.")
@click.option(
    "--jitter",
    type=NumberRange(0, 100),
    default=DEFAULT_JITTER * 100,
    metavar="PERCENT",
    help="Each packet's delay varies by up to this much either way.",
)
@click.option(
    "--network",
    "kind",
    type=click.Choice(["auto", "netem", "userspace", "loopback"]),
    default="auto",
    help="How packets are delayed; auto takes the first of the others that works.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The port of 127.0.0.1 that leads to the first peer's API.  [default: 7471 if free]",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Picks the fleet, or the matrix's hosts.")
@click.option("--containers", is_flag=True, hidden=True, help="Be the router of docker-compose.yml.")
@matrix_options
@name_option
@json_option
def start(
    matrix: Path | None,
    peers: int | None,
    shape: str | None,
    scenario_path: Path | None,
    observer: str | None,
    duration: float,
    keep: bool,
    demo: bool | None,
    neighbors: int | None,
    interval: float | None,
    jitter: float,
    kind: str,
    port: int | None,
    seed: int,
    containers: bool,
    unit: str | None,
    columns: tuple[str, ...] | None,
    name: str,
    as_json: bool,
) -> None:
    """Start the daemons, show progress, and score their answers.

    Each pair's delay comes from the file MATRIX, or else from a synthetic fleet of racks, zones and regions.
    """
    from dmfpeer.core.config import PeerConfig
    from dmfpeer.datasets.read import read_matrix
    from dmfpeer.sim.scenario import read_scenario
    from dmfpeer.testbed.cluster import Cluster
    from dmfpeer.testbed.containers import Containers
    from dmfpeer.testbed.links import Links, choose_hosts
    from dmfpeer.testbed.local import open_network
    from dmfpeer.testbed.session import Session

    if demo and scenario_path:
        raise InputError("--demo injects a fault of its own; leave out either it or --scenario")
    timed = click.get_current_context().get_parameter_source("duration") is not ParameterSource.DEFAULT
    read: dict[str, Any] = {"input": None, "unit": "ms"}
    if matrix:
        refuse_beside_matrix(shape=shape)
        whole = read_matrix(matrix, unit=unit, columns=columns)
        assert whole.origin
        read = {"input": asdict(whole.origin), "unit": whole.unit}
        chosen = choose_hosts(whole, peers or min(DEFAULT_HOSTS, len(whole.names)), seed)
        scenario = read_scenario(scenario_path, whole.names, chosen.names)
        origin = (
            f"{len(chosen.names)} of the {len(whole.names)} hosts of {matrix.name} (read as {whole.unit})"
        )
    else:
        chosen, scenario = fleet_with_scenario(peers or DEFAULT_HOSTS, seed, shape, scenario_path)
        origin = f"{len(chosen.names)} hosts of a synthetic fleet"
    links = Links(chosen, jitter / 100)
    asked = links.find(observer)[0] if observer else None
    settings = {"neighbors": neighbors, "interval": interval}
    flags = [f"--{setting}={value}" for setting, value in settings.items() if value is not None]

    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit())
    with (
        control.listen(name) as listener,
        (Containers if containers else open_network)(links, kind) as network,
    ):
        if network.router is None and any(map(scenario.changes_links, scenario.changes())):
            raise DmfpeerError(
                f"the scenario has faults of links, which cannot be had on {network.description}"
            )
        if demo is None:
            demo = network.router is not None and not (matrix or scenario_path or timed or as_json)
        elif demo and network.router is None:
            raise DmfpeerError(f"--demo slows links, which cannot be had on {network.description}")
        say(f"Starting {printable(origin)} on {network.description}.")
        session = Session(Cluster(network, flags, scenario.tags), say, read)
        # Docker publishes a port from the container's own address, on the machine's loopback.
        api = session.publish_api(port, "0.0.0.0" if containers else "127.0.0.1")
        control.serve(listener, session.perform)
        session.start()
        tick_s = interval or PeerConfig.interval_s
        session.play(scenario, tick_s)
        api = api.replace("0.0.0.0", "127.0.0.1")
        say(f"The API and web page of {links.names[0]}: http://{api}/")
        try:
            _print_report(session.watch(duration, asked), as_json)
        except DmfpeerError as error:
            if not keep:
                raise
            say(f"No report: {error}")
        if keep:
            prefix = "docker compose exec testbed " if containers else ""
            say("\nStill running; Ctrl-C ends it. In another terminal, try:")
            say(f"  curl 'http://{api}/v1/distance?from={links.names[1]}&to={links.names[-1]}'")
            for action in (f"slow {links.names[1]} --by 100", "report"):
                say(f"  {prefix}dmfpeer testbed {action}{'' if name == 'default' else f' --name {name}'}")
            say(f"  {prefix}dmfpeer incidents --follow{'' if api == DEFAULT_API else f' --api {api}'}")
        if demo:
            session.demo.run(tick_s, watched=keep)
        if keep:
            session.idle()


def _print_report(result: dict[str, Any], as_json: bool) -> None:
    click.echo(json.dumps(result) if as_json else f"\n{display.report_text(result)}")


@testbed.command()
@click.option("--ask", metavar="HOST", help="The peer to ask.  [default: the first that runs]")
@name_option
@json_option
def report(ask: str | None, name: str, as_json: bool) -> None:
    """Score one peer's answers for all pairs against the true RTT, and list the incidents."""
    _print_report(control.request(name, "report", asked=ask), as_json)


@testbed.command("hosts")
@name_option
@json_option
def list_hosts(name: str, as_json: bool) -> None:
    """List the hosts, with their addresses and logs."""
    hosts = control.request(name, "hosts")
    rows = [[h["name"], h["address"], "running" if h["running"] else "down", h["log"]] for h in hosts]
    click.echo(
        json.dumps({"hosts": hosts}) if as_json else table([["NAME", "ADDRESS", "DAEMON", "LOG"], *rows])
    )


@testbed.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("host")
@click.argument("command", nargs=-1, required=True)
@name_option
def execute(host: str, command: tuple[str, ...], name: str) -> None:
    """Run a command, such as ping, on a host."""
    line = control.request(name, "command", host=host, arguments=command[command[0] == "--" :])
    try:
        os.execvp(line[0], line)
    except OSError as error:
        raise InputError(f"cannot run {line[0]!r}: {error.strerror}") from None


@testbed.command()
@click.argument("host")
@other_argument
@click.option("--by", type=float, required=True, metavar="MS", help="Milliseconds added to the RTT.")
@name_option
def slow(host: str, other: str | None, by: float, name: str) -> None:
    """Add delay between HOST and OTHER, or everyone."""
    click.echo(control.request(name, "fault", kind="slow", hosts=[host], other=other, amount=by))


@testbed.command()
@click.argument("host")
@other_argument
@click.option("--percent", type=float, required=True, help="The share lost in each direction.")
@name_option
def loss(host: str, other: str | None, percent: float, name: str) -> None:
    """Drop some packets between HOST and OTHER, or everyone."""
    click.echo(control.request(name, "fault", kind="loss", hosts=[host], other=other, amount=percent))


@testbed.command()
@click.argument("host")
@other_argument
@name_option
def cut(host: str, other: str | None, name: str) -> None:
    """Drop all packets between HOST and OTHER, or everyone."""
    click.echo(control.request(name, "fault", kind="cut", hosts=[host], other=other))


@testbed.command()
@hosts_argument
@name_option
def partition(hosts: tuple[str, ...], name: str) -> None:
    """Split the network between these hosts and the rest."""
    click.echo(control.request(name, "fault", kind="partition", hosts=hosts))


@testbed.command()
@name_option
def heal(name: str) -> None:
    """Undo every slow, loss, cut and partition."""
    click.echo(control.request(name, "fault", kind="heal", hosts=[]))


@testbed.command()
@hosts_argument
@name_option
def kill(hosts: tuple[str, ...], name: str) -> None:
    """Crash daemons with SIGKILL. Their hosts still answer ping."""
    click.echo(control.request(name, "kill", hosts=hosts))


@testbed.command()
@hosts_argument
@name_option
def restart(hosts: tuple[str, ...], name: str) -> None:
    """Restart daemons one by one, on their saved state. Killed ones start again."""
    click.echo(control.request(name, "restart", hosts=hosts))


@testbed.command()
@name_option
def stop(name: str) -> None:
    """End the testbed and remove all that it made."""
    control.request(name, "stop")
