"""How the commands that ask a daemon print its answers."""

import json
from collections.abc import Iterable, Mapping, Sequence

import click

from dmfpeer.terminal import printable, table

# Of a list of hosts. The JSON has them all.
LISTED_HOSTS = 4
_NUMERIC_COLUMNS = ("RTT", "SAVES", "AGE", "SIZE", "LOSS", "JITTER", "PORT", "CLIENTS", "COMMIT")


def ms_text(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.{1 if value >= 10 else 2 if value >= 1 else 3}f} ms"


def some_text(names: Sequence[str]) -> str:
    return ", ".join(names[:LISTED_HOSTS]) + (", ..." if len(names) > LISTED_HOSTS else "")


def sought_text(noun: str, tags: Mapping[str, str], service: str | None) -> str:
    """What a query looked for, to say that there is none."""
    return (f"healthy instance of {service}" if service else noun) + (" with these tags" if tags else "")


def tags_text(tags: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in tags.items())


def print_json(answer: object) -> None:
    click.echo(json.dumps(answer, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], if_empty: str = "") -> None:
    body = list(rows)
    if body:
        numeric = {n for n, title in enumerate(header) if title.endswith(_NUMERIC_COLUMNS)}
        click.echo(table([header, *body], numeric))
    else:
        click.echo(printable(if_empty), err=True)
