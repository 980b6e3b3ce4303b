"""A typed client of the daemon's REST API. It imports only the standard library, and starts quickly.

>>> with Client() as client:
...     client.distance("fra-1", "syd-2")["rtt_ms"]
"""

import http.client
import json
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NotRequired, Self, TypedDict, cast, overload
from urllib.parse import urlencode, urlsplit

from dmfpeer.errors import DmfpeerError, InputError

API_PORT = 7471
DEFAULT_API = f"127.0.0.1:{API_PORT}"

Source = Literal["measured", "predicted", "self", "unreachable", "unknown"]
Objective = Literal["mean", "max", "quorum"]
IncidentState = Literal["open", "closed"]
Tags = Mapping[str, str]


class Estimate(TypedDict):
    rtt_ms: float | None
    source: Source
    predicted_ms: float | None
    low_ms: float | None
    high_ms: float | None
    age_s: float | None
    loss: float | None  # the share of round trips, 0 to 1
    jitter_ms: float | None


_Ends = TypedDict("_Ends", {"from": str, "to": str})


class Distance(_Ends, Estimate):
    pass


class Host(TypedDict):
    name: str
    address: str | None
    tags: dict[str, str]


class NearPeer(Host, Estimate):
    port: NotRequired[int]  # of the service that was asked for


class Service(TypedDict):
    port: int
    healthy: bool


class Member(Host, Estimate):
    state: Literal["alive", "suspect", "dead", "left", "target"]
    vectors_age_s: float | None
    services: dict[str, Service]
    probers: NotRequired[int]


Nearest = TypedDict("Nearest", {"from": str, "peers": list[NearPeer]})


class Matrix(TypedDict):
    names: list[str]
    rtt_ms: list[list[float | None]]
    sources: list[str]  # a string a row, a letter a cell: m, p, s, u (unreachable) or ? (unknown)
    predicted_ms: NotRequired[list[list[float | None]]]
    by: NotRequired[str]
    sizes: NotRequired[list[int]]  # the hosts in each group


class Site(TypedDict):
    name: str
    parent: str | None
    tags: dict[str, str]
    hosts: list[str]


class Misplaced(TypedDict):
    name: str
    tag: str
    expected: str
    site: str


class Sites(TypedDict):
    sites: list[Site]
    misplaced: list[Misplaced]


class Candidate(Host):
    cost_ms: float


class Placement(TypedDict):
    objective: Objective
    clients: list[str]
    candidates: list[Candidate]


class Chosen(Host):
    cost_ms: float | None
    serves: NotRequired[list[str]]  # a cache's clients
    commit_ms: NotRequired[float | None]  # if this voter leads


class Loss(TypedDict):
    lost: str
    leader: str | None  # None if the quorum ends
    commit_ms: float | None


class PlacedSet(TypedDict):
    objective: Objective
    clients: list[str]
    count: int
    spread: str | None
    cost_ms: float | None
    candidates: list[Chosen]
    unserved: list[str]
    # With the objective "quorum":
    leader: NotRequired[str | None]
    commit_ms: NotRequired[float | None]
    losses: NotRequired[list[Loss]]
    ends_quorum: NotRequired[list[str]]


class Relay(Host):
    rtt_ms: float
    low_ms: float
    high_ms: float


class Detours(_Ends):
    direct_ms: float | None
    direct_source: Source
    relays: list[Relay]


class Incident(TypedDict):
    """Times are Unix seconds. The affected pairs are `hosts` times `others`."""

    id: str
    kind: Literal["slow", "loss", "cut", "down"]
    state: IncidentState
    started: int
    noticed: int
    ended: int | None
    outcome: Literal["repaired", "normal"] | None
    where: str
    hosts: list[str]
    others: list[str] | None  # None for everyone
    before_ms: float | None
    after_ms: float | None
    loss: float | None
    summary: str


