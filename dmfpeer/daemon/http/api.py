"""The API port: who may ask, and which route answers."""

import socket
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from dmfpeer.core.query.tags import Unknown
from dmfpeer.daemon import metrics
from dmfpeer.daemon.address import is_ip, parse_address
from dmfpeer.daemon.http.encoding import Pieces, encode
from dmfpeer.daemon.http.pacing import Pacer
from dmfpeer.daemon.http.query import Query
from dmfpeer.daemon.http.refusal import JSON_HEADERS, Refusal, busy, read_body
from dmfpeer.daemon.http.routes import Routes
from dmfpeer.daemon.node import Node
from dmfpeer.recent import Recent

# MAX_PAIRS with names of 35 characters.
MAX_BATCH_BYTES = 4 << 20
# Bytes of batches that have arrived and are not yet being answered. A slow sender holds only what it sent.
MAX_WAITING_BYTES = 4 * MAX_BATCH_BYTES
SMALL_BATCH_BYTES = 64 << 10  # never turned away

# Nobody can register a name under these, so no site can have one.
_PRIVATE_SUFFIXES = (".localhost", ".internal", ".cluster.local")
_FOLDER = Path(__file__).parent
_PAGE_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}
_TEXT_HEADERS = {"Server": "dmfpeer", "X-Content-Type-Options": "nosniff"}
_CSV_HEADERS = _TEXT_HEADERS | {"Content-Type": "text/csv; charset=utf-8"}
_METRICS_HEADERS = _TEXT_HEADERS | {"Content-Type": metrics.CONTENT_TYPE}
_PAGE_HEADERS = _TEXT_HEADERS | {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Api:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._routes = routes = Routes(node.view)
        self._json_routes: dict[str, Callable[[str], bytes | Pieces]] = {
            "/v1/distance": routes.distance,
            "/v1/nearest": routes.nearest,
            "/v1/place": routes.place,
            "/v1/detour": routes.detour,
            "/v1/peers": routes.peers,
            "/v1/sites": routes.sites,
            "/v1/incidents": routes.incidents,
            "/v1/sd": routes.service_discovery,
            "/v1/status": self._status,
            "/healthz": lambda _: b'{"status":"ok"}',
            "/readyz": self._readiness,
        }
        self._files = _page_files()
        settings = node.settings
        names = (socket.gethostname(), settings.api.host, *settings.api_hosts)
        self._own_names = {name.lower().rstrip(".") for name in names}
        self._good_hosts: Recent[str, None] = Recent(64)
        self._pacer = Pacer()
        self._waiting_bytes = 0

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (host := request.headers.get("Host", "")) not in self._good_hosts:
            self._check_host(host)
        path, _, text = request.raw_path.partition("?")
        try:
            if route := self._json_routes.get(path):
                _require_get(request)
                if isinstance(answer := route(text), bytes):
                    return web.Response(body=answer, headers=JSON_HEADERS)
                return await self._send(request, answer, JSON_HEADERS)
            return await self._other_route(request, path, text)
        except Unknown as error:
            raise Refusal(404, error.code, str(error)) from None

    async def handle_monitoring(self, request: web.BaseRequest) -> web.StreamResponse:
        """The metrics port, which also lets a supervisor check on a daemon whose API it cannot reach."""
        if request.path not in ("/metrics", "/healthz", "/readyz"):
            raise Refusal(404, "not_found", "this port serves only /metrics, /healthz and /readyz")
        _require_get(request)
        if request.path == "/metrics":
            return await self._send(request, self._scrape(), _METRICS_HEADERS)
        return web.Response(body=self._json_routes[request.path](""), headers=JSON_HEADERS)

    async def _other_route(self, request: web.BaseRequest, path: str, text: str) -> web.StreamResponse:
        if path == "/metrics":
            return await self.handle_monitoring(request)
        if path == "/v1/distances":
            if request.method != "POST":
                raise Refusal(405, "method_not_allowed", "this route takes POST", {"Allow": "POST"})
            return await self._batch(request, text)
        if path == "/v1/matrix":
            _require_get(request)
            wants_csv = request.headers.get("Accept", "").startswith("text/csv")
            pieces, is_csv = self._routes.matrix(text, wants_csv)
            return await self._send(request, pieces, _CSV_HEADERS if is_csv else JSON_HEADERS)
        if file := self._files.get(path):
            _require_get(request)
            headers = _PAGE_HEADERS | {"Content-Type": _PAGE_TYPES[file.suffix]}
            return web.Response(body=file.read_bytes(), headers=headers)
        raise Refusal(404, "not_found", f"there is no route {path[:80]!r}; /openapi.json lists them")

    async def _batch(self, request: web.BaseRequest, text: str) -> web.StreamResponse:
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._waiting_bytes += size
            if self._waiting_bytes > MAX_WAITING_BYTES and held > SMALL_BATCH_BYTES:
                raise busy("large batches are waiting")

        try:
            pieces = self._routes.distances(text, await read_body(request, MAX_BATCH_BYTES, hold))
            first = await self._pacer.begin(pieces)
        finally:
            self._waiting_bytes -= held
        return await self._pacer.finish(request, JSON_HEADERS, pieces, *first)

    def _status(self, text: str) -> bytes:
        Query(text, ())
        return encode(self._node.status())

    def _readiness(self, _text: str) -> bytes:
        if why := self._node.why_not_ready():
            raise Refusal(503, "not_ready", why)
        return b'{"status":"ready"}'

    def _scrape(self) -> Pieces:
        yield self._node.metrics.render()

    def _check_host(self, header: str) -> None:
        """Refuse a public DNS name: a site can point its own at this port, and so read it from a browser."""
        try:
            name = parse_address(header, 80).host.lower().rstrip(".") if header else ""
        except ValueError:
            raise Refusal(400, "bad_host", "the Host header is not HOST:PORT") from None
        if not (
            "." not in name or is_ip(name) or name.endswith(_PRIVATE_SUFFIXES) or name in self._own_names
        ):
            self._node.counters.rejected["host"] += 1
            raise Refusal(
                403, "bad_host", f"the API does not answer as {name!r}; use its IP address, or add --api-host"
            )
        self._good_hosts[header] = None

    async def _send(
        self, request: web.BaseRequest, pieces: Pieces, headers: dict[str, str]
    ) -> web.StreamResponse:
        return await self._pacer.finish(request, headers, pieces, *await self._pacer.begin(pieces))


def _require_get(request: web.BaseRequest) -> None:
    if request.method not in ("GET", "HEAD"):
        raise Refusal(405, "method_not_allowed", "this route takes GET", {"Allow": "GET, HEAD"})


def _page_files() -> dict[str, Path]:
    """Every path that names a file. No part of a request ever becomes part of a file name."""
    page = _FOLDER.parent / "web"
    files = {f"/{file.relative_to(page)}": file for file in page.rglob("*") if file.suffix in _PAGE_TYPES}
    files |= {"/": page / "index.html", "/openapi.json": _FOLDER / "openapi.json"}
    return {path: file for path, file in files.items() if file.is_file()}
