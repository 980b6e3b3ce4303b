"""What changes while the daemon runs: keys and settings from its files, and tags from its node's labels."""

import asyncio
import logging
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dmfpeer.core.members.cards import check_tags
from dmfpeer.daemon.kubernetes import node_tags
from dmfpeer.daemon.node import Node
from dmfpeer.daemon.settings import KEYS, Settings, load_settings
from dmfpeer.daemon.systemd import Notifier
from dmfpeer.daemon.tasks import Supervisor, in_thread
from dmfpeer.daemon.transport.keys import Key, Keyring, read_keys
from dmfpeer.errors import DmfpeerError
from dmfpeer.terminal import printable

log = logging.getLogger(__name__)

RELOADABLE = ("key_file", "tags", "services", "log_level")
# Labels seldom change, but a cloud may give a new node its zone after its first pods have started.
LABELS_EVERY_TICKS = 60
LABELS_RETRY_TICKS = 20
# The daemon is most needed when the network is bad, so it starts without the API server after this long.
FIRST_LABELS_WAIT_S = 3.0


class Reloader:
    def __init__(self, flags: Mapping[str, Any], settings: Settings, keyring: Keyring) -> None:
        self.asked = asyncio.Event()
        self._flags, self._keyring = flags, keyring
        self._at_start = self._latest = settings
        self._node_tags: dict[str, str] = {}
        self._files_problem: str | None = None
        self._labels_problem: str | None = None

    async def first_settings(self) -> Settings:
        """With the node's tags, so that a peer that restarts is never seen without them."""
        if self._at_start.node_labels:
            try:
                await asyncio.wait_for(self._read_labels(), FIRST_LABELS_WAIT_S)
            except TimeoutError:
                self._labels_problem = "the Kubernetes API has not yet given the node's labels; still trying"
        return _tagged(self._latest, self._node_tags)

    def start(self, node: Node, supervisor: Supervisor, notifier: Notifier, summary: str) -> None:
        supervisor.spawn("reload", self._reload_when_asked(node, notifier, summary))
        if self._at_start.reload_every_s:
            supervisor.spawn("watch", self._watch_files())
        if self._at_start.node_labels:
            supervisor.spawn("labels", self._follow_labels(node))

    async def _reload_when_asked(self, node: Node, notifier: Notifier, summary: str) -> None:
        while await self.asked.wait():
            self.asked.clear()
            notifier.reloading()
            self._files_problem = await self._reload(node)
            self._report(node)
            notifier.ready(summary)

    async def _reload(self, node: Node) -> str | None:
        """Returns the problem, if there is one. Files are read in a thread, since one may be slow."""
        try:
            settings, keys = await in_thread(self._read_files)
            tagged = _tagged(settings, self._node_tags)
        except DmfpeerError as error:
            return f"the last reload failed, and changed nothing: {error}"
        self._latest = settings
        node.reload(keys, tagged)
        logging.getLogger("dmfpeer").setLevel(settings.log_level.upper())
        log.info("reloaded; keys: %s; tags: %s", ", ".join(self._keyring.fingerprints), tagged.tags)
        changed = (field for field in KEYS if getattr(settings, field) != getattr(self._at_start, field))
        waiting = [KEYS[field] for field in changed if field not in RELOADABLE]
        return f"restart to apply the new {', '.join(waiting)}" if waiting else None

    def _read_files(self) -> tuple[Settings, list[Key]]:
        settings = load_settings(self._flags)
        return settings, read_keys(settings.key_file)

    async def _watch_files(self) -> None:
        """By their content, since a mounted Secret changes by way of a link in the folder above it."""
        seen: object = self._latest, self._keyring.fingerprints
        while True:
            await asyncio.sleep(self._at_start.reload_every_s)
            try:
                settings, keys = await in_thread(self._read_files)
                found: object = settings, Keyring(keys).fingerprints
            except DmfpeerError as error:
                found = str(error)
            if found != seen:
                seen = found
                self.asked.set()

    async def _follow_labels(self, node: Node) -> None:
        while True:
            self._report(node)
            ticks = LABELS_RETRY_TICKS if self._labels_problem else LABELS_EVERY_TICKS
            # Unevenly, or peers that started together would always ask together.
            await asyncio.sleep(ticks * self._at_start.interval_s * random.uniform(0.5, 1))
            before = self._node_tags
            await self._read_labels()
            if self._node_tags != before:
                node.reload(self._keyring.keys, _tagged(self._latest, self._node_tags))
                log.info("the node's labels give the tags %s", self._node_tags)

    async def _read_labels(self) -> None:
        """The last good tags outlive an outage of the API server."""
        settings = self._at_start
        try:
            tags = await in_thread(lambda: node_tags(settings.name, settings.node_labels))
            _tagged(self._latest, tags)
            self._node_tags, self._labels_problem = tags, None
        except DmfpeerError as error:
            self._labels_problem = f"{error}; still trying"

    def _report(self, node: Node) -> None:
        node.reload_problem = printable("; ".join(filter(None, [self._files_problem, self._labels_problem])))
        node.log_problems()


def _tagged(settings: Settings, from_labels: dict[str, str]) -> Settings:
    """A tag that is set by hand comes before a label."""
    tags = from_labels | settings.tags
    try:
        check_tags(tags)
    except ValueError as error:
        raise DmfpeerError(f"with the node's labels, {error}") from None
    return replace(settings, tags=tags)
