"""The user-space delay: a process in the router's namespace that forwards each packet when its time has come.

It reads and writes whole frames on a packet socket, so it needs no device that an ordinary user may lack.
Each line on standard input is a new table, which it acknowledges; it ends when that input does.
"""

import contextlib
import heapq
import itertools
import json
import os
import random
import select
import socket
import struct
import sys
import time

from dmfpeer.testbed.wiring import host_address, router_link

# Linux constants that Python 3.11 lacks.
ETH_P_IP = 0x0800
SOL_PACKET, PACKET_VNET_HDR = 263, 15
SO_RCVBUFFORCE, SO_TIMESTAMPNS = 33, 35

TIMESPEC = struct.Struct("ll")
ADDRESSES = slice(36, 44)  # source and destination, after the virtio and Ethernet headers and 12 bytes of IP
MAX_FRAME_BYTES = 66_000
BUFFER_BYTES = 16 << 20  # holds a burst while this process is off the CPU
MAX_QUEUED_FRAMES = 100_000  # a flood is dropped, as by a router, before it fills the memory
MAX_WAITED_S = 0.1  # a receive stamp further back than this means that the wall clock was stepped


class Relay:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_IP))
        # veth leaves checksums undone. The virtio header carries that fact across; without it TCP would fail.
        self.socket.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        with contextlib.suppress(PermissionError):
            self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
        self.socket.setblocking(False)
        self.jitter = 0.0
        self.paths: dict[bytes, tuple[float, float, str]] = {}  # addresses -> delay_s, loss, outgoing link
        self.last_due: dict[bytes, float] = {}
        self.queue: list[tuple[float, int, str, bytes]] = []
        self.arrivals = itertools.count()

    def run(self) -> None:
        while True:
            self.send_due()
            timeout_s = max(0.0, self.queue[0][0] - time.monotonic()) if self.queue else None
            # select, because epoll rounds its timeout up to a millisecond.
            readable, _, _ = select.select([self.socket, sys.stdin], [], [], timeout_s)
            if self.socket in readable:
                self.receive()
            if sys.stdin in readable:
                if not (line := sys.stdin.readline()):
                    return
                self.load(**json.loads(line))
                print(flush=True)

    def load(self, rtt_ms: list[list[float]], loss: list[list[float]], jitter: float) -> None:
        packed = [socket.inet_aton(host_address(host)) for host in range(len(rtt_ms))]
        self.jitter = jitter
        self.paths = {
            packed[i] + packed[j]: (rtt_ms[i][j] / 2000, loss[i][j], router_link(j))
            for i, j in itertools.permutations(range(len(packed)), 2)
        }
        self.last_due.clear()

    def receive(self) -> None:
        try:
            frame, stamps, _, _ = self.socket.recvmsg(MAX_FRAME_BYTES, socket.CMSG_SPACE(TIMESPEC.size))
        except OSError:
            return
        pair = frame[ADDRESSES]
        if pair not in self.paths or len(self.queue) >= MAX_QUEUED_FRAMES:
            return
        delay_s, loss, link = self.paths[pair]
        if random.random() < loss:
            return
        due = time.monotonic() + delay_s * (1 + random.uniform(-self.jitter, self.jitter))
        # The delay counts from the kernel's stamp, so the time that this process took to wake is part of it.
        for _, _, stamp in stamps:
            seconds, nanoseconds = TIMESPEC.unpack(stamp)
            waited_s = time.time() - seconds - nanoseconds / 1e9
            due -= waited_s if 0 < waited_s < MAX_WAITED_S else 0
        # Jitter comes from queues, and a queue keeps the order.
        due = self.last_due[pair] = max(due, self.last_due.get(pair, 0.0))
        heapq.heappush(self.queue, (due, next(self.arrivals), link, frame))

    def send_due(self) -> None:
        while self.queue and self.queue[0][0] <= time.monotonic():
            _, _, link, frame = heapq.heappop(self.queue)
            with contextlib.suppress(OSError):  # that host is not plugged in
                self.socket.sendto(frame, (link, ETH_P_IP))


if __name__ == "__main__":
    # Where allowed, run ahead of the daemons: time spent waiting for a CPU would show as delay.
    with contextlib.suppress(PermissionError):
        os.nice(-20)
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    Relay().run()
