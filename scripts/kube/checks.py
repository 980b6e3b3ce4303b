"""What the chart must do on a real cluster. Each check builds on the one before, and returns what it saw."""

import json
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from cluster import ADDRESSES, BUSYBOX, CONTROL, IMAGE, NODES, POD_SUBNETS, Cluster, Failed, run, until
from release import CHART, NAMESPACE, Release

READY_WITHIN_S = 60
# Longer than it takes to name a death or a cut.
QUIET_S = 45
LOSS_PERCENT = 20
TAGS = {node: {"region": "lab", "zone": f"zone-{node}"} for node in NODES}


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise Failed(f"{what}: expected {wanted!r}, found {found!r}")


class Checks:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pods = Release(cluster, "dmfpeer")
        self._hosts = Release(cluster, "dmfpeer-host", "hostNetwork=true")

    def in_order(self) -> list[Callable[[], str]]:
        return [
            self.install, self.privileges, self.own_node, self.host_network, self.resources, self.new_address,
            self.upgrade, self.tags, self.key_rotation, self.drain, self.loss, self.uninstall,
        ]  # fmt: skip

    def evidence(self) -> str:
        kubectl = self._pods.kubectl
        return kubectl("get", "events,pods", "--output=wide") + kubectl(
            "logs", "--selector=app.kubernetes.io/name=dmfpeer", "--prefix", "--tail=30"
        )

    def install(self) -> str:
        for node, tags in TAGS.items():
            labels = (f"topology.kubernetes.io/{key}={value}" for key, value in tags.items())
            self._cluster.kubectl("label", "node", node, *labels)
        began = time.monotonic()
        self._pods.apply("install")
        if (took_s := time.monotonic() - began) > READY_WITHIN_S:
            raise Failed(f"the pods took {took_s:.0f} s to be ready")
        self._wait_meshed(self._pods)
        version = self._cluster.get("node", NODES[0])["status"]["nodeInfo"]["kubeletVersion"]
        return f"with no value but the image, {len(NODES)} pods were ready in {took_s:.0f} s, on {version}"

    def privileges(self) -> str:
        status = self._pods.execute("n1", "cat", "/proc/1/status").splitlines()
        process = {line.split()[0]: line.split()[1:2] for line in status}
        found = [process[field][0] for field in ("Uid:", "CapBnd:", "NoNewPrivs:")]
        expect(found, ["65534", "0" * 16, "1"], "user, capabilities and no-new-privileges")
        mounts = [line.split() for line in self._pods.execute("n1", "cat", "/proc/1/mounts").splitlines()]
        expect([mount[3][:2] for mount in mounts if mount[1] == "/"], ["ro"], "the root file system")

        def rights(account: str) -> set[str]:
            user = f"--as=system:serviceaccount:{NAMESPACE}:{account}"
            lines = self._pods.kubectl("auth", "can-i", "--list", user).splitlines()
            return {" ".join(line.split()) for line in lines}

        expect(rights("dmfpeer") - rights("default"), {"nodes [] [] [get]"}, "rights in the Kubernetes API")
        services = self._cluster.get("services", "-n", NAMESPACE)["items"]
        expect({service["spec"]["type"] for service in services}, {"ClusterIP"}, "the Services' types")

        # The API server judges the other values too, and turns a warning of its admission into a failure.
        self._cluster.kubectl("create", "namespace", "strict")
        self._cluster.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/warn=restricted")
        values = f"--set=image={IMAGE},state.hostPath=,networkPolicy.enabled=true"
        manifest = self._cluster.helm("template", "dmfpeer", CHART, "--namespace=strict", values)
        self._cluster.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f-", stdin=manifest)
        return "not root, read-only, no capability, only 'get nodes'; 'restricted' without the hostPath"

    def own_node(self) -> str:
        names = [f"dmfpeer.{NAMESPACE}{end}" for end in ("", ".svc", ".svc.cluster.local", ":7471")]
        for node in NODES:
            placed = json.dumps({"spec": {"nodeName": node, "terminationGracePeriodSeconds": 0}})
            self._pods.kubectl("run", f"client-{node}", f"--image={BUSYBOX}", f"--overrides={placed}")
        self._pods.kubectl("wait", "--for=condition=Ready", "--timeout=2m", "pods", "--selector=run")
        for node in NODES:

            def client(*command: str, node: str = node) -> str:
                return self._pods.kubectl("exec", f"client-{node}", "--", "/busybox", *command)

            for name in ["dmfpeer", *names]:
                answer = json.loads(client("wget", "-qO-", f"http://{name}/v1/distance?to=n1"))
                expect(answer["from"], node, f"who answers a pod on {node} as {name}")
            # Each daemon gives itself as the domain's name server.
            server = client("nslookup", "-type=ns", "dmfpeer.internal", names[0]).split()[-1]
            expect(server, f"{node}.host.dmfpeer.internal", f"who answers DNS on {node}")
            address = client("nslookup", "-type=a", "zone-n2.zone.tag.dmfpeer.internal", names[0]).split()[-1]
            expect(address, self._pods.pods()["n2"]["status"]["podIP"], "the member in zone-n2")
        self._pods.kubectl("delete", "pods", "--selector=run")
        return (
            f"a pod on each node had its own daemon's answer by DNS, and by HTTP under {len(names) + 1} names"
        )

    def host_network(self) -> str:
        self._hosts.apply("install")
        self._wait_meshed(self._hosts)
        for node, status in self._hosts.ask_all("/v1/status").items():
            expect(status["address"], f"{ADDRESSES[node]}:7470", "the address on the node's network")
            sockets = map(str.split, self._cluster.in_network(node, "ss", "-Hlntup").splitlines())
            bound = {words[4] for words in sockets if '"dmfpeer"' in words[-1]}
            expect(bound, {status["address"], "127.0.0.1:7471", "127.0.0.1:9470"}, f"open ports on {node}")
        return "a second release runs beside the first, with only its peer port open on the nodes"

    def resources(self) -> str:
        def usage(node: str) -> tuple[float, float, float]:
            """The time, the CPU seconds so far, and the working set in MiB."""
            summary = json.loads(
                self._cluster.kubectl("get", f"--raw=/api/v1/nodes/{node}/proxy/stats/summary")
            )
            name = self._pods.pods()[node]["metadata"]["name"]
            (pod,) = (pod for pod in summary["pods"] if pod["podRef"]["name"] == name)
            cpu, memory = pod["cpu"], pod["memory"]
            at = datetime.fromisoformat(cpu["time"]).timestamp()
            return at, cpu["usageCoreNanoSeconds"] / 1e9, memory["workingSetBytes"] / 2**20

        before = list(map(usage, NODES))
        time.sleep(60)
        after = list(map(usage, NODES))
        millicores = max(1000 * (b[1] - a[1]) / (b[0] - a[0]) for a, b in zip(before, after, strict=True))
        mebibytes = max(each[2] for each in after)
        asked = self._pods.pods()["n1"]["spec"]["containers"][0]["resources"]["requests"]
        used = f"{millicores:.1f}m of CPU and {mebibytes:.0f}Mi of memory, against requests of {asked}"
        if millicores > int(asked["cpu"][:-1]) or mebibytes > int(asked["memory"][:-2]):
            raise Failed(f"a pod uses {used}")
        return f"the busiest pod uses {used}"

    def new_address(self) -> str:
        def resumed() -> Any:
            """A peer that started afresh has had at most one update a second."""
            status = self._pods.ask_all("/v1/status").get("n2", {})
            vectors = status.get("vectors")
            return vectors and vectors["updates"] > status["uptime_s"] + 1 and status

        old = self._pods.pods()["n2"]
        self._pods.kubectl("delete", "pod", old["metadata"]["name"])
        uptime_s = until("n2 to take back its vectors", resumed)["uptime_s"]
        self._pods.wait_ready()
        was, now = old["status"]["podIP"], self._pods.pods()["n2"]["status"]["podIP"]
        expect(now != was, True, "whether the pod has a new address")
        self._wait_meshed(self._pods)
        self._expect_quiet()
        return f"n2 went from {was} to {now}, and had its vectors back within {uptime_s:.0f} s; no incident"

    def upgrade(self) -> str:
        keys, containers, began = self._pods.keys(), self._pods.containers(), time.monotonic()
        self._pods.apply("upgrade", "nodeLabels.rack=example.com/rack")
        took_s = time.monotonic() - began
        expect(self._pods.containers() & containers, set(), "pods that were not replaced")
        expect(self._pods.keys() == keys, True, "whether the key was kept")
        self._wait_meshed(self._pods)
        self._expect_quiet()
        return f"every pod was replaced in {took_s:.0f} s, with the same key and no incident"

    def tags(self) -> str:
        def seen_by_all(wanted: dict[str, dict[str, str]]) -> bool:
            answers = self._pods.ask_all("/v1/peers").values()
            return all({peer["name"]: peer["tags"] for peer in each["peers"]} == wanted for each in answers)

        expect(seen_by_all(TAGS), True, "whether every daemon has each node's region and zone")
        self._cluster.kubectl("label", "node", "n1", "example.com/rack=7")
        began = time.monotonic()
        until("the new label", lambda: seen_by_all(TAGS | {"n1": TAGS["n1"] | {"rack": "7"}}))
        return f"regions and zones are tags, and a new label was one in {time.monotonic() - began:.0f} s"

    def key_rotation(self) -> str:
        def held_by_all(before: list[str]) -> list[str] | None:
            """The fingerprints, once every daemon has the same new ones."""
            one, *others = (each["key_fingerprints"] for each in self._pods.ask_all("/v1/status").values())
            return one if one != before and all(other == one for other in others) else None

        (old,), new = self._pods.keys(), self._pods.execute("n1", "dmfpeer", "keygen").strip()
        containers, began, held = self._pods.containers(), time.monotonic(), [held_by_all([]) or []]
        for keys in ([old, new], [new, old], [new]):
            self._pods.set_keys(*keys)
            held.append(until("every daemon to have the keys", lambda: held_by_all(held[-1])))
        took_s = time.monotonic() - began
        first, second = held[1][0], held[1][-1]
        expect(held, [[first], [first, second], [second, first], [second]], "the keys at each step")
        expect(self._pods.containers(), containers, "the containers")
        self._expect_quiet()
        self._pods.helm("rollback", 1)
        self._pods.wait_ready()
        expect(self._pods.keys() == [new], True, "whether a rollback kept the new key")
        self._wait_meshed(self._pods)
        return f"three steps took {took_s:.0f} s, with no restart and no incident; a rollback kept the key"

    def drain(self) -> str:
        """A drain leaves a DaemonSet's pods running, so a taint evicts them before the node goes."""
        kubectl, releases = self._cluster.kubectl, (self._pods, self._hosts)
        kubectl("drain", "n3", "--ignore-daemonsets")
        kubectl("taint", "node", "n3", "maintenance:NoExecute")
        until("the eviction", lambda: all("n3" not in release.pods() for release in releases))
        self._cluster.in_network(CONTROL, "ip", "link", "set", "n3", "down")
        self._expect_quiet()
        for release in releases:
            members = [each["members"]["left"] for each in release.ask_all("/v1/status").values()]
            expect(members, [1, 1], "members that have left")
        self._cluster.in_network(CONTROL, "ip", "link", "set", "n3", "up")
        kubectl("taint", "node", "n3", "maintenance-")
        kubectl("uncordon", "n3")
        for release in releases:
            release.wait_ready()
            self._wait_meshed(release)
        self._expect_quiet()
        return f"n3 was drained, unplugged for {QUIET_S} s and brought back, with no incident"

    def loss(self) -> str:
        """Only what n2 forwards to its pods is lost, so the nodes' own network is sound."""
        rule = f"ip daddr {POD_SUBNETS['n2']} numgen random mod 100 < {LOSS_PERCENT} drop"
        table = f"table ip fault {{ chain forward {{ type filter hook forward priority 0; {rule}; }}; }}"

        def listed_by_all(state: str) -> Any:
            lists = list(self._pods.incidents().values())
            wanted = [("loss", ["n2"], None, state)]
            found = [[(i["kind"], i["hosts"], i["others"], i["state"]) for i in each] for each in lists]
            return all(each == wanted for each in found) and lists[0][0]

        self._cluster.in_network("n2", "nft", table)
        began = time.monotonic()
        summary = until("one incident that names n2", lambda: listed_by_all("open"), 300)["summary"]
        named_s = time.monotonic() - began
        self._cluster.in_network("n2", "nft", "delete table ip fault")
        began = time.monotonic()
        until("the incident to close", lambda: listed_by_all("closed"), 300)
        expect(self._hosts.incidents(), {node: [] for node in NODES}, "incidents on the nodes' network")
        return (
            f"{LOSS_PERCENT}% on n2's pods was named by all in {named_s:.0f} s ({summary!r}), and closed "
            f"{time.monotonic() - began:.0f} s after the repair; the nodes' network had no incident"
        )

    def uninstall(self) -> str:
        kinds = self._cluster.kubectl("api-resources", "--verbs=list", "--output=name").split()
        kinds = [kind for kind in kinds if not kind.startswith("events")]  # which expire by themselves

        def left() -> list[str]:
            found = self._cluster.kubectl("get", ",".join(kinds), "--all-namespaces", "--output=name")
            return sorted(name for name in found.split() if "dmfpeer" in name)

        for release in (self._pods, self._hosts):
            release.helm("uninstall")
        until("the pods to end", lambda: not (self._pods.pods() or self._hosts.pods()))
        expect(left(), ["secret/dmfpeer-host-key", "secret/dmfpeer-key"], "what is left in the cluster")
        for node in NODES:
            folders = run("ls", self._cluster.folder / node / "var/tmp").split()
            expect(set(folders), {f"dmfpeer.{NAMESPACE}", f"dmfpeer-host.{NAMESPACE}"}, f"{node}'s /var/tmp")
        return "only each release's key and its folder in each node's /var/tmp are left"

    def _wait_meshed(self, release: Release) -> None:
        def meshed() -> bool:
            for node, status in release.ask_all("/v1/status").items():
                expect(status["measured"], sorted(set(NODES) - {node}), f"{node} has measured")
                expect(status["problems"], [], f"problems on {node}")
            return True

        until("the daemons to measure each other", meshed)

    def _expect_quiet(self) -> None:
        time.sleep(QUIET_S)
        for release in (self._pods, self._hosts):
            summaries = [each["summary"] for listed in release.incidents().values() for each in listed]
            expect(summaries, [], f"incidents of {release.name}")
