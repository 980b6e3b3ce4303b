"""The part of `check-netem` that runs in the guest: Compose on real netem, against the matrix."""

import json
import os
import re
import subprocess
import time

SETTLE_S = 60
# The guest's CPU is emulated, and takes up to a millisecond or two over each packet.
TOLERANCE_MS, TOLERANCE = 2.0, 0.03

failures: list[str] = []


def run(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def testbed(*arguments: str) -> str:
    return run("docker-compose", "exec", "-T", "testbed", "dmfpeer", "testbed", *arguments)


def ping(source: dict[str, str], destination: dict[str, str], count: int = 15) -> list[float]:
    pid = run("docker", "inspect", "--format={{.State.Pid}}", source["log"].split()[-1]).strip()
    command = ["nsenter", "-n", "-t", pid, "ping", "-n", f"-c{count}", "-i0.1", "-W2", destination["address"]]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    return [float(rtt_ms) for rtt_ms in re.findall(r"time=([\d.]+)", output)]


def expect(holds: bool, claim: str) -> None:
    print("ok  " if holds else "FAIL", claim)
    if not holds:
        failures.append(claim)


def is_near(rtt_ms: float, true_ms: float) -> bool:
    return abs(rtt_ms - true_ms) <= TOLERANCE_MS + TOLERANCE * true_ms


def check_delays(hosts: dict[str, dict[str, str]], report: dict) -> None:
    """A busy machine only adds delay, so the fastest of a few pings is the link's."""
    for pair in report["pairs"]:
        ping_ms = min(ping(hosts[pair["from"]], hosts[pair["to"]]))
        true_ms, answer_ms = pair["true_ms"], pair["rtt_ms"] or 0
        times = f"matrix {true_ms:.1f}, ping {ping_ms:.1f}, dmfpeer {answer_ms:.1f} ms"
        expect(
            is_near(ping_ms, true_ms) and is_near(answer_ms, true_ms),
            f"{pair['from']} {pair['to']}: {times}",
        )
    print("relative error of the answers:", report["all_pairs"])


def check_faults(a: dict[str, str], b: dict[str, str], true_ms: float) -> None:
    testbed("slow", a["name"], "--by", "100")
    expect(is_near(min(ping(a, b)), true_ms + 100), "slow adds 100 ms")
    testbed("loss", a["name"], b["name"], "--percent", "30")
    replies = len(ping(a, b, 100))
    expect(30 < replies < 70, f"30% loss each way leaves {replies} of 100 pings")
    testbed("partition", a["name"])
    expect(not ping(a, b), "a partition leaves none")
    testbed("heal")
    rtts_ms = ping(a, b)
    expect(len(rtts_ms) == 15 and is_near(min(rtts_ms), true_ms), "heal restores the link")


def main() -> None:
    print("kernel", os.uname().release)
    up = subprocess.run(
        ["docker-compose", "--progress=quiet", "up", "--wait", "--no-build", "testbed", "peer"]
    )
    if up.returncode:
        print(run("docker-compose", "ps", "--all"), run("docker-compose", "logs", "--tail=20"))
        return
    time.sleep(SETTLE_S)
    report = json.loads(testbed("report", "--json"))
    expect(report["shaping"] == "netem", report["network"])
    hosts = {host["name"]: host for host in json.loads(testbed("hosts", "--json"))["hosts"]}
    check_delays(hosts, report)
    first = report["pairs"][0]
    check_faults(hosts[first["from"]], hosts[first["to"]], first["true_ms"])
    run("docker-compose", "--progress=quiet", "down")

    in_namespaces = ["docker", "run", "--rm", "--privileged", "--network=none", "--user=root"]
    start = ["dmfpeer", "testbed", "--peers=3", "--duration=40", "--network=netem", "--json"]
    score = json.loads(run(*in_namespaces, os.environ["DMFPEER_IMAGE"], *start))["all_pairs"]
    expect(score["median_error"] < TOLERANCE, f"namespaces on netem: {score}")
    print("FAILED" if failures else "PASSED")


if __name__ == "__main__":
    main()
