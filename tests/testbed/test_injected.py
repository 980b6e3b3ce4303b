"""Which incident names which fault."""

from dmfpeer.testbed.injected import Injected, outcomes


def test_an_incident_names_the_latest_earlier_fault_with_its_kind_and_pairs():
    def incident(number, kind, hosts, others, noticed):
        return {"id": number, "kind": kind, "hosts": hosts, "others": others, "noticed": noticed}

    faults = [
        Injected("slow", ["a", "b"], ["c"], at=100),
        Injected("slow", ["a", "b"], ["c"], at=200),
        Injected("kill", ["d"], at=300),
    ]
    incidents = [
        incident("too early", "slow", ["a", "b"], ["c"], 90),
        incident("too narrow", "slow", ["a"], ["c"], 110),
        incident("too wide", "slow", ["c"], None, 110),
        incident("another kind", "loss", ["a", "b"], ["c"], 110),
        incident("reversed", "slow", ["c"], ["a", "b"], 220),
        incident("death", "down", ["d"], None, 315),
    ]
    found = [(each["incident"], each["named_after_s"]) for each in outcomes(faults, incidents, list("abcd"))]
    assert found == [(None, None), ("reversed", 20), ("death", 15)]
