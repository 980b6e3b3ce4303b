"""What the benchmarks on the emulated network share: its hosts, a stopwatch, and what a process uses."""

import argparse
import contextlib
import math
import os
import time
from pathlib import Path

from dmfpeer.datasets.read import read_matrix
from dmfpeer.datasets.world import synthetic_world
from dmfpeer.errors import DmfpeerError
from dmfpeer.testbed.links import Links, choose_hosts
from dmfpeer.testbed.local import Namespaces

POLL_S = 0.25


def argument_parser(description, peers=48):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("matrix", nargs="?", type=Path, help="a latency file; by default a synthetic world")
    parser.add_argument("--peers", type=int, default=peers)
    parser.add_argument("--seed", type=int, default=0, help="picks the hosts, and those that faults hit")
    return parser


def open_network(options):
    if options.matrix:
        matrix = choose_hosts(read_matrix(options.matrix), options.peers, options.seed)
    else:
        matrix = synthetic_world(options.peers, options.seed)
    network = Namespaces(Links(matrix))
    source = options.matrix.name if options.matrix else "a synthetic world"
    say(f"{options.peers} hosts of {source}, seed {options.seed}, in {network.description}")
    return network


def say(text):
    print(text, flush=True)


def seconds_until(conditions, timeout_s):
    """For each condition, the time by which it was first seen to hold; infinite if it never was.

    A daemon that does not answer yet makes its condition false.
    """
    began = time.monotonic()
    seconds = [math.inf] * len(conditions)
    while math.inf in seconds and time.monotonic() - began < timeout_s:
        for index, condition in enumerate(conditions):
            with contextlib.suppress(DmfpeerError, OSError):
                if seconds[index] == math.inf and condition():
                    seconds[index] = time.monotonic() - began
        time.sleep(POLL_S)
    return seconds


def format_seconds(seconds):
    return ", ".join("never" if value == math.inf else f"{value:.1f} s" for value in sorted(seconds))


def cpu_s(pid):
    """User and system time of all threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))
