"""In a pod the daemon follows a mounted Secret and its node's labels, and answers the kubelet."""

import json
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dmfpeer.daemon import kubernetes
from dmfpeer.daemon.settings import load_settings
from dmfpeer.daemon.transport.keys import generate_key
from dmfpeer.errors import DmfpeerError, InputError
from tests.daemon.harness import patched, until

ZONE = "topology.kubernetes.io/zone"


def certify(folder):
    """Write the key and the certificate of a server at 127.0.0.1 that is its own authority."""
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        f"{request} -keyout ca.key -out ca.crt".split(), cwd=folder, check=True, capture_output=True
    )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers["Authorization"] == f"Bearer {self.server.token}"
        known = self.path.partition("?")[0] == "/api/v1/nodes/n1"
        self.send_response(403 if not allowed else 200 if known else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"metadata": {"name": "n1", "labels": self.server.labels}}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(tmp_path, monkeypatch):
    """An API server with the node n1. This process and its children have a service account for it."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl program")
    certify(tmp_path)
    (tmp_path / "token").write_text("first")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.crt", tmp_path / "ca.key")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.token, server.labels = "first", {ZONE: "a", "role": "db", "unlisted": "x"}
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
        monkeypatch.setattr(kubernetes, "ACCOUNT", tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def mount(folder, *keys):
    """As the kubelet does it: the file is a link that never changes, through a link that does."""
    version = folder / generate_key().encode().hex()
    version.mkdir()
    (version / "cluster.key").write_text("\n".join(keys))
    (folder / "..new").symlink_to(version)
    (folder / "..new").replace(folder / "..data")


def test_a_pod_follows_its_secret_and_its_nodes_labels(mesh, api, tmp_path):
    """One test, since starting a daemon is most of its time."""
    old, new, metrics = generate_key(), generate_key(), f"{mesh.new_host()}:{mesh.new_port()}"
    mount(tmp_path, old)
    (tmp_path / "mounted.key").symlink_to("..data/cluster.key")
    account = f"import pathlib, dmfpeer.daemon.kubernetes as k\nk.ACCOUNT = pathlib.Path({str(tmp_path)!r})"
    pod = mesh.start(
        "n1", f"--key-file={tmp_path}/mounted.key", "--reload-every=0.1", "--interval=0.02",
        f"--node-label=zone={ZONE}", "--node-label=role=role", "--node-label=rack=rack", "--tag=role=web",
        f"--metrics={metrics}", f"--join={mesh.new_host()}:{mesh.new_port()}", launcher=patched(account),
    )  # fmt: skip
    first = until(pod.status)
    assert first["tags"] == {"zone": "a", "role": "web"}
    paths = ("/healthz", "/readyz", "/v1/status", "/")
    assert [pod.http(path, address=metrics)[0] for path in paths] == [200, 503, 404, 404]

    api.token = "second"
    mount(tmp_path, "no key")
    until(lambda: "not a cluster key" in pod.problems() and "'get' nodes" in pod.problems())
    assert all(pod.status()[field] == first[field] for field in ("tags", "key_fingerprints"))

    api.labels |= {ZONE: "b", "rack": "7"}
    (tmp_path / "token").write_text("second")
    mount(tmp_path, new, old)
    until(lambda: pod.status()["key_fingerprints"][1:] == first["key_fingerprints"])
    until(lambda: pod.status()["tags"] == {"zone": "b", "rack": "7", "role": "web"})
    assert "reload" not in pod.problems()
    assert "labels" not in pod.problems()
    assert pod.log.count("reloaded;") == 1


def test_labels_that_cannot_be_read_say_why(api, tmp_path, monkeypatch):
    with pytest.raises(DmfpeerError, match="404; --name must be the name of the node"):
        kubernetes.node_tags("n2", {"zone": ZONE})
    certify(tmp_path)
    with pytest.raises(DmfpeerError, match="certificate verify failed"):
        kubernetes.node_tags("n1", {"zone": ZONE})
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    with pytest.raises(DmfpeerError, match="works only in a pod"):
        kubernetes.node_tags("n1", {"zone": ZONE})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"node_label": ["zone"]}, "KEY=LABEL"),
        ({"node_label": ["zone=two words"]}, "not the key of a label"),
        ({"reload_every": "-1"}, "or 0 for never"),
        ({"reload_every": "nan"}, "or 0 for never"),
    ],
)
def test_wrong_settings(flags, words):
    with pytest.raises(InputError, match=words):
        load_settings({"key_file": "key", **flags}, {})
