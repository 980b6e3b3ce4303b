"""The commands that ask a running daemon."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import click

from dmfpeer.client import DEFAULT_API, Client, Estimate, Objective
from dmfpeer.errors import DmfpeerError
from dmfpeer.pairs import parse_pairs
from dmfpeer.terminal import printable, table

F = TypeVar("F", bound=Callable[..., Any])

# A press of Tab must not hang on a daemon that is stuck.
COMPLETION_TIMEOUT_S = 1.0
# Of each site. The JSON has them all.
LISTED_HOSTS = 4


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


def _complete_host(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    api = context.params.get("api") or os.environ.get("DMFPEER_API") or DEFAULT_API
    try:
        members = Client(api, COMPLETION_TIMEOUT_S).peers()
    except DmfpeerError:
        return []
    tags = sorted({f"{key}={value}" for member in members for key, value in member["tags"].items()})
    names = [member["name"] for member in members] + tags
    return [name for name in names if name.casefold().startswith(start.casefold())]


_tag_option = click.option(
    "--tag", "tags", metavar="KEY=VALUE", multiple=True, callback=_parse_tags, help="Only hosts so tagged."
)
_limit_option = click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="Most hosts to list.")
_pair_argument = click.argument("hosts", metavar="[FROM] TO", nargs=-1, shell_complete=_complete_host)


@click.command()
@_pair_argument
@query_options
def rtt(hosts: tuple[str, ...], api: str, as_json: bool) -> None:
    """Show the RTT between two hosts, or groups such as region=eu.

    FROM defaults to the daemon that is asked. The exit status is 1 if the pair is unreachable or unknown.
    """
    answer = Client(api).distance(*_pair(hosts))
    if as_json:
        print_json(answer)
    else:
        _print_table(("FROM", "TO", *_ESTIMATE_COLUMNS), [(answer["from"], answer["to"], *_estimate(answer))])
    if answer["rtt_ms"] is None:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("origin", metavar="[FROM]", required=False, shell_complete=_complete_host)
@click.option("--from", "origin_option", hidden=True)
@_limit_option
@_tag_option
@query_options
def nearest(
    origin: str | None,
    origin_option: str | None,
    limit: int | None,
    tags: dict[str, str],
    api: str,
    as_json: bool,
) -> None:
    """List live, reachable peers, nearest first."""
    answer = Client(api).nearest(origin or origin_option, limit, tags)
    if as_json:
        return print_json(answer)
    _print_table(
        ("NAME", *_ESTIMATE_COLUMNS, "ADDRESS", "TAGS"),
        [(p["name"], *_estimate(p), p["address"] or "-", _tags(p["tags"])) for p in answer["peers"]],
        f"No live peer{' with these tags' if tags else ''} has a known RTT from {answer['from']}.",
    )


@click.command()
@click.argument("clients", metavar="CLIENT...", nargs=-1, shell_complete=_complete_host)
@click.option("--clients", "clients_option", multiple=True, hidden=True)
@click.option(
    "--objective",
    type=click.Choice(["mean", "max", "quorum"]),
    default="mean",
    show_default=True,
    help="Minimize the clients' mean RTT, the worst one, or the time to reach a majority.",
)
@_limit_option
@_tag_option
@query_options
def place(
    clients: tuple[str, ...],
    clients_option: tuple[str, ...],
    objective: Objective,
    limit: int | None,
    tags: dict[str, str],
    api: str,
    as_json: bool,
) -> None:
    """Rank hosts to serve a set of clients.

    A CLIENT is a host, or KEY=VALUE for every live member with that tag.
    """
    if not clients + clients_option:
        raise click.UsageError("Name at least one client.")
    answer = Client(api).place(clients + clients_option, objective, limit, tags)
    if as_json:
        return print_json(answer)
    _print_table(
        ("NAME", f"{objective.upper()} RTT", "ADDRESS", "TAGS"),
        [(c["name"], _ms(c["cost_ms"]), c["address"] or "-", _tags(c["tags"])) for c in answer["candidates"]],
        f"No live host{' with these tags' if tags else ''} is known to reach these clients.",
    )


@click.command()
@_pair_argument
@_limit_option
@_tag_option
@query_options
def detour(hosts: tuple[str, ...], limit: int | None, tags: dict[str, str], api: str, as_json: bool) -> None:
    """List one-hop relays that beat the direct path."""
    answer = Client(api).detour(*_pair(hosts), limit, tags)
    if as_json:
        return print_json(answer)
    direct_ms, source = answer["direct_ms"], answer["direct_source"]
    direct = source if direct_ms is None else f"{_ms(direct_ms)} ({source})"
    click.echo(printable(f"{answer['from']} to {answer['to']}, direct: {direct}"))
    _print_table(
        ("RELAY", "RTT", "SAVES"),
        [(r["name"], _ms(r["rtt_ms"]), _ms(direct_ms and direct_ms - r["rtt_ms"])) for r in answer["relays"]],
        "No relay is likely to be faster.",
    )


@click.command()
@click.option("--by", metavar="KEY", help="Group the hosts by this tag, or by measured site with 'site'.")
@click.option("--site", metavar="NAME", help="Only the hosts of this site.")
@_tag_option
@query_options
def matrix(by: str | None, site: str | None, tags: dict[str, str], api: str, as_json: bool) -> None:
    """Show the RTTs between all hosts, or between groups."""
    answer = Client(api).matrix(tags, by=by, site=site)
    if as_json:
        return print_json(answer)
    by_tag = by not in (None, "site")
    names = [name.partition("=")[2] if by_tag else name for name in answer["names"]]
    rows = [
        (
            name,
            *(_NO_RTT.get(source) or _ms(ms).removesuffix(" ms") for ms, source in zip(*cells, strict=True)),
        )
        for name, *cells in zip(names, answer["rtt_ms"], answer["sources"], strict=True)
    ]
    if rows:
        click.echo(table([("RTT (ms)", *names), *rows], range(1, len(names) + 1)))
    else:
        click.echo("No live host matches.", err=True)


@click.command()
@query_options
def sites(api: str, as_json: bool) -> None:
    """List the nested sites that measurement shows."""
    answer = Client(api).sites()
    if as_json:
        return print_json(answer)
    indents: dict[str | None, str] = {None: ""}
    rows = []
    for site in answer["sites"]:
        indent, hosts = indents[site["parent"]], site["hosts"]
        indents[site["name"]] = indent + "  "
        some = ", ".join(hosts[:LISTED_HOSTS]) + (", ..." if len(hosts) > LISTED_HOSTS else "")
        rows.append((indent + site["name"], str(len(hosts)), some))
    _print_table(
        ("SITE", "SIZE", "HOSTS"), rows, "No site is known: no hosts stand out as near each other yet."
    )
    for host in answer["misplaced"]:
        click.echo(
            printable(
                f"{host['name']} has the tag {host['tag']}, but is among hosts with {host['expected']}."
            )
        )


@click.command()
@_tag_option
@query_options
def peers(tags: dict[str, str], api: str, as_json: bool) -> None:
    """List every member and target, with its state."""
    members = Client(api).peers(tags)
    if as_json:
        return print_json({"peers": members})
    _print_table(
        ("NAME", "ADDRESS", "STATE", "RTT", "SOURCE", "LOSS", "TAGS"),
        [
            (
                m["name"],
                m["address"] or "-",
                m["state"],
                _ms(m["rtt_ms"]),
                m["source"],
                _loss(m.get("loss")),
                _tags(m["tags"]),
            )
            for m in members
        ],
        "No host has these tags.",
    )


@click.command()
@query_options
def status(api: str, as_json: bool) -> None:
    """Show a daemon's health, probing and accuracy."""
    answer = Client(api).status()
    if as_json:
        return print_json(answer)
    reason = f" ({answer['probe_reason']})" if answer["probe_reason"] else ""
    accuracy = answer["accuracy"]
    rows = [
        ("name", answer["name"]),
        ("address", answer["address"] or "not learned yet"),
        ("tags", _tags(answer["tags"]) or "-"),
        ("version", answer["version"]),
        ("uptime", _duration(answer["uptime_s"])),
        ("ready", "yes" if answer["ready"] else "no"),
        ("members", _counts(answer["members"])),
        ("neighbors", f"{len(answer['neighbors'])} ({len(answer['measured'])} hosts measured)"),
        ("probes", f"{answer['probe_method']}{reason}"),
        ("clock", _CLOCKS.get(answer.get("probe_clock", ""), "-")),
        ("families", _counts(answer["families"])),
        *(("target", f"{name} at {host or 'no address'}") for name, host in answer["targets"].items()),
        ("accuracy", _accuracy(accuracy)),
        ("keys", ", ".join(answer["key_fingerprints"])),
        *(("problem", problem) for problem in answer["problems"]),
    ]
    click.echo(table(rows))


