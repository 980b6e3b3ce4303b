"""Long answers: made in short turns, a few at a time, and no faster than their clients read them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from aiohttp import web

from dmfpeer.daemon.http.encoding import Pieces
from dmfpeer.daemon.http.refusal import busy
from dmfpeer.daemon.sockets import connection_limit

# A long answer gives the loop back after about this much work, or this many bytes.
TURN_S = 0.002
TURN_BYTES = 256 << 10
# An answer of one slow piece, such as a scrape, ends in its second turn, and is never refused.
FREE_TURNS = 2
# Answers that may build a large table before their first bytes, and answers of over TURN_BYTES being sent.
MAX_PREPARING = 4
MAX_SENDING = 16
# How long a request waits to be one of those. It is refused before its first byte, or answered whole.
WAIT_S = 4.0
# How long a client may leave one turn's bytes unread.
STALL_S = 20.0


class Pacer:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._preparing = asyncio.Semaphore(MAX_PREPARING)
        # These connections are never displaced, so they must leave room for others.
        self._sending = asyncio.Semaphore(min(MAX_SENDING, connection_limit() // 2))

    async def begin(self, pieces: Pieces) -> tuple[bytes, bool]:
        """The first TURN_BYTES, and whether they are all. Up to here a route may still refuse."""
        data, finished, turns = b"", False, 0
        async with contextlib.AsyncExitStack() as stack:
            while not finished and len(data) < TURN_BYTES:
                if turns == FREE_TURNS:
                    await stack.enter_async_context(_admitted(self._preparing))
                more, finished = await self._take_turn(pieces)
                data, turns = data + more, turns + 1
        return data, finished

    async def finish(
        self, request: web.BaseRequest, headers: dict[str, str], pieces: Pieces, data: bytes, finished: bool
    ) -> web.StreamResponse:
        if finished:
            return web.Response(body=data, headers=headers)
        response = web.StreamResponse(headers=headers)
        async with _admitted(self._sending):
            try:
                await response.prepare(request)
                while request.method != "HEAD":
                    async with asyncio.timeout(STALL_S):
                        await response.write(data)
                    if finished:
                        break
                    data, finished = await self._take_turn(pieces)
            except (ConnectionError, TimeoutError):
                if request.transport:
                    request.transport.abort()
        return response

    async def _take_turn(self, pieces: Pieces) -> tuple[bytes, bool]:
        # However many long answers are under way, one of them works in each pass of the loop.
        async with self._turn:
            await asyncio.sleep(0)
            taken, end = bytearray(), time.monotonic() + TURN_S
            for piece in pieces:
                taken += piece
                if len(taken) >= TURN_BYTES or time.monotonic() >= end:
                    return bytes(taken), False
            return bytes(taken), True


@contextlib.asynccontextmanager
async def _admitted(places: asyncio.Semaphore) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(WAIT_S):
            await places.acquire()
    except TimeoutError:
        raise busy("long answers are under way") from None
    try:
        yield
    finally:
        places.release()
