"""The scrape configuration, alert rules and dashboard, on a real Prometheus that scrapes real peers."""

import contextlib
import http.client
import json
import math
import re
import shutil
import signal
import subprocess
from pathlib import Path
from string import Template
from urllib.parse import urlencode

import pytest
import yaml

from tests.daemon.harness import Mesh, patched, until

pytestmark = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="needs prometheus and promtool"
)

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/provisioning/dashboards/dmfpeer.json").read_text())
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
NAMES = ("a", "b", "c", "d", 'e "quoted" \\')


def promtool(*arguments, stdin=None):
    done = subprocess.run(
        ["promtool", *arguments], cwd=DEPLOY / "prometheus", input=stdin, capture_output=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_each_alert_fires_on_its_fault_and_not_on_near_misses():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "alerts_test.yml")
    tested = re.findall(r"alertname: (\w+)", (DEPLOY / "prometheus/alerts_test.yml").read_text())
    assert set(tested) == {rule["alert"] for rule in RULES if "alert" in rule}


def test_prometheus_finds_every_peer_and_answers_every_query_of_the_dashboard(tmp_path):
    with contextlib.closing(Mesh(tmp_path)) as mesh:
        daemons = []
        for name in NAMES:
            flags = (f"--metrics={mesh.new_host()}:{mesh.new_port()}", "--tag=job=x")
            daemons.append(mesh.start(name, *flags, join=daemons[0] if daemons else None))
        until(lambda: len(daemons[0].http("/v1/sd")[2]) == len(NAMES))

        with prometheus(tmp_path, f"{mesh.new_host()}:{mesh.new_port()}", daemons[0].api) as ask:

            def instances():
                found = ask("query", query='up{job="dmfpeer", tag_job="x"} == 1')["result"]
                return {series["metric"]["instance"] for series in found}

            until(lambda: instances() == set(NAMES))
            daemons.pop().stop(signal.SIGKILL)
            until(lambda: summaries(ask) == [f"{NAMES[-1]} is down"])
            check_dashboard(ask)
            check_rules(ask)
        promtool("check", "metrics", stdin=daemons[0].http("/metrics")[2])


def test_a_prometheus_without_targets_says_so(tmp_path):
    with contextlib.closing(Mesh(tmp_path)) as mesh:
        unscraped = mesh.start("a").wait_up()
        address = f"{mesh.new_host()}:{mesh.new_port()}"
        with prometheus(tmp_path, address, unscraped.api, hasty=True) as ask:
            until(lambda: ask("query", query='up{job="dmfpeer-discovery"} == 1')["result"])
            until(lambda: firing(ask) == {("DmfpeerNoTargets", None)})
        unscraped.stop()
        with prometheus(tmp_path, address, unscraped.api, hasty=True) as ask:
            until(
                lambda: firing(ask) == {("DmfpeerNoTargets", None), ("DmfpeerDiscoveryDown", unscraped.api)}
            )


def test_the_alerts_of_a_dead_host_last_until_it_returns_and_a_stopped_one_has_none(tmp_path):
    forgets_on_signal = patched(
        "import signal\nfrom dmfpeer.tuning import DEFAULT\n"
        "signal.signal(signal.SIGUSR1, lambda *_: vars(DEFAULT).update(tombstone_ticks=50))"
    )
    with contextlib.closing(Mesh(tmp_path)) as mesh:
        flags = [f"--metrics={mesh.new_host()}:{mesh.new_port()}" for _ in range(3)]
        first = mesh.start("first", flags[0], launcher=forgets_on_signal)
        dead, stopped = mesh.start("dead", flags[1], join=first), mesh.start("stopped", flags[2], join=first)
        with prometheus(tmp_path, f"{mesh.new_host()}:{mesh.new_port()}", first.api, hasty=True) as ask:

            def hosts(query):
                return {series["metric"]["instance"] for series in ask("query", query=query)["result"]}

            def alerts():
                return {alert for alert in firing(ask) if alert[0] in ("DmfpeerDown", "DmfpeerMembersDead")}

            until(lambda: hosts('up{job="dmfpeer"} == 1') == {"first", "dead", "stopped"})
            stopped.stop()
            until(lambda: hosts('up{job="dmfpeer"}') == {"first", "dead"} and not alerts())

            both = {("DmfpeerDown", "dead"), ("DmfpeerMembersDead", None)}
            dead.stop(signal.SIGKILL)
            until(lambda: alerts() == both and hosts("dmfpeer:host_dead == 1") == {"dead"})
            first.process.send_signal(signal.SIGUSR1)
            until(lambda: hosts('up{job="dmfpeer"}') == {"first"} and not hosts("dmfpeer:host_dead"))
            assert alerts() == both
            assert hosts("dmfpeer_missing_members == 1") == {"first"}
            assert "dead is still dead" in first.log

            dead.state_file.unlink(missing_ok=True)
            dead.start()
            until(lambda: not alerts())


