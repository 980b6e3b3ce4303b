"""The daemon's settings: flags over DMFPEER_* variables over the TOML file over the defaults.

`dmfpeer --help` reads the list of them, so what is slow to import is imported where it is used.
"""

import os
import re
import socket
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from dmfpeer.client import API_PORT, DEFAULT_API
from dmfpeer.daemon.address import Address, is_ip, parse_address, parse_host
from dmfpeer.daemon.textfile import read_text
from dmfpeer.errors import InputError
from dmfpeer.pairs import parse_pairs
from dmfpeer.spelling import closest, suggestion

if TYPE_CHECKING:
    from dmfpeer.core.config import PeerConfig

PEER_PORT = 7470
DNS_DOMAIN = "dmfpeer.internal"
# It leaves room for any host's name before it.
MAX_DOMAIN_CHARS = 100
ENV_PREFIX = "DMFPEER_"
LOG_LEVELS = ("debug", "info", "warning", "error")
# Three series a peer: past this, one scrape would hold the event loop for tens of milliseconds.
MAX_METRICS_PEERS = 1024
MIN_RELOAD_EVERY_S, MAX_RELOAD_EVERY_S = 0.1, 3600
_NODE_LABEL = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
# tomllib's time and memory grow with the square of the parts in a dotted key.
_ENDLESS_KEY = re.compile(r"^(?:[^.,=#\n]*\.){1000}", re.M)

_Pairs = list[str] | dict[str, Any]
_ITEMS: dict[type, Any] = {list: list[str], dict: _Pairs}


class Option(NamedTuple):
    """How a setting is written. `parse` gets a value of the default's type, and may raise ValueError."""

    metavar: str
    help: str
    parse: Callable[[Any], Any]
    default: Any = ""

    @property
    def repeatable(self) -> bool:
        return isinstance(self.default, list | dict)


class Service(NamedTuple):
    port: int
    path: str  # to GET; empty where a TCP connection is the check


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def _split(key: str, text: str) -> list[str]:
    """The items of a variable. Only a tag's value may hold a space."""
    items = text.split(",") if key.endswith("tag") else text.replace(",", " ").split()
    return [item.strip() for item in items if item.strip()]


def _path(text: str) -> Path:
    if "\0" in text:
        raise ValueError("a path cannot hold a NUL character")
    return Path(os.path.expanduser(text))


def _local(default_port: int) -> Callable[[str], Address]:
    return lambda text: parse_address(text, default_port)


def _optional(text: str) -> Address | None:
    return parse_address(text, None) if text else None


def _remote(text: str, default_port: int) -> Address:
    address = parse_address(text, default_port)
    if address.wildcard or (default_port and not address.port):
        raise ValueError(f"nobody can connect to {text!r}; name one host and its port")
    return address


def _advertise(text: str) -> Address | None:
    """Port 0 stands for the port of `listen`."""
    return _remote(text, 0) if text else None


def _join(items: list[str]) -> tuple[Address, ...]:
    return tuple(dict.fromkeys(_remote(text, PEER_PORT) for item in items for text in _split("join", item)))


def _hosts(names: list[str]) -> tuple[str, ...]:
    return tuple(parse_host(name).lower() for name in names)


def _pairs(items: _Pairs, form: str = "KEY=VALUE") -> dict[str, str]:
    if isinstance(items, list):
        return parse_pairs(items, form)
    for key, value in items.items():
        if not (type(value) is str or (type(value) is int and value.bit_length() <= 64)):
            raise ValueError(f"the value of {key!r} is not text; put it in quotes")
    return {key: str(value) for key, value in items.items()}


def _targets(items: _Pairs) -> dict[str, str]:
    return {name: parse_host(host) for name, host in _pairs(items, "NAME=HOST").items()}


def _services(items: _Pairs) -> dict[str, Service]:
    services: dict[str, Service] = {}
    for name, text in _pairs(items, "NAME=PORT[/PATH]").items():
        match = re.fullmatch(r"([0-9]{1,5})(/[!-~]{0,1000})?", text)
        if not match or not 0 < int(match[1]) <= 65535:
            raise ValueError(
                f"{text[:80]!r} is not PORT or PORT/PATH, with a port of this host from 1 to 65535 "
                "and a path as a URL has it"
            )
        service = Service(int(match[1]), match[2] or "")
        if services.setdefault(name.lower(), service) != service:
            raise ValueError(f"{name[:80]!r} is given twice, with different values")
    return services


def _domain(text: str) -> str:
    if is_ip(name := parse_host(text).lower().removesuffix(".")) or len(name) > MAX_DOMAIN_CHARS:
        raise ValueError(f"{text!r} is not a DNS name of up to {MAX_DOMAIN_CHARS} characters")
    return name


