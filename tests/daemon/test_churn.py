"""Nothing that the daemon holds grows with the peers that have come and gone."""

import signal

from tests.daemon.harness import patched, tuned, until


def test_scenario_17_series_and_descriptors_return_after_ten_replacements(mesh):
    forgetful = patched(tuned(tombstone_ticks=20))
    a = mesh.start("a", "--interval=0.05", launcher=forgetful).wait_up()

    def series():
        return {(sample.name, *sample.labels.items()) for sample in a.samples()}

    before, descriptors = series(), a.descriptors
    for number in range(10):
        peer = mesh.start(f"peer-{number}", join=a)
        until(lambda peer=peer: ("dmfpeer_measured_rtt_seconds", ("peer", peer.name)) in series())
        peer.process.send_signal(signal.SIGKILL if number % 2 else signal.SIGTERM)
    until(lambda: a.states() == {"a": "alive"})
    assert series() == before
    until(lambda: a.descriptors <= descriptors)