def firing(ask):
    alerts = [alert["labels"] for alert in ask("alerts")["alerts"] if alert["state"] == "firing"]
    return {(labels["alertname"], labels.get("instance")) for labels in alerts}


def summaries(ask):
    return [
        alert["annotations"]["summary"] for alert in ask("alerts")["alerts"] if alert["state"] == "firing"
    ]


def check_dashboard(ask):
    """Fill in the variables as Grafana does on opening, and wait for a number from each query."""
    values = {"__rate_interval": "1m"}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            query = Template(variable["query"]).substitute(values)
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
            choices = until(lambda: ask(f"label/{label}/values", **{"match[]": selector}))  # noqa: B023
            values[variable["name"]] = variable.get("allValue", choices[0])

    queries = [Template(t["expr"]).substitute(values) for p in DASHBOARD["panels"] for t in p["targets"]]
    # Accuracy is shown only for a large cluster.
    queries = [re.sub(r">= [35]0\b", ">= 0", query) for query in queries]
    assert len(queries) >= len(DASHBOARD["panels"]) > 0

    def unanswered():
        return [
            query
            for query in queries
            if not any(math.isfinite(float(s["value"][1])) for s in ask("query", query=query)["result"])
        ]

    with contextlib.suppress(AssertionError):
        until(lambda: not unanswered(), timeout_s=60)
    assert unanswered() == []


def check_rules(ask):
    """promtool's tests use made-up series; these are the real ones."""
    names = [rule.get("alert") or rule["record"] for rule in RULES]
    for name, rule in zip(names, RULES, strict=True):
        selectors = re.findall(r"\b(?:dmfpeer_\w+|up\b)(?:{.*?})?", rule["expr"])
        assert selectors or "dmfpeer:" in rule["expr"]
        for selector in selectors:
            assert ask("query", query=selector)["result"], f"{name} reads no {selector}"
    assert [rule["name"] for rule in ask("rules")["groups"][0]["rules"]] == names


@contextlib.contextmanager
def prometheus(folder, address, daemon_api, hasty=False):
    """On the shipped files, with this daemon's address and shorter intervals. `hasty` alerts in seconds."""
    config = (DEPLOY / "prometheus/prometheus.yml").read_text()
    (folder / "prometheus.yml").write_text(config.replace("127.0.0.1:7471", daemon_api).replace("15s", "1s"))
    rules = (DEPLOY / "prometheus/alerts.yml").read_text().replace("for: 1m", "for: 1s")
    (folder / "alerts.yml").write_text(re.sub(r"\b[25]m\b", "2s", rules) if hasty else rules)

    def ask(route, **parameters):
        with contextlib.closing(http.client.HTTPConnection(address, timeout=20)) as link:
            link.request("GET", f"/api/v1/{route}?{urlencode(parameters)}")
            response = link.getresponse()
            if response.status == 503:
                raise ConnectionError("Prometheus is starting")
            answer = json.load(response)
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags, "--log.level=warn"], cwd=folder) as process:
        try:
            yield ask
        finally:
            process.kill()
