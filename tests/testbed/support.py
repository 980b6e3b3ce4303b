"""Shared by the tests that use the emulated network."""

import time
from pathlib import Path

import pytest

from dmfpeer.datasets.world import synthetic_world
from dmfpeer.testbed.links import Links
from dmfpeer.testbed.local import Namespaces, NoNamespacesError


def _why_no_namespaces():
    try:
        Namespaces(Links(synthetic_world(2))).close()
    except NoNamespacesError as error:
        return str(error)
    return ""


_reason = _why_no_namespaces()
needs_namespaces = pytest.mark.skipif(bool(_reason), reason=_reason)


def eventually(condition, timeout_s=60, every_s=0.2):
    """The first true result of `condition`, or its last one."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(every_s)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
