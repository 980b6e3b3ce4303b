"""The scrape configuration, alert rules and dashboard, on a real Prometheus that scrapes real peers."""

import contextlib
import http.client
import json
import math
import re
import shutil
import subprocess
from pathlib import Path
from string import Template
from urllib.parse import urlencode

import pytest
import yaml

from tests.daemon.harness import Mesh, until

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
    assert set(tested) == {rule["alert"] for rule in RULES}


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
            check_dashboard(ask)
            check_rules(ask)
        promtool("check", "metrics", stdin=daemons[0].http("/metrics")[2])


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
    for rule in RULES:
        selectors = re.findall(r"\b(?:dmfpeer_\w+|up\b)(?:{.*?})?", rule["expr"])
        assert selectors
        for selector in selectors:
            assert ask("query", query=selector)["result"], f"{rule['alert']} reads no {selector}"
    assert [rule["name"] for rule in ask("rules")["groups"][0]["rules"]] == [rule["alert"] for rule in RULES]


@contextlib.contextmanager
def prometheus(folder, address, daemon_api):
    """On the shipped configuration, with this daemon's address and shorter intervals."""
    config = (DEPLOY / "prometheus/prometheus.yml").read_text()
    (folder / "prometheus.yml").write_text(config.replace("127.0.0.1:7471", daemon_api).replace("15s", "1s"))
    shutil.copy(DEPLOY / "prometheus/alerts.yml", folder)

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
