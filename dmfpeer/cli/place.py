"""`dmfpeer place`: the best single hosts, or the best set of caches or voters."""

import click

from dmfpeer.cli.query_options import complete_host, limit_option, query_options, service_option, tag_option
from dmfpeer.cli.query_output import ms_text, print_json, print_table, some_text, sought_text, tags_text
from dmfpeer.client import Client, Host, Objective, PlacedSet, Placement
from dmfpeer.terminal import printable


@click.command()
@click.argument("clients", metavar="[CLIENT]...", nargs=-1, shell_complete=complete_host)
@click.option("--clients", "clients_option", multiple=True, hidden=True)
@click.option(
    "--objective",
    type=click.Choice(["mean", "max", "quorum"]),
    default="mean",
    show_default=True,
    help="Minimize the clients' mean RTT, the worst one, or the time to reach a majority.",
)
@click.option("--count", type=click.IntRange(1), metavar="K", help="Choose one set of K hosts.")
@click.option("--spread", metavar="KEY", help="Give each host of the set another value of this tag.")
@click.option(
    "--among",
    metavar="A,B,C",
    multiple=True,
    shell_complete=complete_host,
    help="Choose only from these hosts, targets or groups.",
)
@limit_option
@tag_option
@service_option
@query_options
def place(
    clients: tuple[str, ...],
    clients_option: tuple[str, ...],
    objective: Objective,
    count: int | None,
    spread: str | None,
    among: tuple[str, ...],
    limit: int | None,
    tags: dict[str, str],
    service: str | None,
    api: str,
    as_json: bool,
) -> None:
    """Rank hosts to serve some clients, or choose a set.

    A CLIENT is a host, or KEY=VALUE for every live host with that tag.

    \b
    The best host for the web servers:
      dmfpeer place role=web
    Three caches, of which each web server uses its nearest:
      dmfpeer place role=web --count 3
    The five voters of an etcd cluster, and their leader:
      dmfpeer place --count 5 --objective quorum --spread zone
    The best leader of three given voters:
      dmfpeer place --among a,b,c --objective quorum
    """
    clients += clients_option
    if not (clients or count or among):
        raise click.UsageError("Name at least one client, or give --count or --among.")
    if count and limit:
        raise click.UsageError("--count asks for one set, and --limit for a ranking of single hosts.")
    if spread is not None and not count:
        raise click.UsageError("--spread needs --count, the number of hosts to spread.")
    sought = sought_text("live host", tags, service) + (" among these" if among else "")
    client, named = Client(api), among or None
    if not count:
        ranking = client.place(clients, objective, limit, tags, service=service, among=named)
        return print_json(ranking) if as_json else _print_ranking(ranking, sought)
    found = client.place(
        clients, objective, tags=tags, service=service, among=named, count=count, spread=spread
    )
    if as_json:
        return print_json(found)
    if not found["candidates"]:
        whom = "each other and the clients" if objective == "quorum" else "these clients"
        return click.echo(f"No {count} candidates are known to reach {whom}.", err=True)
    (_print_voters if objective == "quorum" else _print_caches)(found)
    if unserved := found["unserved"]:
        _say(f"Left out, with no known RTT to this set: {some_text(unserved)}.")


def _print_ranking(found: Placement, sought: str) -> None:
    print_table(
        ("NAME", f"{found['objective'].upper()} RTT", "ADDRESS", "TAGS"),
        [(host["name"], ms_text(host["cost_ms"]), *_whereabouts(host)) for host in found["candidates"]],
        f"No {sought} is known to reach these clients.",
    )


def _print_caches(found: PlacedSet) -> None:
    print_table(
        ("NAME", "CLIENTS", f"{found['objective'].upper()} RTT", "ADDRESS", "TAGS"),
        [
            (host["name"], str(len(host["serves"])), ms_text(host["cost_ms"]), *_whereabouts(host))
            for host in found["candidates"]
        ],
    )
    whom = "client" if found["clients"] else "member"
    _say(f"With each {whom} using its nearest, the {found['objective']} RTT is {ms_text(found['cost_ms'])}.")


def _print_voters(found: PlacedSet) -> None:
    print_table(
        ("NAME", "ROLE", "ADDRESS", "TAGS"),
        [
            (host["name"], "leader" if host["name"] == found["leader"] else "voter", *_whereabouts(host))
            for host in found["candidates"]
        ],
    )
    whole = f", or {ms_text(found['cost_ms'])} with the clients' mean RTT to it" if found["clients"] else ""
    _say(f"The leader commits in {ms_text(found['commit_ms'])}{whole}.")
    click.echo()
    print_table(
        ("AFTER LOSING", "LEADER", "COMMIT"),
        [
            (loss["lost"], loss["leader"] or "no quorum", ms_text(loss["commit_ms"]))
            for loss in found["losses"]
        ],
    )
    if fatal := found["ends_quorum"]:
        cure = "To survive that, add --spread with a tag such as zone or region."
        if found["count"] < 3:
            cure = "It takes three voters to survive a loss."
        elif found["spread"]:
            cure = "To survive that too, spread by a tag for larger areas."
        _say(f"The quorum ends with the loss of {' or '.join(fatal)}. {cure}")


def _whereabouts(host: Host) -> tuple[str, str]:
    return host["address"] or "-", tags_text(host["tags"])


def _say(line: str) -> None:
    click.echo("\n" + printable(line))