_CLOCKS = {
    "kernel": "kernel timestamps",
    "user": "user space (this kernel gives no packet timestamps, so a busy host lengthens RTTs)",
}
_NUMERIC_COLUMNS = ("RTT", "SAVES", "AGE", "SIZE", "LOSS", "JITTER")
_NO_RTT = {"s": "-", "u": "unreachable", "?": "?"}
_ESTIMATE_COLUMNS = ("RTT", "SOURCE", "90% INTERVAL", "AGE", "LOSS", "JITTER")


def _estimate(answer: Estimate) -> tuple[str, ...]:
    low, high = answer["low_ms"], answer["high_ms"]
    interval = "-" if low is None or high is None else f"{_ms(low).removesuffix(' ms')} to {_ms(high)}"
    quality = _loss(answer.get("loss")), _ms(answer.get("jitter_ms"))
    return _ms(answer["rtt_ms"]), answer["source"], interval, _duration(answer["age_s"]), *quality


def _pair(hosts: tuple[str, ...]) -> tuple[str | None, str]:
    if len(hosts) not in (1, 2):
        raise click.UsageError("Name one host, or two.")
    return hosts[0] if len(hosts) == 2 else None, hosts[-1]


def _ms(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.{1 if value >= 10 else 2 if value >= 1 else 3}f} ms"


def _loss(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length_s in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds / length_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def _accuracy(accuracy: Mapping[str, Any]) -> str:
    if not accuracy["samples"]:
        return "no prediction has been checked yet"
    return (
        f"median error {accuracy['median_relative_error']:.1%}, p90 {accuracy['p90_relative_error']:.1%} "
        f"(last {accuracy['samples']} held-out measurements)"
    )


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.items() if count) or "-"


def _tags(tags: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in tags.items())


def print_json(answer: object) -> None:
    click.echo(json.dumps(answer, indent=2))


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]], if_empty: str = "") -> None:
    body = list(rows)
    if body:
        numeric = {n for n, title in enumerate(header) if title.endswith(_NUMERIC_COLUMNS)}
        click.echo(table([header, *body], numeric))
    else:
        click.echo(printable(if_empty), err=True)
