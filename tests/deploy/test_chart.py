"""The Helm chart, linted and rendered. scripts/check-kubernetes runs it on a real cluster."""

import base64
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from dmfpeer import __version__
from dmfpeer.cli.run import run
from dmfpeer.daemon.settings import load_settings
from dmfpeer.daemon.transport.keys import read_keys

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="needs the helm program")

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm/dmfpeer"
OPTIONS = "networkPolicy.enabled=true,podMonitor.enabled=true,prometheusRule.enabled=true"


def helm(*arguments):
    offline = ["helm", "--kubeconfig=/dev/null", *map(str, arguments)]
    return subprocess.run(offline, capture_output=True, text=True, timeout=60)


def render(values="", release="dmfpeer"):
    """The objects, by kind and name."""
    done = helm("template", release, CHART, "--namespace=ops", f"--set=image=dmfpeer:1,{values}")
    assert done.returncode == 0, done.stderr
    found = filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in found}


def pod_of(objects):
    (pod,) = (each["spec"]["template"]["spec"] for each in objects.values() if each["kind"] == "DaemonSet")
    return pod


def settings_of(objects, address="192.0.2.7"):
    """What the daemon makes of the container's arguments."""
    (container,) = pod_of(objects)["containers"]
    command, *words = (
        w.replace("$(NODE_NAME)", "n1").replace("$(POD_IP)", address) for w in container["args"]
    )
    assert command == run.name
    return load_settings(run.make_context(command, words).params, {})


def test_the_chart_lints_and_has_the_programs_version():
    done = helm("lint", "--strict", CHART, f"--set=image=dmfpeer:1,{OPTIONS}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_the_defaults(tmp_path):
    objects = render()
    assert set(objects) == {
        "DaemonSet/dmfpeer", "Service/dmfpeer", "Service/dmfpeer-seeds", "Secret/dmfpeer-key",
        "ServiceAccount/dmfpeer", "ClusterRole/dmfpeer.ops", "ClusterRoleBinding/dmfpeer.ops",
    }  # fmt: skip
    assert objects["ClusterRole/dmfpeer.ops"]["rules"] == [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}
    ]
    service = objects["Service/dmfpeer"]["spec"]
    assert (service["type"], service["internalTrafficPolicy"]) == ("ClusterIP", "Local")

    pod, settings = pod_of(objects), settings_of(objects, "2001:db8::7")
    (container,) = pod["containers"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert (settings.name, settings.listen, settings.join) == (
        "n1",
        ("2001:db8::7", 7470),
        (("dmfpeer-seeds", 7470),),
    )
    assert settings.api_hosts == ("dmfpeer.ops", "dmfpeer.ops.svc", "dmfpeer.ops.svc.cluster.local")
    assert settings.node_labels == {key: f"topology.kubernetes.io/{key}" for key in ("region", "zone")}
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert {ports[port["targetPort"]] for port in service["ports"]} == {settings.api.port, settings.dns.port}
    probes = (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness"))
    assert {probe["port"] for probe in probes} == {settings.metrics.port}

    (tmp_path / "key").write_bytes(base64.b64decode(objects["Secret/dmfpeer-key"]["data"]["cluster.key"]))
    assert len(read_keys(tmp_path / "key")) == 1


def test_on_the_nodes_network_only_the_peer_port_is_open_unless_more_is_asked_for():
    objects = render("hostNetwork=true")
    settings = settings_of(objects)
    assert (settings.api.host, settings.metrics.host, settings.dns) == ("127.0.0.1", "127.0.0.1", None)
    assert pod_of(objects)["containers"][0]["readinessProbe"]["httpGet"]["host"] == "127.0.0.1"
    assert "Service/dmfpeer" not in objects

    objects = render("hostNetwork=true,service.enabled=true,podMonitor.enabled=true")
    settings = settings_of(objects)
    assert all(address.wildcard for address in (settings.api, settings.metrics, settings.dns))
    assert "Service/dmfpeer" in objects


def test_the_least_that_it_can_run_with():
    objects = render(
        "nodeLabels.zone=null,nodeLabels.region=null,key.existingSecret=mine,state.hostPath=,service.enabled=false"
    )
    assert set(objects) == {"DaemonSet/dmfpeer", "Service/dmfpeer-seeds", "ServiceAccount/dmfpeer"}
    pod = pod_of(objects)
    assert pod["automountServiceAccountToken"] is False
    key, state = pod["volumes"]
    assert (key["secret"]["secretName"], state) == ("mine", {"name": "state", "emptyDir": {}})
    assert settings_of(objects).api.host == "127.0.0.1"


def test_the_rules_are_those_of_the_rules_file_for_the_job_that_is_scraped():
    objects = render(f"{OPTIONS},networkPolicy.clients=null,nodeLabels.rack=example.com/rack", release="pods")
    rules = (DEPLOY / "prometheus/alerts.yml").read_text().replace('job="dmfpeer"', 'job="pods-dmfpeer"')
    assert objects["PrometheusRule/pods-dmfpeer"]["spec"] == yaml.safe_load(rules)
    (endpoint,) = objects["PodMonitor/pods-dmfpeer"]["spec"]["podMetricsEndpoints"]
    labels = {each.get("targetLabel"): each for each in endpoint["relabelings"]}
    assert labels["job"]["replacement"] == "pods-dmfpeer"
    assert labels["tag_rack"]["sourceLabels"] == ["__meta_kubernetes_node_label_example_com_rack"]
    # With no clients there is no rule for them, since one with an empty list would let everyone in.
    peers, scrapers = objects["NetworkPolicy/pods-dmfpeer"]["spec"]["ingress"]
    assert peers["from"] == [{"podSelector": objects["DaemonSet/pods-dmfpeer"]["spec"]["selector"]}]
    assert scrapers["ports"] == [{"port": 9470, "protocol": "TCP"}]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("image=", "set image to one built from deploy/Dockerfile"),
        ("hostnetwork=true", "hostnetwork"),
        ("ports.dns=53", "1,?024"),
        ("ports.dns=7471", "four different numbers"),
        ("hostNetwork=true,networkPolicy.enabled=true", "use the nodes' firewall"),
    ],
)
def test_wrong_values_are_refused(values, words):
    done = helm("template", CHART, f"--set=image=dmfpeer:1,{values}")
    assert done.returncode
    assert re.search(words, done.stderr)
