"""The short answer that nearly every request gets."""

from aiohttp import HttpVersion11, web

JSON = b"Content-Type: application/json\r\n"


class Reply(web.StreamResponse):
    """200 OK, written in one piece with no header that it can do without.

    Building and formatting the headers of a web.Response takes longer than answering a query, and they
    would add a tenth to the bytes that a peer sends beyond its messages.
    """

    def __init__(self, request: web.BaseRequest, body: bytes, header_lines: bytes = b"") -> None:
        super().__init__()
        self._writer = request.writer
        self._stays_open = request.keep_alive and request.version == HttpVersion11
        closing = b"" if self._stays_open else b"Connection: close\r\n"
        head = b"HTTP/1.1 200 OK\r\n%b%bContent-Length: %d\r\n\r\n" % (header_lines, closing, len(body))
        self._data = head if request.method == "HEAD" else head + body

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        await self._writer.write(self._data)
