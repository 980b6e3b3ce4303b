"""The daemon's settings: flags over DMFPEER_* variables over the TOML file over the defaults."""

import difflib
import os
import socket
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from dmfpeer.client import API_PORT, DEFAULT_API
from dmfpeer.core.config import PeerConfig
from dmfpeer.daemon.address import Address, is_ip, parse_address, parse_host
from dmfpeer.daemon.textfile import read_text
from dmfpeer.errors import InputError
from dmfpeer.pairs import parse_pairs

PEER_PORT = 7470
ENV_PREFIX = "DMFPEER_"
LOG_LEVELS = ("debug", "info", "warning", "error")
# Three series a peer: past this, one scrape would hold the event loop for tens of milliseconds.
MAX_METRICS_PEERS = 1024

_Pairs = list[str] | dict[str, str | int]
# Each setting's type as written, and its default.
_SETTINGS: dict[str, tuple[Any, Any]] = {
    "name": (str, None),
    "listen": (str, f":{PEER_PORT}"),
    "advertise": (str, ""),
    "api": (str, DEFAULT_API),
    "api_host": (list[str], []),
    "metrics": (str, ""),
    "metrics_peers": (int, 64),
    "join": (list[str], []),
    "key_file": (str, ""),
    "state_dir": (str, ""),
    "tag": (_Pairs, []),
    "interval": (float, 1.0),
    "neighbors": (int, 128),
    "target": (_Pairs, []),
    "log_level": (str, "info"),
}
_REPEATABLE = ("api_host", "join", "tag", "target")
_PATHS = ("key_file", "state_dir")
_PLURALS = {"tags": "tag", "targets": "target", "api_hosts": "api_host"}

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    name: str
    listen: Address
    advertise: Address | None  # port 0 stands for the port of `listen`
    api: Address
    api_hosts: tuple[str, ...]
    metrics: Address | None
    metrics_peers: int
    join: tuple[Address, ...]
    key_file: Path
    state_dir: Path
    tags: dict[str, str]
    interval_s: float
    neighbors: int
    targets: dict[str, str]
    log_level: str

    def peer_config(self, host: str, port: int, metrics: str = "") -> PeerConfig:
        return PeerConfig(
            name=self.name,
            host=host,
            port=port,
            tags=self.tags,
            interval_s=self.interval_s,
            neighbors=self.neighbors,
            targets=tuple(self.targets),
            metrics=metrics,
        )


