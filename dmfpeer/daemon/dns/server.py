"""The DNS port, UDP and TCP. However many queries come, the rest of the daemon gets its turns."""

import asyncio
import contextlib
import logging
import socket
import time
from functools import lru_cache

from dmfpeer.daemon.address import unmapped
from dmfpeer.daemon.dns.replies import MAX_QUERY_BYTES, Replies
from dmfpeer.daemon.sockets import (
    PKTINFO_BYTES,
    Ancillary,
    connection_limit,
    dialed_host,
    note_destinations,
    reply_source,
)

log = logging.getLogger(__name__)

TURN_S = 0.001
# Rankings are renewed this long after a query, since others tend to come with it, as AAAA does with A.
LULL_S = 0.01
PATIENCE_S = 10.0


@lru_cache(maxsize=64)
def _destination(*ancillary: tuple[int, int, bytes]) -> tuple[str, Ancillary]:
    """The address that a query was sent to, and what sends the reply from there."""
    return dialed_host(list(ancillary)), reply_source(list(ancillary))


class DnsServer:
    def __init__(self, replies: Replies, udp: socket.socket, tcp: socket.socket) -> None:
        self._replies, self._udp, self._tcp = replies, udp, tcp
        self._loop = asyncio.get_running_loop()
        self._clients: dict[asyncio.StreamWriter, None] = {}  # the one that asked last is last
        self._renewal: asyncio.TimerHandle | None = None

    async def start(self) -> None:
        note_destinations(self._udp)
        self._loop.add_reader(self._udp.fileno(), self._serve_datagrams)
        self._server = await asyncio.start_server(self._serve_stream, sock=self._tcp, limit=MAX_QUERY_BYTES)

    def close(self) -> None:
        self._loop.remove_reader(self._udp.fileno())
        self._server.close()
        if self._renewal:
            self._renewal.cancel()
        for client in self._clients:
            client.transport.abort()

    def _serve_datagrams(self) -> None:
        udp, until = self._udp, time.monotonic() + TURN_S
        with contextlib.suppress(OSError):  # nothing more to read, or a reply that is lost like any other
            while time.monotonic() < until:
                packet, ancillary, _, asker = udp.recvmsg(MAX_QUERY_BYTES + 1, PKTINFO_BYTES)
                dialed, source = _destination(*ancillary)
                if reply := self._reply(packet, asker[0], dialed, stream=False):
                    udp.sendmsg([reply], source, 0, asker)
        self._renew_soon()

    async def _serve_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients, ends = self._clients, [writer.get_extra_info(end) for end in ("peername", "sockname")]
        if len(clients) >= connection_limit():
            clients.pop(stalest := next(iter(clients)))
            stalest.transport.abort()
        clients[writer] = None
        writer.transport.set_write_buffer_limits(0)  # so that a drained reply is with the kernel
        try:
            while all(ends) and writer in clients:
                clients[writer] = clients.pop(writer)
                async with asyncio.timeout(PATIENCE_S):
                    size = int.from_bytes(await reader.readexactly(2))
                    packet = await reader.readexactly(min(size, MAX_QUERY_BYTES + 1))
                    if not (reply := self._reply(packet, ends[0][0], unmapped(ends[1][0]), stream=True)):
                        break
                    writer.write(len(reply).to_bytes(2) + reply)
                    self._renew_soon()
                    await writer.drain()
                await asyncio.sleep(0)  # queries that are already here would never let go
        except (asyncio.IncompleteReadError, OSError, RuntimeError):
            pass  # uvloop raises the last for a connection that has just closed
        finally:
            clients.pop(writer, None)
            writer.transport.abort()

    def _reply(self, packet: bytes, asker: str, dialed: str, stream: bool) -> bytes | None:
        try:
            return self._replies.reply(packet, asker, dialed, stream)
        except Exception:
            log.exception("a DNS query failed: %s", packet[:80].hex())
            return None

    def _renew_soon(self) -> None:
        if self._replies.due and not self._renewal:
            self._renewal = self._loop.call_later(LULL_S, self._renew)

    def _renew(self) -> None:
        self._renewal, until = None, time.monotonic() + TURN_S
        while self._replies.due and time.monotonic() < until:
            try:
                self._replies.renew_one()
            except Exception:  # as in a query, which must not be able to end the daemon
                log.exception("a DNS answer could not be renewed")
        self._renew_soon()
