"""Kills, firewalls and freezes, on real daemons."""

import signal

from tests.daemon.harness import patched, tuned, until, wait_measured


def start_cluster(mesh, names, **options):
    first = mesh.start(names[0], **options)
    daemons = [first, *(mesh.start(name, join=first, **options) for name in names[1:])]
    wait_measured(*daemons)
    return daemons


def test_killed_daemons_whose_hosts_answer_pings_are_dead_to_every_survivor(mesh):
    daemons = start_cluster(mesh, "abcdef")
    for daemon in daemons[3:]:
        daemon.stop(signal.SIGKILL)
    expected = dict.fromkeys("abc", "alive") | dict.fromkeys("def", "dead")
    until(lambda: all(daemon.states() == expected for daemon in daemons[:3]))
    assert {peer["name"] for peer in daemons[0].ask("nearest")["peers"]} == {"b", "c"}


def test_a_pair_whose_sends_fail_locally_is_unreachable_at_every_peer(mesh, namespace):
    a, b, c = daemons = start_cluster(mesh, "abc")
    namespace.firewall("output", f"ip saddr . ip daddr {{ {a.host} . {b.host}, {b.host} . {a.host} }} drop")
    until(lambda: all(daemon.ask("distance", "a", "b")["source"] == "unreachable" for daemon in daemons))
    assert set(c.states().values()) == {"alive"}
    namespace.firewall("output")
    until(lambda: all(daemon.ask("distance", "a", "b")["rtt_ms"] for daemon in daemons))


def test_an_isolated_daemon_says_so_and_does_not_blame_the_others(mesh, namespace):
    a, _, _ = start_cluster(mesh, "abc")
    namespace.firewall(
        "input",
        f"ip saddr {a.host} tcp flags syn reject with tcp reset",
        f"ip daddr {a.host} tcp dport {a.port} reject with tcp reset",
    )
    until(lambda: "isolated" in a.problems() and a.states()["b"] == a.states()["c"] == "dead")
    assert a.ask("distance", "b", "c")["source"] == "unknown"
    assert a.http("/readyz")[0] == 503
    namespace.firewall("input")
    until(lambda: a.measured_ms("b") and a.status()["ready"] and not a.problems())


def test_a_daemon_that_was_frozen_brings_back_nobody_who_has_left(mesh):
    forgetful = patched(tuned(tombstone_ticks=40))
    a, frozen, gone = start_cluster(mesh, ["a", "frozen", "gone"], launcher=forgetful)
    frozen.process.send_signal(signal.SIGSTOP)
    gone.stop()
    until(lambda: "gone" not in a.states())
    frozen.process.send_signal(signal.SIGCONT)
    until(lambda: a.states().get("frozen") == frozen.states().get("a") == "alive")
    frozen.wait_probes(10)
    assert set(a.states()) == set(frozen.states()) == {"a", "frozen"}
