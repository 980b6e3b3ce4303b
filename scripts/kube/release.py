"""One Helm release of the chart, and how to ask its daemons."""

import base64
import json
from pathlib import Path
from typing import Any

from cluster import CONTROL, IMAGE, NODES, Cluster, Failed, until

CHART = Path(__file__).resolve().parents[2] / "deploy/helm/dmfpeer"
NAMESPACE = "monitoring"


class Release:
    def __init__(self, cluster: Cluster, name: str, *values: str) -> None:
        self.name = name
        self._cluster, self._values = cluster, [f"image={IMAGE}", *values]

    def helm(self, verb: str, *arguments: object) -> str:
        return self._cluster.helm(verb, self.name, *arguments, "--namespace", NAMESPACE)

    def kubectl(self, *arguments: object, stdin: str = "") -> str:
        return self._cluster.kubectl("--namespace", NAMESPACE, *arguments, stdin=stdin)

    def apply(self, verb: str, *values: str) -> None:
        """Install or upgrade, and wait until every pod is new and ready."""
        self._values += values
        self.helm(verb, CHART, "--create-namespace", *(f"--set={value}" for value in self._values))
        self.wait_ready()

    def wait_ready(self) -> None:
        self.kubectl("rollout", "status", f"daemonset/{self.name}", "--timeout=5m")
        until("a ready pod on every node", lambda: sum(map(_is_ready, self.pods().values())) == len(NODES))

    def pods(self) -> dict[str, Any]:
        """By node."""
        found = self._cluster.get("pods", "-n", NAMESPACE, "-l", f"app.kubernetes.io/instance={self.name}")
        return {pod["spec"]["nodeName"]: pod for pod in found["items"] if "nodeName" in pod["spec"]}

    def containers(self) -> set[str]:
        """Their ids, which a restart changes."""
        return {pod["status"]["containerStatuses"][0]["containerID"] for pod in self.pods().values()}

    def execute(self, node: str, *command: str) -> str:
        return self.kubectl("exec", self.pods()[node]["metadata"]["name"], "--", *command)

    def log(self, node: str) -> str:
        return self.kubectl("logs", self.pods()[node]["metadata"]["name"])

    def ask_all(self, path: str) -> dict[str, Any]:
        """Every daemon's answer, by node. Asking from outside the pod adds no process to it."""
        answers = {}
        for node, pod in self.pods().items():
            # On the node's network the API is on its loopback.
            origin, host = (node, "127.0.0.1") if pod["spec"].get("hostNetwork") else (CONTROL, _address(pod))
            url = f"http://{host}:7471{path}"
            answers[node] = json.loads(
                self._cluster.in_network(origin, "curl", "-fsS", "--max-time", 10, url)
            )
        return answers

    def incidents(self) -> dict[str, list[Any]]:
        """Open and closed ones, by the node that lists them."""
        return {node: answer["incidents"] for node, answer in self.ask_all("/v1/incidents").items()}

    def keys(self) -> list[str]:
        secret = self._cluster.get("secret", f"{self.name}-key", "-n", NAMESPACE)
        return base64.b64decode(secret["data"]["cluster.key"]).decode().split()

    def set_keys(self, *keys: str) -> None:
        patch = json.dumps({"stringData": {"cluster.key": "\n".join(keys)}})
        self.kubectl("patch", "secret", f"{self.name}-key", "--patch-file=/dev/stdin", stdin=patch)


def _address(pod: Any) -> str:
    if "podIP" not in pod["status"]:
        raise Failed(f"{pod['metadata']['name']} has no address")
    return str(pod["status"]["podIP"])


def _is_ready(pod: Any) -> bool:
    ready = any(each["ready"] for each in pod["status"].get("containerStatuses", []))
    return ready and "deletionTimestamp" not in pod["metadata"]
