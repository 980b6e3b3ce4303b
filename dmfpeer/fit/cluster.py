"""Learners on Dask workers, with the column blocks in a parameter server.

Each worker runs one learner as an actor. It is sent some row blocks and their edges once, and keeps the
edges on its own disk, so no shared file system is needed. An epoch has a turn for each worker. In a turn
every worker takes a different share of the column blocks, so none overwrites another's work.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import distributed
import numpy as np
from numpy.typing import NDArray

from dmfpeer.errors import DmfpeerError, InputError
from dmfpeer.fit.blocks import Grid
from dmfpeer.fit.edge_file import EdgeFile, spans
from dmfpeer.fit.kernel import Block, Edges, Step
from dmfpeer.fit.learner import COLUMNS, Learner, Learners, WorkerLost
from dmfpeer.fit.parameter_server import ParameterServer
from dmfpeer.fit.run import ThisMachine
from dmfpeer.fit.scales import Scale

CONNECT_TIMEOUT_S = 10
# Long enough for a supervisor to start a worker again.
WORKER_WAIT_S = 60
POLL_S = 0.25
# A call can fail a moment before the scheduler hears that its worker is dead.
NOTICE_S = 3
# Sent at a time: 8 MB.
SHIPPED_EDGES = 1 << 19


class WorkerLearner(Learner):
    """The actor. Its edges have the same positions as in the sender's file; the gaps take no disk space."""

    def __init__(
        self,
        bounds: dict[int, NDArray[np.int64]],
        scale: Scale,
        servers: list[str],
        prefix: str,
        threads: int,
    ) -> None:
        file = EdgeFile(Path(distributed.get_worker().local_directory))
        super().__init__(file, bounds, scale, ParameterServer(servers, prefix), threads, batch=threads)

    def receive(self, start: int, edges: Edges) -> None:
        self._file.write(start, edges)


class Cluster:
    """A connection to a scheduler and its parameter servers. Use it as a context manager."""

    def __init__(self, scheduler: str, servers: Sequence[str], threads: int | None) -> None:
        self.threads = ThisMachine(threads).threads
        self._scheduler, self._servers, self._worker_threads = scheduler, list(servers), threads
        ParameterServer(servers).check()
        # Every failure reaches the user as one line of ours.
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            # Otherwise every edge and block would pass through the scheduler.
            self.client: Any = distributed.Client(
                scheduler, timeout=CONNECT_TIMEOUT_S, direct_to_workers=True
            )
        except ValueError:
            raise InputError(f"{scheduler} is not an address; write it like tcp://HOST:8786") from None
        except (OSError, RuntimeError):
            raise self._no_scheduler() from None
        self.workers = len(self._await_workers())

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def alive(self) -> dict[str, int]:
        """Each worker's address and number of threads."""
        try:
            if self.client.status == "running":
                return dict(self.client.nthreads())
        except (OSError, CancelledError):
            pass
        raise self._no_scheduler()

    @contextmanager
    def learners(self, grid: Grid) -> Iterator[Learners]:
        workers = dict(sorted(self._await_workers().items())[: grid.blocks])
        store = ParameterServer(self._servers)
        team = Team(self, list(workers), store, grid.blocks)
        try:
            team.start(grid, [self._worker_threads or threads for threads in workers.values()])
            yield team
        finally:
            team.stop()
            store.clear()

    def _await_workers(self) -> dict[str, int]:
        deadline = time.monotonic() + WORKER_WAIT_S
        while not (workers := self.alive()):
            if time.monotonic() > deadline:
                raise DmfpeerError(
                    f"the scheduler {self._scheduler} has no workers; start some, then run again"
                )
            time.sleep(POLL_S)
        return workers

    def _no_scheduler(self) -> DmfpeerError:
        return DmfpeerError(f"cannot reach the Dask scheduler {self._scheduler}; start it, then run again")


class Team:
    """One learner on each of some workers. Row block b is with worker b modulo their number."""

    def __init__(self, cluster: Cluster, workers: list[str], store: ParameterServer, blocks: int) -> None:
        self._cluster, self._workers, self._store, self._blocks = cluster, workers, store, blocks
        self._futures: list[Any] = []
        self._actors: list[Any] = []

    def start(self, grid: Grid, threads: list[int]) -> None:
        with self._watched():
            for at, worker in enumerate(self._workers):
                bounds = {row: grid.bounds[row] for row in self._share(at)}
                arguments = bounds, grid.scale, self._store.addresses, self._store.prefix, threads[at]
                submit = self._cluster.client.submit
                self._futures.append(
                    submit(WorkerLearner, *arguments, actor=True, workers=[worker], pure=False)
                )
            self._actors = self._results(self._futures)
            for row in range(self._blocks):
                for span in spans(int(grid.bounds[row, 0, 0]), int(grid.bounds[row, -1, -1]), SHIPPED_EDGES):
                    self._results([self._owner(row).receive(span[0], grid.file.read(*span))])

    def stop(self) -> None:
        self._actors.clear()
        for future in self._futures:
            future.release()

    def put(self, model: int, side: int, block: int, state: Block) -> None:
        if side == COLUMNS:
            self._store.put(model, block, state)
        else:
            with self._watched():
                self._results([self._owner(block).put(model, side, block, state)])

    def get(self, model: int, side: int, block: int) -> Block:
        if side == COLUMNS:
            return self._store.get(model, block)
        with self._watched():
            state: Block = self._results([self._owner(block).get(model, side, block)])[0]
            return state

    def train(self, steps: dict[int, Step], parts: int, passes: int, seed: int) -> None:
        with self._watched():
            for epoch in range(seed, seed + passes):
                for turn in np.random.default_rng(epoch).permutation(len(self._actors)).tolist():
                    calls = [
                        actor.sweep(steps, parts, self._share(at + turn), epoch)
                        for at, actor in enumerate(self._actors)
                    ]
                    self._results(calls)

    def predict(self, models: Sequence[int], part: int) -> Block:
        with self._watched():
            return np.concatenate(
                self._results([actor.predict(models, part) for actor in self._actors]), axis=1
            )

    def _share(self, at: int) -> list[int]:
        return list(range(at % len(self._workers), self._blocks, len(self._workers)))

    def _owner(self, row: int) -> Any:
        return self._actors[row % len(self._actors)]

    def _results(self, calls: list[Any]) -> list[Any]:
        """A call to a dead worker may never return, so waiting includes watching the workers."""
        results: list[Any] = []
        while len(results) < len(calls):
            try:
                results.append(calls[len(results)].result(timeout=POLL_S))
            except TimeoutError:
                self._check_workers()
        return results

    def _check_workers(self) -> None:
        for worker in set(self._workers) - set(self._cluster.alive()):
            raise WorkerLost(f"lost the worker {worker}")

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Dask reports a death with many kinds of error. The scheduler's list of workers tells for sure."""
        try:
            yield
        except (DmfpeerError, WorkerLost):
            raise
        except Exception as error:
            deadline = time.monotonic() + NOTICE_S
            while time.monotonic() < deadline:
                self._check_workers()
                time.sleep(POLL_S)
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise DmfpeerError(
                f"a worker failed ({cause}); each must be reachable and have this release of dmfpeer"
            ) from error