def load_settings(flags: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> Settings:
    """Merge and check. `flags` holds what the command line gave, by setting name, and maybe `config`."""
    given = {key: (default, "the default " + key) for key, (_, default) in _SETTINGS.items()}
    given["name"] = (socket.gethostname(), "the host name")
    if config := flags.get("config") or environ.get(ENV_PREFIX + "CONFIG"):
        given |= _read_file(Path(config))
    for key in _SETTINGS:
        variable = ENV_PREFIX + key.upper()
        if text := environ.get(variable, "").strip():
            given[key] = (_split(key, text) if key in _REPEATABLE else text, variable)
        if flags.get(key) not in (None, ()):
            given[key] = (flags[key], "--" + key.replace("_", "-"))

    def get(key: str, parse: Callable[[Any], T]) -> T:
        value, origin = given[key]
        if key in _REPEATABLE and isinstance(value, str):
            value = [value]
        try:
            return parse(msgspec.convert(value, _SETTINGS[key][0], strict=False))
        except ValueError as error:
            raise InputError(f"{origin}: {error}") from None

    if not given["key_file"][0]:
        raise InputError(
            "no cluster key: make one with '(umask 077; dmfpeer keygen > cluster.key)', "
            "copy it to every host and pass --key-file cluster.key"
        )
    settings = Settings(
        name=get("name", str),
        listen=get("listen", lambda text: parse_address(text, PEER_PORT)),
        advertise=get("advertise", lambda text: _remote(text, 0) if text else None),
        api=get("api", lambda text: parse_address(text, API_PORT)),
        api_hosts=get("api_host", lambda names: tuple(parse_host(name).lower() for name in names)),
        metrics=get("metrics", lambda text: parse_address(text, None) if text else None),
        metrics_peers=get("metrics_peers", _metrics_peers),
        join=get("join", _join_addresses),
        key_file=get("key_file", _path),
        state_dir=get("state_dir", lambda text: _path(text) if text else _default_state_dir(environ)),
        tags=get("tag", lambda items: _pairs(items, "KEY=VALUE")),
        interval_s=get("interval", float),
        neighbors=get("neighbors", int),
        targets=get(
            "target", lambda items: {n: parse_host(h) for n, h in _pairs(items, "NAME=HOST").items()}
        ),
        log_level=get("log_level", _log_level),
    )
    # The core owns the rules for names, tags and rates.
    host = settings.advertise.host if settings.advertise else ""
    settings.peer_config(host if is_ip(host) else "", PEER_PORT)
    return settings


def misspelled_variables(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Variables that are nearly a setting's, with the right name.

    These are no error, because others share the prefix: Kubernetes sets DMFPEER_PORT for a service so named.
    """
    known = [*_SETTINGS, "config"]
    found = {}
    for variable in environ:
        key = variable.removeprefix(ENV_PREFIX).lower()
        if variable.startswith(ENV_PREFIX) and key not in known:
            for close in difflib.get_close_matches(key, known, 1, 0.8):
                found[variable] = ENV_PREFIX + close.upper()
    return found


def _read_file(path: Path) -> dict[str, tuple[Any, str]]:
    try:
        table = tomllib.loads(read_text(path, "configuration file"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    given: dict[str, tuple[Any, str]] = {}
    for written, value in table.items():
        key = _PLURALS.get(written.replace("-", "_"), written.replace("-", "_"))
        if key not in _SETTINGS:
            close = difflib.get_close_matches(key.lower(), _SETTINGS, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(_SETTINGS)}"
            raise InputError(f"{path}: unknown key {written!r}; {hint}")
        if key in given:
            raise InputError(f"{path}: {written!r} sets {key!r} a second time; keep one of them")
        if key in _PATHS and isinstance(value, str) and value:
            value = str(path.parent / os.path.expanduser(value))
        given[key] = (value, f"{written} in {path}")
    return given


def _split(key: str, text: str) -> list[str]:
    """The items of a variable. Only a tag's value may hold a space."""
    items = text.split(",") if key == "tag" else text.replace(",", " ").split()
    return [item.strip() for item in items if item.strip()]


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _remote(text: str, default_port: int) -> Address:
    address = parse_address(text, default_port)
    if address.wildcard or (default_port and not address.port):
        raise ValueError(f"nobody can connect to {text!r}; name one host and its port")
    return address


def _join_addresses(items: Iterable[str]) -> tuple[Address, ...]:
    return tuple(dict.fromkeys(_remote(text, PEER_PORT) for item in items for text in _split("join", item)))


def _pairs(items: _Pairs, form: str) -> dict[str, str]:
    if isinstance(items, dict):
        return {key: str(value) for key, value in items.items()}
    return parse_pairs(items, form)


def _metrics_peers(count: int) -> int:
    if not 0 <= count <= MAX_METRICS_PEERS:
        raise ValueError(f"{count} is not from 0 to {MAX_METRICS_PEERS}")
    return count


def _log_level(text: str) -> str:
    if text.lower() not in LOG_LEVELS:
        raise ValueError(f"{text!r} is not one of {', '.join(LOG_LEVELS)}")
    return text.lower()


def _default_state_dir(environ: Mapping[str, str]) -> Path:
    if from_systemd := environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    if state_home := environ.get("XDG_STATE_HOME"):
        return Path(state_home, "dmfpeer")
    return Path("/var/lib/dmfpeer") if os.geteuid() == 0 else _path("~/.local/state/dmfpeer")
