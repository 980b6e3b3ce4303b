"""Column blocks in Redis or Valkey, dealt over one or more servers."""

import io
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import numpy as np
import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from dmfpeer.errors import DmfpeerError, InputError
from dmfpeer.fit.kernel import Block

# Every pass writes every block that is still learning. What a killed run leaves behind goes after this long.
EXPIRY_S = 7 * 24 * 3600
CONNECT_TIMEOUT_S, TIMEOUT_S = 5, 30
# Enough to ride out a dropped connection.
RETRIES, RETRY_PAUSE_S = 2, 0.2

_RESUME = "then run the same command to resume from the checkpoint"


class ParameterServer:
    """Each attempt at a run has its own `prefix`, so a worker that was given up for dead can do no harm."""

    def __init__(self, addresses: Sequence[str], prefix: str | None = None) -> None:
        self.addresses = list(addresses)
        self.prefix = prefix or f"dmfpeer:{uuid.uuid4().hex}"
        self._servers = [_connect(address) for address in addresses]
        self._written: set[tuple[int, int]] = set()

    def check(self) -> None:
        for block in range(len(self._servers)):
            with self._server(block) as server:
                server.ping()

    def put(self, model: int, block: int, state: Block) -> None:
        data = io.BytesIO()
        np.save(data, state, allow_pickle=False)
        with self._server(block) as server:
            server.set(self._key(model, block), data.getvalue(), ex=EXPIRY_S)
        self._written.add((model, block))

    def get(self, model: int, block: int) -> Block:
        with self._server(block) as server:
            data = server.get(self._key(model, block))
        if not isinstance(data, bytes):
            raise DmfpeerError(
                f"the parameter server {self._name(block)} has lost part of the model (a restart or an "
                f"eviction); see that it has the memory, {_RESUME}"
            )
        state: Block = np.load(io.BytesIO(data), allow_pickle=False)
        return state

    def clear(self) -> None:
        """Remove what this process put there, from the servers that still answer."""
        for at, server in enumerate(self._servers):
            keys = [
                self._key(model, block) for model, block in self._written if block % len(self._servers) == at
            ]
            with suppress(redis.RedisError), server:
                if keys:
                    server.unlink(*keys)

    def _key(self, model: int, block: int) -> str:
        return f"{self.prefix}:{model}:{block}"

    def _name(self, block: int) -> str:
        return _without_password(self.addresses[block % len(self.addresses)])

    @contextmanager
    def _server(self, block: int) -> Iterator[redis.Redis]:
        try:
            yield self._servers[block % len(self._servers)]
        except redis.RedisError as error:
            raise DmfpeerError(
                f"the Redis parameter server {self._name(block)} failed ({error}); bring it back, {_RESUME}"
            ) from None


def _without_password(address: str) -> str:
    return re.sub(r"(?<=//).*@|^(?!\w+://).*@", "", address).partition("?")[0]


def _connect(address: str) -> redis.Redis:
    url = address if re.match(r"\w+://", address) else f"redis://{address}"
    try:
        parts = urlsplit(url)
        # What comes before a / in a password may pass for a host and a port.
        if parts.scheme != "unix" and "@" in parts.path + parts.fragment + parts.query.partition("=")[0]:
            raise ValueError(url)
        return redis.Redis.from_url(
            url,
            socket_connect_timeout=CONNECT_TIMEOUT_S,
            socket_timeout=TIMEOUT_S,
            retry=Retry(ConstantBackoff(RETRY_PAUSE_S), RETRIES),
        )
    except ValueError:
        password = ", and percent-encode the password (%2F for /, %3F for ?, %23 for #)" * ("@" in address)
        raise InputError(
            f"{_without_password(address)} is not an address; write it like redis://HOST:6379{password}"
        ) from None
