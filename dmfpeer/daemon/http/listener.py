"""An HTTP server that slow, silent or numerous clients cannot tie up.

aiohttp has no limit on connections, so they are accepted here, a few at a time, and handed to it.
"""

import asyncio
import contextlib
import logging
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from itertools import starmap

from aiohttp import web
from aiohttp.http import HttpProcessingError, StreamWriter

from dmfpeer.daemon.http.refusal import Refusal
from dmfpeer.daemon.sockets import connection_limit

log = logging.getLogger(__name__)
# aiohttp logs a traceback for each request that is not HTTP; a port scan is not worth one.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

# Room to name 1,000 clients in a placement query.
MAX_URL_BYTES = 64 << 10

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


async def drop_default_headers(_request: web.Request, response: web.StreamResponse) -> None:
    """For the peer port, where they would add a tenth to the bytes sent beyond the messages."""
    if response.status == 200:
        for name in ("Content-Type", "Date", "Server"):
            del response.headers[name]


@dataclass(slots=True)
class _Client:
    sock: socket.socket
    protocol: web.RequestHandler
    host: str
    idle_since: float
    request: web.BaseRequest | None = None  # the one being answered
    served: bool = False

    @property
    def mid_answer(self) -> bool:
        return self.request is not None and self.request.writer.output_size > 0


class Listener:
    """Closes a connection that brings no whole request within `patience_s` of its last answer.

    At the limit a newcomer displaces the stalest connection of the host that holds the most. Turning the
    newcomer away instead would let a few hundred idle sockets lock everyone out.
    """

    def __init__(self, handler: Handler, patience_s: float, rejected: Counter[str]) -> None:
        self.app = web.Application()
        self.app.router.add_post(r"/{path:[\s\S]*}", self._handle)
        self._handler = handler
        self._patience_s = patience_s
        self._rejected = rejected
        self._clients: dict[asyncio.Transport, _Client] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, sock: socket.socket) -> None:
        runner = web.AppRunner(self.app)
        await runner.setup()
        routed = runner.server
        assert routed
        # A POST needs the application, for `Expect` and its signals. A query would be a tenth slower there.
        server = web.Server(
            lambda request: (routed.request_handler if request.method == "POST" else self._handle)(request),
            request_factory=routed.request_factory,
            handler_cancellation=True,
            access_log=None,
            logger=log,
            auto_decompress=False,
            tcp_keepalive=False,
            lingering_time=1.0,
            read_bufsize=1 << 16,
            max_headers=64,
            max_line_size=MAX_URL_BYTES,
        )
        self._tasks = [asyncio.create_task(work) for work in (self._accept(sock, server), self._close_idle())]
        for task in self._tasks:  # a failure goes to the loop's exception handler
            task.add_done_callback(lambda done: done.cancelled() or done.result())

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for transport in self._clients:
            transport.abort()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if not (transport := request.transport) or not (client := self._clients.get(transport)):
            raise asyncio.CancelledError  # the connection has just closed: end as aiohttp would
        client.request = request
        try:
            return await self._handler(request)
        except Refusal as refusal:
            return refusal.response(request)
        except Exception:
            if client.mid_answer:
                raise  # aiohttp logs it and cuts the connection, so half an answer cannot pass for a whole
            log.exception("a request for %.80r failed", request.raw_path)
            return Refusal(500, "internal", "the daemon hit a bug; its log has the details").response(request)
        finally:
            client.request, client.served, client.idle_since = None, True, time.monotonic()

    async def _accept(self, listening: socket.socket, server: web.Server) -> None:
        loop = asyncio.get_running_loop()

        async def hand_over(sock: socket.socket, address: tuple[str, int]) -> None:
            transport, protocol = await loop.connect_accepted_socket(server, sock)
            self._clients[transport] = _Client(sock, protocol, address[0], time.monotonic())

        while True:
            try:
                arrivals, limit = [await loop.sock_accept(listening)], connection_limit()
                with contextlib.suppress(BlockingIOError):
                    while len(arrivals) < limit // 16:
                        arrivals.append(listening.accept())
                await asyncio.gather(*starmap(hand_over, arrivals))
            except OSError as error:
                log.warning("cannot accept a connection: %s", error)
                await asyncio.sleep(0.1)
                continue
            if len(self._clients) > limit:
                self._forget_closed()
            while len(self._clients) > limit and (victim := self._victim()):
                await self._drop(victim, Refusal(503, "connections", f"over {limit} connections are open"))

    def _victim(self) -> asyncio.Transport | None:
        """Never one in the middle of a long answer, and last of all one whose answer is still leaving."""
        clients = {transport: client for transport, client in self._clients.items() if not client.mid_answer}
        held = Counter(client.host for client in clients.values())
        return min(
            clients,
            key=lambda t: (-held[clients[t].host], t.get_write_buffer_size() > 0, clients[t].idle_since),
            default=None,
        )

    async def _close_idle(self) -> None:
        slow = Refusal(408, "slow", f"no whole request within {self._patience_s:g} s")
        while True:
            self._forget_closed()
            idle = {t: client.idle_since for t, client in self._clients.items() if client.request is None}
            stalest = min(idle, key=idle.__getitem__, default=None)
            left_s = self._patience_s - (time.monotonic() - idle[stalest] if stalest else 0)
            await (self._drop(stalest, slow) if stalest and left_s <= 0 else asyncio.sleep(left_s + 0.01))

    def _forget_closed(self) -> None:
        self._clients = {t: client for t, client in self._clients.items() if client.sock.fileno() >= 0}

    async def _drop(self, transport: asyncio.Transport, why: Refusal) -> None:
        client = self._clients.pop(transport)
        if not client.served or why.code == "connections":
            self._rejected[why.code] += 1
        # A client that awaits no answer would take these words for the answer to its next request.
        if (client.request or not client.served) and not transport.get_write_buffer_size():
            # A response cannot be prepared without a request, so this one goes straight to aiohttp's writer.
            response = web.Response(body=why.body, headers=why.headers | {"Connection": "close"})
            response.headers["Content-Length"] = str(response.content_length)
            writer, status = StreamWriter(client.protocol, asyncio.get_running_loop()), HTTPStatus(why.status)
            with contextlib.suppress(ConnectionError):
                await writer.write_headers(f"HTTP/1.1 {status} {status.phrase}", response.headers)
                await writer.write(why.body, drain=False)
        transport.close()
        await asyncio.sleep(0)
        transport.abort()  # close() alone would wait for a client that is not reading
