"""A throw-away Kubernetes cluster: a control plane and three nodes, each a container with no Docker network.

The only network is a bridge inside the control plane's container, so no packet can leave the cluster and the
machine's own network is untouched. The containers run this machine's /usr, for containerd, runc and iptables.
"""

import json
import os
import secrets
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

NODES = ("n1", "n2", "n3")
CONTROL = "control"
ADDRESSES = {CONTROL: "10.231.0.1"} | {node: f"10.231.0.1{node[1]}" for node in NODES}
POD_SUBNETS = {node: f"10.232.{node[1]}.0/24" for node in NODES}
SERVICE_SUBNET, API_SERVICE = "10.233.0.0/24", "10.233.0.1"
IMAGE, BUSYBOX = "check.invalid/dmfpeer:1", "check.invalid/busybox:1"

# What a kubelet and a container runtime need, which is less than --privileged gives.
NODE_PRIVILEGES = (
    *(f"--cap-add={name}" for name in ("SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE", "SYSLOG", "DAC_READ_SEARCH")),
    *(f"--security-opt={name}=unconfined" for name in ("seccomp", "systempaths", "apparmor")),
    "--device=/dev/kmsg:/dev/kmsg:r",
)
# The kubelet sets these for the whole machine, so each node gets plain files in their place.
PREPARE_NODE = """
mount --make-rshared /
for group in $(findmnt -nlo TARGET -t cgroup,cgroup2); do mount -o remount,bind,rw $group; done
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    cat /proc/sys/$key >/run/${key##*/}
    mount --bind /run/${key##*/} /proc/sys/$key
done
"""


class Failed(Exception):
    pass


