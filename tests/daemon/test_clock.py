"""Which clock times the probes."""

import pytest

from tests.daemon.harness import command, patched, until

# gVisor takes the option for receive stamps and then gives none. Another sandbox may refuse it.
NO_STAMPS = """
import socket
set_option = socket.socket.setsockopt
def without_stamps(sock, level, option, value):
    if level == socket.SOL_SOCKET and option in (35, 37):
        {}
    set_option(sock, level, option, value)
socket.socket.setsockopt = without_stamps
"""


@pytest.mark.parametrize("reaction", ["return", "raise OSError(92, 'Protocol not available')"])
def test_without_packet_timestamps_the_user_space_clock_is_used(mesh, reaction):
    a, _ = mesh.pair(launcher=patched(NO_STAMPS.format(reaction)))
    until(lambda: a.metric("probes_total", method="udp", result="ok") and 0 < a.measured_ms("b") < 50)
    assert a.status()["probe_clock"] == "user"
    assert "user space" in command("status", "--api", a.api).stdout
    assert not a.problems()


def test_the_kernels_timestamps_are_used_where_there_are_any(trio):
    assert trio[0].status()["probe_clock"] == "kernel"
