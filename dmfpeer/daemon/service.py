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
from dmfpeer.daemon.settings import KEYS, Settings, load_settings, misspelled_variables
from dmfpeer.daemon.sockets import bind, delay_acks, local_address, send_as_read
from dmfpeer.daemon.systemd import Notifier
from dmfpeer.daemon.tasks import Supervisor, in_thread
from dmfpeer.daemon.transport.keys import Keyring, read_keys
from dmfpeer.errors import DmfpeerError
from dmfpeer.terminal import printable

log = logging.getLogger(__name__)

# How long a connection may last with no request. A peer sends its request at once; an API client
# may keep its connection between queries.
PEER_PATIENCE_S = 6.0
API_PATIENCE_S = 20.0
RELOADABLE = ("key_file", "tags", "services", "log_level")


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
        self._flags = flags
        self._settings = settings
        self._keyring = keyring
        self._notifier = Notifier()
        self._supervisor = Supervisor()
        self._summary = ""

    async def serve(self) -> None:
        loop, supervisor = asyncio.get_running_loop(), self._supervisor
        loop.set_exception_handler(supervisor.on_loop_error)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, supervisor.stopping.set)
        hung_up = asyncio.Event()
        loop.add_signal_handler(signal.SIGHUP, hung_up.set)
        async with contextlib.AsyncExitStack() as stack:
            node = await self._open(stack)
            self._warn_of_mistakes()
            # Most objects now alive are modules: a collection that walked them would stall the loop.
            gc.freeze()
            node.start()
            supervisor.spawn("tick", self._tick_forever(node))
            supervisor.spawn("reload", self._reload_when(hung_up, node))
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
        settings = self._settings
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
            listeners[metrics_tcp] = Listener(api.handle_metrics_only, API_PATIENCE_S, rejected)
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

    async def _reload_when(self, hung_up: asyncio.Event, node: Node) -> None:
        while await hung_up.wait():
            hung_up.clear()
            self._notifier.reloading()
            node.reload_problem = await self._reload(node)
            node.log_problems()
            self._notifier.ready(self._summary)

    async def _reload(self, node: Node) -> str | None:
        """Returns the problem, if there is one. Files are read in a thread, since one may be slow."""
        try:
            settings = await in_thread(lambda: load_settings(self._flags))
            keys = await in_thread(lambda: read_keys(settings.key_file))
        except DmfpeerError as error:
            return printable(f"the last reload failed, and changed nothing: {error}")
        node.reload(keys, settings)
        logging.getLogger("dmfpeer").setLevel(settings.log_level.upper())
        log.info("reloaded; keys: %s; tags: %s", ", ".join(self._keyring.fingerprints), settings.tags)
        changed = (field for field in KEYS if getattr(settings, field) != getattr(self._settings, field))
        waiting = [KEYS[field] for field in changed if field not in RELOADABLE]
        return f"restart to apply the new {', '.join(waiting)}" if waiting else None

    def _warn_of_mistakes(self) -> None:
        for variable, meant in misspelled_variables().items():
            log.warning("%s is not a setting and is ignored; did you mean %s?", variable, meant)
        with contextlib.suppress(OSError):
            if self._settings.key_file.stat().st_mode & stat.S_IROTH:
                log.warning("every user of this host can read %s; chmod it to 600", self._settings.key_file)