class ApiError(DmfpeerError):
    """The daemon refused a query. `code` is its error code, such as "unknown_host"."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.exit_status = 2 if status in (400, 404, 413) else 1


class Client:
    """Keeps one connection open, so use one client a thread. A host of None is the daemon that is asked.

    "KEY=VALUE", or the name of a site, may stand in place of a host.
    """

    def __init__(self, api: str = DEFAULT_API, timeout_s: float = 10.0) -> None:
        """`api` is HOST, HOST:PORT or a URL."""
        self.api = api
        try:
            url = urlsplit(api if "://" in api else f"http://{api}")
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[url.scheme]
            port = url.port or ({"http": 80, "https": 443}[url.scheme] if "://" in api else API_PORT)
            self._connection = kind(url.hostname or "127.0.0.1", port, timeout=timeout_s)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise InputError(
                f"{api!r} is not an API address; write HOST:PORT, such as {DEFAULT_API}"
            ) from None
        self._prefix = url.path.rstrip("/")
        weakref.finalize(self, self._connection.close)  # `Client().status()` leaves no socket open

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def distance(self, origin: str | None, to: str) -> Distance:
        return cast(Distance, self._ask("/v1/distance", {"from": origin, "to": to}))

    def distances(self, pairs: Iterable[tuple[str, str]]) -> list[Distance]:
        body = json.dumps({"pairs": list(pairs)}).encode()
        return cast(list[Distance], self._ask("/v1/distances", {}, body)["distances"])

    def nearest(
        self,
        origin: str | None = None,
        limit: int | None = None,
        tags: Tags | None = None,
        service: str | None = None,
    ) -> Nearest:
        query = {"from": origin, "limit": limit, "tag": _filter(tags), "service": service}
        return cast(Nearest, self._ask("/v1/nearest", query))

    def matrix(
        self,
        tags: Tags | None = None,
        predicted: bool = False,
        by: str | None = None,
        site: str | None = None,
    ) -> Matrix:
        """`by` is a tag's key, or "site". `site` keeps to the hosts of one site."""
        query = {"tag": _filter(tags), "predicted": "true" if predicted else None, "by": by, "site": site}
        return cast(Matrix, self._ask("/v1/matrix", query))

    def sites(self) -> Sites:
        return cast(Sites, self._ask("/v1/sites", {}))

    @overload
    def place(
        self,
        clients: Iterable[str] = (),
        objective: Objective = "mean",
        limit: int | None = None,
        tags: Tags | None = None,
        *,
        service: str | None = None,
        among: Iterable[str] | None = None,
    ) -> Placement: ...

    @overload
    def place(
        self,
        clients: Iterable[str] = (),
        objective: Objective = "mean",
        *,
        tags: Tags | None = None,
        service: str | None = None,
        among: Iterable[str] | None = None,
        count: int,
        spread: str | None = None,
    ) -> PlacedSet: ...

    def place(
        self,
        clients: Iterable[str] = (),
        objective: Objective = "mean",
        limit: int | None = None,
        tags: Tags | None = None,
        *,
        service: str | None = None,
        among: Iterable[str] | None = None,
        count: int | None = None,
        spread: str | None = None,
    ) -> Placement | PlacedSet:
        """A ranking of single hosts, or with `count` one set: of caches, or of voters for "quorum"."""
        query = {
            "clients": _names(clients),
            "objective": objective,
            "limit": limit,
            "tag": _filter(tags),
            "service": service,
            "among": None if among is None else _names(among) or "",  # refused, and not taken for everyone
            "count": count,
            "spread": spread,
        }
        return cast(Placement | PlacedSet, self._ask("/v1/place", query))

    def detour(
        self, origin: str | None, to: str, limit: int | None = None, tags: Tags | None = None
    ) -> Detours:
        return cast(
            Detours, self._ask("/v1/detour", {"from": origin, "to": to, "limit": limit, "tag": _filter(tags)})
        )

    def peers(self, tags: Tags | None = None, service: str | None = None) -> list[Member]:
        return cast(list[Member], self._ask("/v1/peers", {"tag": _filter(tags), "service": service})["peers"])

    def incidents(
        self, since: str | float | None = None, state: IncidentState | None = None
    ) -> list[Incident]:
        """Newest first: the open ones, and those that ended after `since`.

        That is a duration such as "12h", or Unix seconds. The default is a day.
        """
        return cast(list[Incident], self._ask("/v1/incidents", {"since": since, "state": state})["incidents"])

    def status(self) -> dict[str, Any]:
        return self._ask("/v1/status", {})

    def _ask(self, path: str, query: Mapping[str, Any], body: bytes | None = None) -> dict[str, Any]:
        given = {key: value for key, value in query.items() if value is not None}
        encoded = urlencode(given, doseq=True, errors="surrogateescape")
        target = f"{self._prefix}{path}?{encoded}".rstrip("?")
        try:
            status, text = self._send(target, body)
            answer = json.loads(text)
        except OSError as error:
            raise DmfpeerError(
                f"no answer from a daemon at {self.api} ({error.strerror or error}); "
                "start one with 'dmfpeer run', or name another with --api"
            ) from None
        except (ValueError, http.client.HTTPException):
            status, answer = 0, None
        if isinstance(answer, dict) and status == 200:
            return answer
        if isinstance(answer, dict) and {"error", "message"} <= answer.keys():
            raise ApiError(status, str(answer["error"]), str(answer["message"]))
        raise DmfpeerError(f"what answers at {self.api} is not dmfpeer's API; check --api")

    def _send(self, target: str, body: bytes | None) -> tuple[int, bytes]:
        reused = self._connection.sock is not None
        try:
            headers = {"Content-Type": "application/json"} if body else {}
            self._connection.request("POST" if body else "GET", target, body, headers)
            response = self._connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            if reused and isinstance(error, ConnectionError):  # the daemon closes idle connections
                return self._send(target, body)
            raise


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _filter(tags: Tags | None) -> list[str]:
    return [f"{key}={value}" for key, value in (tags or {}).items()]
