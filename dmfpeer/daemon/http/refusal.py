"""How a request is refused, and the reading of a body, which may end that way."""

import asyncio
from collections.abc import Callable

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

BODY_DEADLINE_S = 5.0
JSON_HEADERS = {"Content-Type": "application/json", "Server": "dmfpeer"}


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


def busy(what: str) -> Refusal:
    return Refusal(503, "busy", f"too many {what}; try again", {"Retry-After": "1"})


async def read_body(
    request: web.BaseRequest, max_bytes: int, on_chunk: Callable[[int], None] | None = None
) -> bytes:
    """`on_chunk` hears the size of each part as it arrives, and may refuse."""
    too_large = Refusal(413, "too_large", f"the body is larger than the limit of {max_bytes} bytes")
    if (request.content_length or 0) > max_bytes:
        raise too_large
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
