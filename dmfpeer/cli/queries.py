"""The commands that ask a running daemon."""

from collections.abc import Mapping
from typing import Any

import click

from dmfpeer.cli.query_options import complete_host, limit_option, query_options, service_option, tag_option
from dmfpeer.cli.query_output import ms_text, print_json, print_table, some_text, sought_text, tags_text
from dmfpeer.client import Client, Estimate, Member
from dmfpeer.terminal import printable, table

pair_argument = click.argument("hosts", metavar="[FROM] TO", nargs=-1, shell_complete=complete_host)


@click.command()
@pair_argument
@query_options
def rtt(hosts: tuple[str, ...], api: str, as_json: bool) -> None:
    """Show the RTT between two hosts, or groups such as region=eu.

    FROM defaults to the daemon that is asked. The exit status is 1 if the pair is unreachable or unknown.
    """
    answer = Client(api).distance(*_pair(hosts))
    if as_json:
        print_json(answer)
    else:
        print_table(("FROM", "TO", *_ESTIMATE_COLUMNS), [(answer["from"], answer["to"], *_estimate(answer))])
    if answer["rtt_ms"] is None:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("origin", metavar="[FROM]", required=False, shell_complete=complete_host)
@click.option("--from", "origin_option", hidden=True)
@limit_option
@tag_option
@service_option
@query_options
def nearest(
    origin: str | None,
    origin_option: str | None,
    limit: int | None,
    tags: dict[str, str],
    service: str | None,
    api: str,
    as_json: bool,
) -> None:
    """List live, reachable peers, nearest first.

    With --service, FROM itself comes first if it is a healthy instance.
    """
    answer = Client(api).nearest(origin or origin_option, limit, tags, service)
    if as_json:
        return print_json(answer)
    print_table(
        ("NAME", *_ESTIMATE_COLUMNS, "ADDRESS", *(["SERVICE PORT"] if service else []), "TAGS"),
        [
            (
                p["name"],
                *_estimate(p),
                p["address"] or "-",
                *([str(p["port"])] if service else []),
                tags_text(p["tags"]),
            )
            for p in answer["peers"]
        ],
        f"No {sought_text('live peer', tags, service)} has a known RTT from {answer['from']}.",
    )


@click.command()
@pair_argument
@limit_option
@tag_option
@query_options
def detour(hosts: tuple[str, ...], limit: int | None, tags: dict[str, str], api: str, as_json: bool) -> None:
    """List one-hop relays that beat the direct path."""
    answer = Client(api).detour(*_pair(hosts), limit, tags)
    if as_json:
        return print_json(answer)
    direct_ms, source = answer["direct_ms"], answer["direct_source"]
    direct = source if direct_ms is None else f"{ms_text(direct_ms)} ({source})"
    click.echo(printable(f"{answer['from']} to {answer['to']}, direct: {direct}"))
    print_table(
        ("RELAY", "RTT", "SAVES"),
        [
            (r["name"], ms_text(r["rtt_ms"]), ms_text(direct_ms and direct_ms - r["rtt_ms"]))
            for r in answer["relays"]
        ],
        "No relay is likely to be faster.",
    )


@click.command()
@click.option("--by", metavar="KEY", help="Group the hosts by this tag, or by measured site with 'site'.")
@click.option("--site", metavar="NAME", help="Only the hosts of this site.")
@tag_option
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
            *(
                _NO_RTT.get(source) or ms_text(ms).removesuffix(" ms")
                for ms, source in zip(*cells, strict=True)
            ),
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
        rows.append((indent + site["name"], str(len(hosts)), some_text(hosts)))
    print_table(
        ("SITE", "SIZE", "HOSTS"), rows, "No site is known: no hosts stand out as near each other yet."
    )
    for host in answer["misplaced"]:
        click.echo(
            printable(
                f"{host['name']} has the tag {host['tag']}, but is among hosts with {host['expected']}."
            )
        )


@click.command()
@tag_option
@service_option
@query_options
def peers(tags: dict[str, str], service: str | None, api: str, as_json: bool) -> None:
    """List every member and target, with its state."""
    members = Client(api).peers(tags, service)
    if as_json:
        return print_json({"peers": members})
    any_service = any(member.get("services") for member in members)
    print_table(
        ("NAME", "ADDRESS", "STATE", "RTT", "SOURCE", "LOSS", *(["SERVICES"] if any_service else []), "TAGS"),
        [
            (
                m["name"],
                m["address"] or "-",
                m["state"],
                ms_text(m["rtt_ms"]),
                m["source"],
                _loss(m.get("loss")),
                *([_services(m)] if any_service else []),
                tags_text(m["tags"]),
            )
            for m in members
        ],
        f"There is no {sought_text('host', tags, service)}." if service else "No host has these tags.",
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
        ("tags", tags_text(answer["tags"]) or "-"),
        ("version", answer["version"]),
        ("uptime", _duration(answer["uptime_s"])),
        ("ready", "yes" if answer["ready"] else "no"),
        ("members", _counts(answer["members"])),
        ("neighbors", f"{len(answer['neighbors'])} ({len(answer['measured'])} hosts measured)"),
        ("probes", f"{answer['probe_method']}{reason}"),
        ("clock", _CLOCKS.get(answer.get("probe_clock", ""), "-")),
        ("families", _counts(answer["families"])),
        *(("target", f"{name} at {host or 'no address'}") for name, host in answer["targets"].items()),
        *(("service", _own_service(name, each)) for name, each in answer.get("services", {}).items()),
        ("accuracy", _accuracy(accuracy)),
        ("keys", ", ".join(answer["key_fingerprints"])),
        *(("problem", problem) for problem in answer["problems"]),
    ]
    click.echo(table(rows))


_CLOCKS = {
    "kernel": "kernel timestamps",
    "user": "user space (this kernel gives no packet timestamps, so a busy host lengthens RTTs)",
}
_NO_RTT = {"s": "-", "u": "unreachable", "?": "?"}
_ESTIMATE_COLUMNS = ("RTT", "SOURCE", "90% INTERVAL", "AGE", "LOSS", "JITTER")


def _estimate(answer: Estimate) -> tuple[str, ...]:
    low, high = answer["low_ms"], answer["high_ms"]
    interval = (
        "-" if low is None or high is None else f"{ms_text(low).removesuffix(' ms')} to {ms_text(high)}"
    )
    quality = _loss(answer.get("loss")), ms_text(answer.get("jitter_ms"))
    return ms_text(answer["rtt_ms"]), answer["source"], interval, _duration(answer["age_s"]), *quality


def _services(member: Member) -> str:
    offers = member["services"].items()
    return ",".join(f"{name}:{s['port']}{'' if s['healthy'] else '(unhealthy)'}" for name, s in offers) or "-"


def _own_service(name: str, service: Mapping[str, Any]) -> str:
    health = "healthy" if service["healthy"] else "unhealthy"
    error = f" ({service['error']})" if service["error"] else ""
    return f"{name}={service['port']}{service['path'] or ''}: {health}{error}"


def _pair(hosts: tuple[str, ...]) -> tuple[str | None, str]:
    if len(hosts) not in (1, 2):
        raise click.UsageError("Name one host, or two.")
    return hosts[0] if len(hosts) == 2 else None, hosts[-1]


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