def _target_tags(items: _Pairs) -> dict[str, str]:
    return _pairs(items, "NAME:KEY=VALUE")


def _node_labels(items: _Pairs) -> dict[str, str]:
    labels = _pairs(items, "KEY=LABEL")
    for label in labels.values():
        if not _NODE_LABEL.fullmatch(label):
            raise ValueError(f"{label[:80]!r} is not the key of a label, such as topology.kubernetes.io/zone")
    return labels


def _reload_every(seconds: float) -> float:
    if seconds and not MIN_RELOAD_EVERY_S <= seconds <= MAX_RELOAD_EVERY_S:
        raise ValueError(f"it must be from {MIN_RELOAD_EVERY_S} to {MAX_RELOAD_EVERY_S}, or 0 for never")
    return seconds


def _metrics_peers(count: int) -> int:
    if not 0 <= count <= MAX_METRICS_PEERS:
        raise ValueError(f"it must be from 0 to {MAX_METRICS_PEERS}")
    return count


def _log_level(text: str) -> str:
    if text.lower() not in LOG_LEVELS:
        raise ValueError(f"{text!r} is not one of {', '.join(LOG_LEVELS)}")
    return text.lower()


@dataclass(frozen=True)
class Settings:
    """The one list of settings. A field's name, in the singular and with no unit, is the setting's key."""

    key_file: Annotated[Path, Option("PATH", "Cluster keys, one a line: the first seals, all open.", _path)]
    join: Annotated[tuple[Address, ...], Option("HOST[:PORT]", "A member to join through.", _join, [])]
    name: Annotated[str, Option("NAME", "Unique in the cluster.  [default: the host name]", str)]
    listen: Annotated[
        Address, Option("HOST:PORT", "Peer traffic, TCP and UDP.", _local(PEER_PORT), f":{PEER_PORT}")
    ]
    advertise: Annotated[
        Address | None, Option("HOST[:PORT]", "Where others reach this peer.  [default: learned]", _advertise)
    ]
    api: Annotated[Address, Option("HOST:PORT", "REST, metrics and web page.", _local(API_PORT), DEFAULT_API)]
    api_hosts: Annotated[tuple[str, ...], Option("NAME", "A DNS name of the API.", _hosts, [])]
    metrics: Annotated[
        Address | None, Option("HOST:PORT", "A port for metrics and health checks.", _optional)
    ]
    metrics_peers: Annotated[int, Option("N", "Most peers with series of their own.", _metrics_peers, 64)]
    state_dir: Annotated[Path, Option("PATH", "Folder of the state file, for warm restarts.", _path)]
    tags: Annotated[dict[str, str], Option("KEY=VALUE", "A label to filter by.", _pairs, {})]
    node_labels: Annotated[
        dict[str, str], Option("KEY=LABEL", "A tag from a label of the Kubernetes node.", _node_labels, {})
    ]
    targets: Annotated[dict[str, str], Option("NAME=HOST", "A host with no daemon.", _targets, {})]
    target_tags: Annotated[dict[str, str], Option("NAME:KEY=VALUE", "A label of a target.", _target_tags, {})]
    services: Annotated[
        dict[str, Service], Option("NAME=PORT[/PATH]", "A service of this host, to check.", _services, {})
    ]
    dns: Annotated[Address | None, Option("HOST:PORT", "Answer DNS queries, on UDP and TCP.", _optional)]
    dns_domain: Annotated[str, Option("NAME", "The domain of those queries.", _domain, DNS_DOMAIN)]
    interval_s: Annotated[float, Option("SECONDS", "One tick, in which a peer sends one probe.", float, 1.0)]
    neighbors: Annotated[int, Option("N", "Most peers probed at a time.", int, 128)]
    reload_every_s: Annotated[
        float, Option("SECONDS", "Look for changed files this often, with no SIGHUP.", _reload_every, 0.0)
    ]
    log_level: Annotated[str, Option("LEVEL", "debug, info, warning or error.", _log_level, "info")]

    def peer_config(self, host: str, port: int, metrics: str = "") -> "PeerConfig":
        from dmfpeer.core.config import PeerConfig

        return PeerConfig(
            self.name, host, port, tags=self.tags, interval_s=self.interval_s, neighbors=self.neighbors,
            targets=tuple(self.targets), target_tags=self._tags_by_target(), metrics=metrics,
            services={name: service.port for name, service in self.services.items()},
        )  # fmt: skip

    def _tags_by_target(self) -> dict[str, dict[str, str]]:
        """A name or a key may itself hold a colon, so the longest name that fits is the one meant."""
        found: dict[str, dict[str, str]] = {}
        for text, value in self.target_tags.items():
            names = [name for name in self.targets if text[: len(name) + 1].lower() == f"{name}:".lower()]
            if not names:
                raise InputError(f"the target tag {text[:80]!r} does not begin with a target's name and ':'")
            name = max(names, key=len)
            found.setdefault(name, {})[text[len(name) + 1 :]] = value
        return found


