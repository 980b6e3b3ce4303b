"""The daemon's life: open the ports, tick, reload on SIGHUP, leave on SIGTERM."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import stat
import time
from collections.abc import Mapping
from typing import Any

import uvloop

from dmfpeer import __version__
from dmfpeer.daemon import clock
from dmfpeer.daemon.address import Address
from dmfpeer.daemon.http.api import Api
from dmfpeer.daemon.http.listener import Listener, drop_default_headers
from dmfpeer.daemon.logs import configure_logging
from dmfpeer.daemon.memory import share_one_arena
from dmfpeer.daemon.node import Node
from dmfpeer.daemon.reloading import Reloader
from dmfpeer.daemon.settings import Settings, load_settings, misspelled_variables
from dmfpeer.daemon.sockets import bind, delay_acks, local_address, send_as_read
from dmfpeer.daemon.systemd import Notifier
from dmfpeer.daemon.tasks import Supervisor
from dmfpeer.daemon.transport.keys import Keyring, read_keys
from dmfpeer.errors import DmfpeerError

log = logging.getLogger(__name__)

# How long a connection may last with no request. A peer sends its request at once; an API client
# may keep its connection between queries.
PEER_PATIENCE_S = 6.0
API_PATIENCE_S = 20.0


def run(flags: Mapping[str, Any]) -> None:
    """Run until SIGTERM or SIGINT. `flags` is as for `load_settings`."""
    # The default action would end a daemon that is asked to reload while it starts.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    settings = load_settings(flags)
    keyring = Keyring(read_keys(settings.key_file))
    configure_logging(settings.log_level)
    share_one_arena()
    uvloop.run(Service(flags, settings, keyring).serve())


class Service:
    def __init__(self, flags: Mapping[str, Any], settings: Settings, keyring: Keyring) -> None:
        self._settings = settings
        self._keyring = keyring
        self._reloader = Reloader(flags, settings, keyring)
        self._notifier = Notifier()
        self._supervisor = Supervisor()
        self._summary = ""

    async def serve(self) -> None:
        loop, supervisor = asyncio.get_running_loop(), self._supervisor
        loop.set_exception_handler(supervisor.on_loop_error)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, supervisor.stopping.set)
        loop.add_signal_handler(signal.SIGHUP, self._reloader.asked.set)
        async with contextlib.AsyncExitStack() as stack:
            node = await self._open(stack)
            self._warn_of_mistakes()
            # Most objects now alive are modules: a collection that walked them would stall the loop.
            gc.collect()
            gc.freeze()
            node.start()
            supervisor.spawn("tick", self._tick_forever(node))
            self._reloader.start(node, supervisor, self._notifier, self._summary)
            log.info("dmfpeer %s is %s", __version__, self._summary)
            self._notifier.ready(self._summary)

            await supervisor.stopping.wait()
            self._notifier.stopping()
            await supervisor.cancel_all()
            if supervisor.failure:
                raise DmfpeerError(f"{supervisor.failure}; this is a bug, please report the traceback above")
            log.info("leaving the cluster")
            await node.leave()

    async def _open(self, stack: contextlib.AsyncExitStack) -> Node:
        settings = await self._reloader.first_settings()
        peer_tcp = bind(settings.listen, socket.SOCK_STREAM, "--listen")
        listening = local_address(peer_tcp)
        peer_udp = bind(listening, socket.SOCK_DGRAM, "--listen")
        api_tcp = bind(settings.api, socket.SOCK_STREAM, "--api")
        metrics_tcp = settings.metrics and bind(settings.metrics, socket.SOCK_STREAM, "--metrics")
        metrics: Address | None = local_address(metrics_tcp) if metrics_tcp else None
        self._summary = f"{settings.name}: peers on {listening}, API on http://{local_address(api_tcp)}"
        self._summary += f", metrics on http://{metrics}/metrics" if metrics else ""

        node = Node(settings, self._keyring, self._supervisor, peer_udp, metrics)
        stack.push_async_callback(node.close)
        api, rejected = Api(node), node.counters.rejected
        listeners = {
            peer_tcp: Listener(node.server.handle, PEER_PATIENCE_S, rejected),
            api_tcp: Listener(api.handle, API_PATIENCE_S, rejected),
        }
        if metrics_tcp:
            listeners[metrics_tcp] = Listener(api.handle_monitoring, API_PATIENCE_S, rejected)
        listeners[peer_tcp].app.on_response_prepare.append(drop_default_headers)
        delay_acks(peer_tcp)
        send_as_read(api_tcp)
        for sock, listener in listeners.items():
            stack.callback(listener.close)
            await listener.start(sock)
        if settings.dns:
            await self._open_dns(settings.dns, node, stack)
        return node

    async def _open_dns(self, address: Address, node: Node, stack: contextlib.AsyncExitStack) -> None:
        from dmfpeer.daemon.dns.replies import Replies
        from dmfpeer.daemon.dns.server import DnsServer
        from dmfpeer.daemon.dns.zone import Zone

        tcp = bind(address, socket.SOCK_STREAM, "--dns")
        udp = bind(listening := local_address(tcp), socket.SOCK_DGRAM, "--dns")
        zone = Zone(node.view, node.why_not_ready, clock.now)
        server = DnsServer(Replies(zone, node.view, self._settings.dns_domain, node.counters), udp, tcp)
        await server.start()
        stack.callback(server.close)
        self._summary += f", DNS on {listening}"

    async def _tick_forever(self, node: Node) -> None:
        """Only this loop feeds the watchdog, so systemd restarts a daemon that has stopped ticking."""
        due = time.monotonic()
        while True:
            node.tick()
            # Ticks missed in a stall or a suspend are not made up in a burst.
            due = max(due + self._settings.interval_s, time.monotonic() + self._settings.interval_s / 2)
            while (left_s := due - (now := time.monotonic())) > 0.002:
                self._notifier.beat(now)
                await asyncio.sleep(min(left_s, self._notifier.beat_every_s))

    def _warn_of_mistakes(self) -> None:
        for variable, meant in misspelled_variables().items():
            log.warning("%s is not a setting and is ignored; did you mean %s?", variable, meant)
        with contextlib.suppress(OSError):
            if self._settings.key_file.stat().st_mode & stat.S_IROTH:
                log.warning("every user of this host can read %s; chmod it to 600", self._settings.key_file)