def run(*command: object, stdin: str = "", env: dict[str, str] | None = None) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, env=env, timeout=600)
    if done.returncode:
        raise Failed(f"{' '.join(words)}: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout


def until(what: str, check: Callable[[], T | None], within_s: float = 120) -> T:
    """Poll until `check` gives something true. A command that fails meanwhile is tried again."""
    deadline, last = time.monotonic() + within_s, ""
    while time.monotonic() < deadline:
        try:
            if found := check():
                return found
        except Failed as error:
            last = f"; last error: {error}"
        time.sleep(1)
    raise Failed(f"waited {within_s:g} s for {what}{last}")


class Cluster:
    def __init__(self, tools: Path, folder: Path) -> None:
        self.folder, self._tools = folder, tools
        self._env = {
            "PATH": f"{tools}/bin:/usr/sbin:/usr/bin",
            "KUBECONFIG": str(folder / "kubeconfig"),
            "HOME": str(folder),
        }

    def container(self, host: str) -> str:
        return f"{self.folder.name}-{host}"

    def in_network(self, host: str, *command: object, stdin: str = "") -> str:
        """Run a program of this machine in that host's network namespace."""
        pid = (self.folder / host / "pid").read_text()
        return run("nsenter", "--target", pid, "--net", *command, stdin=stdin, env=self._env)

    def kubectl(self, *arguments: object, stdin: str = "") -> str:
        return self.in_network(CONTROL, "kubectl", *arguments, stdin=stdin)

    def helm(self, *arguments: object) -> str:
        return self.in_network(CONTROL, "helm", *arguments)

    def get(self, *arguments: object) -> Any:
        return json.loads(self.kubectl("get", "--output=json", *arguments))

    def start(self) -> None:
        self._write_credentials()
        self._start_container(CONTROL)
        for node in NODES:
            self._start_container(node, *NODE_PRIVILEGES)
        self._connect()
        self._start_control_plane()
        run("docker", "save", "--output", self.folder / "images.tar", IMAGE, BUSYBOX)
        for node in NODES:
            self._start_node(node)
        until("the nodes", lambda: self.kubectl("wait", "--for=condition=Ready", "node", *NODES), 180)
        until("the controllers", lambda: self.get("serviceaccount", "default"))

    def remove(self) -> None:
        if containers := run("docker", "ps", "-aq", f"--filter=label=cluster={self.folder.name}").split():
            run("docker", "rm", "--force", *containers)
        shutil.rmtree(self.folder)

    def _write(self, name: str, content: object) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _write_credentials(self) -> None:
        """One certificate is its own authority, and every component has the administrator's token."""
        folder, token = self.folder, secrets.token_hex(16)
        run(
            "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=check",
            "-addext", f"subjectAltName=IP:{ADDRESSES[CONTROL]},IP:{API_SERVICE}",
            "-keyout", folder / "api.key", "-out", folder / "api.crt",
        )  # fmt: skip
        self._write("tokens.csv", f"{token},admin,1,system:masters\n")
        server = {
            "server": f"https://{ADDRESSES[CONTROL]}:6443",
            "certificate-authority": f"{folder}/api.crt",
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "check",
            "contexts": [{"name": "check", "context": {"cluster": "check", "user": "admin"}}],
            "clusters": [{"name": "check", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
        }
        self._write("kubeconfig", config).chmod(0o600)

    def _start_container(self, host: str, *privileges: str) -> None:
        var = self.folder / host / "var"
        for name, mode in (("lib", 0o755), ("log", 0o755), ("tmp", 0o1777)):
            (var / name).mkdir(parents=True)
            (var / name).chmod(mode)
        os.symlink("../run", var / "run")
        run(
            "docker", "run", "--detach", "--name", self.container(host), "--hostname", host,
            f"--label=cluster={self.folder.name}", "--network=none", "--dns", ADDRESSES[CONTROL],
            "--cgroupns=private", "--tmpfs=/run:exec", *privileges,
            *(f"--volume={path}:{path}:ro" for path in ("/usr", "/etc/alternatives", self._tools)),
            f"--volume={self.folder}:{self.folder}", f"--volume={var}:/var", f"--workdir={self.folder}",
            *(f"--env={name}={value}" for name, value in self._env.items()),
            "dmfpeer-test-base", "sh", "-c", "sleep infinity & wait",  # a shell reaps the orphans
        )  # fmt: skip
        self._write(
            f"{host}/pid", run("docker", "inspect", "-f", "{{.State.Pid}}", self.container(host)).strip()
        )

    def _connect(self) -> None:
        def configure(host: str, link: str, *more: str) -> None:
            routes = [
                f"route add {POD_SUBNETS[node]} via {ADDRESSES[node]}" for node in NODES if node != host
            ]
            lines = [f"address add {ADDRESSES[host]}/24 dev {link}", f"link set {link} up", *routes, *more]
            self.in_network(host, "ip", "-batch", "-", stdin="\n".join(lines))

        self.in_network(CONTROL, "ip", "link", "add", "switch", "type", "bridge")
        configure(CONTROL, "switch")
        for node in NODES:
            pid = (self.folder / node / "pid").read_text()
            cable = f"link add {node} type veth peer eth0 netns {pid}\nlink set {node} master switch up"
            self.in_network(CONTROL, "ip", "-batch", "-", stdin=cable)
            configure(node, "eth0", f"route add default via {ADDRESSES[CONTROL]}")
            self.in_network(node, "sysctl", "net.ipv4.ip_forward=1")

    def _spawn(self, host: str, command: str) -> None:
        log = f"/var/log/{command.split()[0]}.log"
        run("docker", "exec", "--detach", self.container(host), "sh", "-c", f"exec {command} >{log} 2>&1")

    def _start_control_plane(self) -> None:
        address = ADDRESSES[CONTROL]
        self._spawn(CONTROL, "etcd --data-dir=/var/lib/etcd")
        # conda-forge's etcd 3.4 is too old for the watch cache.
        self._spawn(
            CONTROL,
            "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --watch-cache=false "
            f"--bind-address={address} --advertise-address={address} "
            f"--service-cluster-ip-range={SERVICE_SUBNET} "
            "--tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv "
            "--authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP "
            "--service-account-key-file=api.key --service-account-signing-key-file=api.key "
            "--service-account-issuer=https://kubernetes.default.svc",
        )
        until("the API server", lambda: self.kubectl("get", "--raw=/readyz"))
        alone = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
        self._spawn(CONTROL, f"kube-scheduler {alone}")
        self._spawn(
            CONTROL,
            f"kube-controller-manager {alone} --root-ca-file=api.crt "
            "--service-account-private-key-file=api.key",
        )
        plugin = f"kubernetes cluster.local {{\nkubeconfig {self.folder}/kubeconfig check\n}}"
        self._write("Corefile", f"cluster.local {{\nbind {address}\nerrors\n{plugin}\n}}\n")
        self._spawn(CONTROL, "coredns -conf Corefile")

    def _start_node(self, node: str) -> None:
        ipam = {"type": "host-local", "subnet": POD_SUBNETS[node], "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
        networks = self._write(f"{node}/cni/pods.conflist", network).parent
        plugins = self._tools / "containernetworking-plugins/usr/lib/cni"
        self._write(
            f"{node}/containerd.toml",
            'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\n'
            f'sandbox_image = "{BUSYBOX}"\nrestrict_oom_score_adj = true\ndisable_hugetlb_controller = true\n'
            f'cni = {{ bin_dir = "{plugins}", conf_dir = "{networks}" }}\n',
        )
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [ADDRESSES[CONTROL]],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            # The disk is this machine's, however full, and no image could be pulled again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%"},
            # How soon a changed Secret reaches a pod. The default is a minute.
            "syncFrequency": "10s",
        }
        self._write(f"{node}/kubelet.json", kubelet)
        inside = ("docker", "exec", self.container(node))
        run(*inside, "sh", "-ec", PREPARE_NODE)
        self._spawn(node, f"containerd --config {node}/containerd.toml")
        until(
            "containerd", lambda: run(*inside, "ctr", "--namespace=k8s.io", "images", "import", "images.tar")
        )
        self._spawn(
            node, f"kubelet --config={node}/kubelet.json --kubeconfig=kubeconfig --node-ip={ADDRESSES[node]}"
        )
        # The zeros keep it from changing the machine's connection tracking.
        self._spawn(
            node,
            "kube-proxy --kubeconfig=kubeconfig --oom-score-adj=0 --conntrack-max-per-core=0 "
            "--conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0",
        )