_BY_FIELD: dict[str, Option] = {name: kind.__metadata__[0] for name, kind in Settings.__annotations__.items()}
KEYS = {name: name.removesuffix("s" if option.repeatable else "_s") for name, option in _BY_FIELD.items()}
OPTIONS = {KEYS[name]: option for name, option in _BY_FIELD.items()}


def load_settings(flags: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> Settings:
    """Merge and check. `flags` holds what the command line gave, by key, and maybe `config`."""
    given = {key: (option.default, "the default " + key) for key, option in OPTIONS.items()}
    given["name"] = (socket.gethostname(), "the host name")
    if config := flags.get("config") or environ.get(ENV_PREFIX + "CONFIG"):
        given |= _read_file(Path(config))
    for key, option in OPTIONS.items():
        variable = ENV_PREFIX + key.upper()
        if text := environ.get(variable, "").strip():
            given[key] = (_split(key, text) if option.repeatable else text, variable)
        if flags.get(key) not in (None, ()):
            given[key] = (flags[key], flag_of(key))
    if given["state_dir"][0] == "":
        given["state_dir"] = (_default_state_dir(environ), "the default state_dir")
    if given["key_file"][0] == "":
        raise InputError(
            "no cluster key: make one with '(umask 077; dmfpeer keygen > cluster.key)', "
            "copy it to every host and pass --key-file cluster.key"
        )
    settings = Settings(**{name: _parse(OPTIONS[key], *given[key]) for name, key in KEYS.items()})
    # The core owns the rules for names, tags and rates.
    host = settings.advertise.host if settings.advertise else ""
    settings.peer_config(host if is_ip(host) else "", PEER_PORT)
    return settings


def misspelled_variables(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Variables that are nearly a setting's, with the right name.

    These are no error, because others share the prefix: Kubernetes sets DMFPEER_PORT for a service so named.
    """
    known = [*OPTIONS, "config"]
    found = {}
    for variable in environ:
        key = variable.removeprefix(ENV_PREFIX).lower()
        if variable.startswith(ENV_PREFIX) and key not in known and (close := closest(key, known, 0.8)):
            found[variable] = ENV_PREFIX + close.upper()
    return found


def _parse(option: Option, value: Any, origin: str) -> Any:
    import msgspec

    kind = type(option.default)
    if option.repeatable and isinstance(value, str):
        value = [value]
    try:
        return option.parse(msgspec.convert(value, _ITEMS.get(kind, kind), strict=False))
    except (ValueError, msgspec.ValidationError) as error:
        words = re.sub(r"(\S{80})\S+", r"\1...", str(error))
        raise InputError(f"{origin}: {textwrap.shorten(words, 300)}") from None


def _read_file(path: Path) -> dict[str, tuple[Any, str]]:
    import tomllib

    text = read_text(path, "configuration file")
    try:
        if _ENDLESS_KEY.search(text):
            raise RecursionError
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error!s:.300}") from None
    except RecursionError:
        raise InputError(f"{path} nests lists or tables too deeply") from None
    except ValueError:
        raise InputError(f"{path} holds a number with too many digits") from None
    given: dict[str, tuple[Any, str]] = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        key = KEYS.get(key, key)  # so "tags" is as good as "tag"
        if key not in OPTIONS:
            hint = suggestion(written, OPTIONS, f"the keys are {', '.join(OPTIONS)}")
            raise InputError(f"{path}: unknown key {written[:80]!r}; {hint}")
        if key in given:
            raise InputError(f"{path}: {written!r} sets {key!r} a second time; keep one of them")
        origin = f"{written} in {path}"
        if OPTIONS[key].parse is _path and value != "":
            value = str(path.parent / _parse(OPTIONS[key], value, origin))
        given[key] = (value, origin)
    return given


def _default_state_dir(environ: Mapping[str, str]) -> str:
    if from_systemd := environ.get("STATE_DIRECTORY"):
        return from_systemd.split(":")[0]
    if state_home := environ.get("XDG_STATE_HOME"):
        return os.path.join(state_home, "dmfpeer")
    return "/var/lib/dmfpeer" if os.geteuid() == 0 else "~/.local/state/dmfpeer"
