"""`dmfpeer incidents`: what is wrong with the network, once or as it changes."""

import json
import time
from collections.abc import Iterator

import click

from dmfpeer.cli.query_options import query_options
from dmfpeer.cli.query_output import print_json
from dmfpeer.client import Client, Incident, IncidentState
from dmfpeer.errors import DmfpeerError
from dmfpeer.incident_text import incident_line
from dmfpeer.recent import Recent
from dmfpeer.terminal import printable

POLL_S = 1.0
# A daemon may hear of an incident's end well after it, so each poll looks this far behind the last one.
LOOK_BACK_S = 3600
# More than a daemon keeps.
REMEMBERED = 10_000


@click.command()
@click.option(
    "--since",
    metavar="WHEN",
    help="Leave out those that ended before this: a duration such as 12h, or Unix seconds.  [default: 1d]",
)
@click.option("--state", type=click.Choice(["open", "closed"]), help="Only the incidents in this state.")
@click.option("--follow", "-f", is_flag=True, help="List oldest first, then each change as it comes.")
@query_options
def incidents(since: str | None, state: IncidentState | None, follow: bool, api: str, as_json: bool) -> None:
    """List what is wrong with the network, where, and since when.

    With --follow, --json prints one incident a line.
    """
    client = Client(api)
    if follow:
        for incident in _follow(client, since):
            if state in (None, incident["state"]):
                click.echo(json.dumps(incident) if as_json else incident_line(incident))
        return
    listed = client.incidents(since, state)
    if as_json:
        print_json({"incidents": listed})
    elif listed:
        click.echo("\n".join(map(incident_line, listed)))
    elif state == "open":
        click.echo("No incident is open.", err=True)
    else:
        period = "in that time" if since else "in the last day"
        click.echo(
            f"No incident {'has closed' if state else 'is open, and none has closed'} {period}.", err=True
        )


def _follow(client: Client, since: str | None) -> Iterator[Incident]:
    """The incidents so far, and then each that opens, gets another extent or closes. It never ends."""
    known: Recent[str, tuple[str, str]] = Recent(REMEMBERED)

    def is_news(incident: Incident) -> bool:
        before = known.get(incident["id"])
        known[incident["id"]] = incident["state"], incident["where"]
        return known[incident["id"]] != before

    recent, listed = client.incidents(f"{LOOK_BACK_S}s"), client.incidents(since)
    for incident in recent + listed:
        is_news(incident)
    yield from reversed(listed)
    for listed in _polls(client):
        yield from filter(is_news, reversed(listed))


def _polls(client: Client) -> Iterator[list[Incident]]:
    """The latest incidents, over and over. A daemon that stops answering is waited for."""
    answered_at, lost = time.time(), False
    while True:
        time.sleep(POLL_S)
        try:
            listed = client.incidents(f"{LOOK_BACK_S + abs(time.time() - answered_at):.0f}s")
        except DmfpeerError as error:
            if not lost:
                click.echo(printable(f"dmfpeer: {error}; still trying"), err=True)
            lost = True
            continue
        if lost:
            click.echo("dmfpeer: the daemon answers again", err=True)
        answered_at, lost = time.time(), False
        yield listed
