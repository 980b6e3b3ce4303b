"""Supervision: a daemon with a dead task would answer from a frozen picture, so it must end instead."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")


class Supervisor:
    """Runs the daemon's tasks. The first to raise sets `failure` and `stopping`."""

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self.failure: str | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def on_loop_error(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """The loop's exception handler. A connection's own trouble is no fault of the daemon."""
        error = context.get("exception")
        if error is None or isinstance(error, OSError) or "transport" in context or "future" in context:
            log.warning("%s: %r", context["message"], error)
        else:
            self._fail("callback", error)

    async def cancel_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(task.get_name(), error)

    def _fail(self, name: str, error: BaseException) -> None:
        if self.failure is None:
            self.failure = f"the {name} task died: {error!r}"
            log.critical("%s; stopping", self.failure, exc_info=error)
        self.stopping.set()


async def in_thread(call: Callable[[], T]) -> T:
    """Like asyncio.to_thread, but a call stuck on a dead resolver or disk cannot hold up the exit."""
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)
