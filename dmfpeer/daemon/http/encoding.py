"""JSON, whole or in pieces. msgspec has no incremental encoder, and a matrix is too large to hold."""

from collections.abc import Iterator
from typing import Any

import msgspec

Pieces = Iterator[bytes]

# msgspec writes NaN as null, which is how the core's "no value" reaches clients.
encode = msgspec.json.Encoder().encode


def encode_lazily(value: Any) -> Pieces:
    """As `encode`, but an iterator of lists stands for one array of their items, and is read as needed."""
    if isinstance(value, dict):
        yield b"{"
        for place, (key, item) in enumerate(value.items()):
            yield (b"," if place else b"") + encode(key) + b":"
            yield from encode_lazily(item)
        yield b"}"
    elif isinstance(value, Iterator):
        yield b"["
        for place, items in enumerate(filter(None, value)):
            yield (b"," if place else b"") + b",".join(map(encode, items))
        yield b"]"
    else:
        yield encode(value)
