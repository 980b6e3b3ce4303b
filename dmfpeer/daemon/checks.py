"""Checks of this host's own services: a TCP connection, or an HTTP GET."""

import asyncio
import logging
import os
import socket
from collections.abc import Mapping
from typing import Any

import aiohttp
from yarl import URL

from dmfpeer.core.columns import SELF
from dmfpeer.core.peer import Peer
from dmfpeer.daemon.address import Address, family_of
from dmfpeer.daemon.settings import Service
from dmfpeer.daemon.sockets import is_local
from dmfpeer.daemon.tasks import Supervisor
from dmfpeer.daemon.transport.zones import Zones

log = logging.getLogger(__name__)

CHECK_DEADLINE_S = 2.0


class Checks:
    def __init__(
        self, peer: Peer, services: Mapping[str, Service], supervisor: Supervisor, zones: Zones, source: str
    ) -> None:
        """`source` is the address that the daemon listens on, or empty for all of this host's."""
        self._peer, self._services, self._supervisor = peer, services, supervisor
        self._zones, self._source = zones, source
        self._errors: dict[str, str] = {}  # of each service's last check
        self._due: set[str] = set()
        self._running: set[str] = set()
        self._ticks = 0

    def replace(self, services: Mapping[str, Service]) -> None:
        self._services = services
        self._errors = {name: error for name, error in self._errors.items() if name in services}
        self._peer.set_services({name: service.port for name, service in services.items()})

    def tick(self) -> None:
        if self._ticks % self._peer.config.tuning.check_ticks == 0:
            self._due = set(self._services)
            self._start_due()
        self._ticks += 1

    def status(self) -> dict[str, Any]:
        offers = self._peer.view.cards[SELF].services
        return {
            name: {"port": port, "path": path or None, "healthy": offers[name].healthy}
            | {"error": self._errors.get(name) or None}
            for name, (port, path) in self._services.items()
        }

    def _start_due(self) -> None:
        """A check that falls due while the last one still waits follows it at once."""
        for name in (self._due & self._services.keys()) - self._running:
            self._due.remove(name)
            self._running.add(name)
            self._supervisor.spawn("check", self._check(name, self._services[name]))

    async def _check(self, name: str, service: Service) -> None:
        error = await _why_not(Address(self._own_host(), service.port), service.path)
        self._running.discard(name)
        self._start_due()
        if self._services.get(name) != service:
            return
        was = self._peer.view.cards[SELF].services[name].healthy
        self._peer.checked(name, passed=not error)
        if self._peer.view.cards[SELF].services[name].healthy:
            if not was:
                log.info("service %s is healthy", name)
        elif error and (was or name not in self._errors):
            log.warning("service %s is not healthy: %s", name, error)
        self._errors[name] = error

    def _own_host(self) -> str:
        """Where clients are sent, unless that is a gateway's address: no check ever leaves this host."""
        host = self._zones.attach(self._peer.view.cards[SELF].host)
        if host and is_local(host):
            return host
        return self._source or ("::1" if family_of(host) == socket.AF_INET6 else "127.0.0.1")


async def _why_not(address: Address, path: str) -> str:
    """Empty if the check passes."""
    try:
        async with asyncio.timeout(CHECK_DEADLINE_S):
            if not path:
                loop = asyncio.get_running_loop()
                (await loop.create_connection(asyncio.Protocol, *address))[0].close()
                return ""
            url = URL(f"http://{address}{path}", encoded=True)
            headers = {"User-Agent": "dmfpeer", "Connection": "close"}
            async with aiohttp.request("GET", url, headers=headers, allow_redirects=False) as response:
                return "" if 200 <= response.status < 400 else f"{url} answers with status {response.status}"
    except TimeoutError:
        return f"{address} gives no answer within {CHECK_DEADLINE_S:g} s"
    except OSError as error:
        return f"{address}: {os.strerror(error.errno) if error.errno else error}"
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
        return f"{address} closed the connection early, or does not speak HTTP"
