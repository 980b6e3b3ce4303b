"""An HTTP server that slow, silent or numerous clients cannot tie up."""

import asyncio
import logging
import socket
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from dmfpeer.daemon.sockets import BACKLOG

log = logging.getLogger(__name__)

# For each listener. Three of them stay under the usual limit of 1,024 descriptors.
MAX_CONNECTIONS = 256
# Room to name 1,000 clients in a placement query.
MAX_URL_BYTES = 64 << 10
BODY_DEADLINE_S = 5.0
JSON_HEADERS = {"Content-Type": "application/json", "Server": "dmfpeer"}

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Refusal(Exception):
    """Ends a request with `{"error": code, "message": message}`."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = JSON_HEADERS | (headers or {})

    @property
    def body(self) -> bytes:
        # Messages quote the client, whose bytes need not be UTF-8.
        message = str(self).encode(errors="backslashreplace").decode()
        return msgspec.json.encode({"error": self.code, "message": message})

    def response(self, request: web.BaseRequest) -> web.Response:
        response = web.Response(status=self.status, body=self.body, headers=self.headers)
        if not request.content.is_eof():
            response.force_close()
        return response


async def read_body(
    request: web.BaseRequest, max_bytes: int, on_chunk: Callable[[int], None] | None = None
) -> bytes:
    """`on_chunk` hears the size of each part as it arrives, and may refuse."""
    too_large = Refusal(413, "too_large", f"the body is larger than the limit of {max_bytes} bytes")
    if (request.content_length or 0) > max_bytes:
        raise too_large
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_DEADLINE_S):
            while chunk := await request.content.readany():
                body += chunk
                if len(body) > max_bytes:
                    raise too_large
                if on_chunk:
                    on_chunk(len(chunk))
    except TimeoutError:
        raise Refusal(408, "slow", f"the body did not arrive within {BODY_DEADLINE_S:g} s") from None
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise Refusal(400, "malformed", "the body is cut short or wrongly encoded") from None
    return bytes(body)


@dataclass(slots=True)
class _Client:
    transport: asyncio.Transport
    host: str
    active_at: float
    served: bool = False


class _BadRequestFilter(logging.Filter):
    """aiohttp logs a traceback for each request that is not HTTP; a port scan is not worth one."""

    def filter(self, record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log.addFilter(_BadRequestFilter())


class Listener(web.Server):
    """Closes a connection `patience_s` after its last request began, however busy it keeps the socket.

    At MAX_CONNECTIONS a newcomer displaces the stalest connection of the host that holds the most. Turning
    the newcomer away instead would let a few hundred idle sockets lock everyone out.
    """

    def __init__(self, handler: Handler, patience_s: float, rejected: Counter[str]) -> None:
        super().__init__(
            self._handle,
            access_log=None,
            logger=log,
            auto_decompress=False,
            tcp_keepalive=False,
            lingering_time=1.0,
            read_bufsize=1 << 16,
            max_headers=64,
            max_line_size=MAX_URL_BYTES,
        )
        self._handler = handler
        self._patience_s = patience_s
        self._rejected = rejected
        self._clients: OrderedDict[web.RequestHandler, _Client] = OrderedDict()  # stalest first
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._server: asyncio.Server | None = None

    async def start(self, sock: socket.socket) -> None:
        self._server = await asyncio.get_running_loop().create_server(self, sock=sock, backlog=BACKLOG)

    def close(self) -> None:
        if self._server:
            self._server.close()
        if self._sweep_timer:
            self._sweep_timer.cancel()
        for client in list(self._clients.values()):
            client.transport.abort()

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._clients) >= MAX_CONNECTIONS:
            greediest = Counter(client.host for client in self._clients.values()).most_common(1)[0][0]
            stalest = next(key for key, client in self._clients.items() if client.host == greediest)
            self._drop(stalest, Refusal(503, "connections", f"over {MAX_CONNECTIONS} connections are open"))
        host = (transport.get_extra_info("peername") or ("",))[0]
        self._clients[handler] = _Client(transport, host, time.monotonic())
        if self._sweep_timer is None:
            self._sweep()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._clients.pop(handler, None)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if client := self._clients.get(request.protocol):
            client.active_at = time.monotonic()
            client.served = True
            self._clients.move_to_end(request.protocol)
        try:
            return await self._handler(request)
        except Refusal as refusal:
            return refusal.response(request)
        except Exception:
            if request.writer.output_size:
                raise  # aiohttp logs it and cuts the connection, so half an answer cannot pass for a whole
            log.exception("a request for %.80r failed", request.raw_path)
            return Refusal(500, "internal", "the daemon hit a bug; its log has the details").response(request)

    def _sweep(self) -> None:
        self._sweep_timer = None
        while self._clients:
            handler, client = next(iter(self._clients.items()))
            left_s = client.active_at + self._patience_s - time.monotonic()
            if left_s > 0:
                self._sweep_timer = asyncio.get_running_loop().call_later(left_s + 0.01, self._sweep)
                return
            self._drop(handler, Refusal(408, "slow", f"no whole request within {self._patience_s:g} s"))

    def _drop(self, handler: web.RequestHandler, why: Refusal) -> None:
        client = self._clients.pop(handler)
        if not client.served or why.code == "connections":
            self._rejected[why.code] += 1
        # After a first answer, a client would take these words for the answer to its next request.
        if not client.served and not client.transport.is_closing():
            head = (
                f"HTTP/1.1 {why.status} {HTTPStatus(why.status).phrase}\r\nConnection: close\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(why.body)}\r\n\r\n"
            )
            client.transport.write(head.encode() + why.body)
        if client.transport.get_write_buffer_size() > len(why.body) * 4:
            client.transport.abort()  # close() would wait for a client that is not reading
        else:
            client.transport.close()
