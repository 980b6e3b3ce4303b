"""Tags from the labels of this peer's Kubernetes node, read with the pod's service account."""

import http.client
import os
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import msgspec

from dmfpeer.errors import DmfpeerError

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT_S = 10.0
# The metadata alone: a whole node also lists its images, which is many times as long.
_ACCEPT = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_ADVICE = {
    403: "; let the pod's service account 'get' nodes",
    404: "; --name must be the name of the node",
}


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}


class _Node(msgspec.Struct):
    metadata: _Metadata


def node_tags(node: str, wanted: Mapping[str, str]) -> dict[str, str]:
    """`wanted` gives the label for each tag, and one that the node lacks gives no tag. Blocks."""
    try:
        labels = _labels(node)
    except (OSError, ValueError, http.client.HTTPException, msgspec.DecodeError) as error:
        raise DmfpeerError(f"cannot read the labels of the Kubernetes node {node}: {error}") from None
    return {tag: labels[label] for tag, label in wanted.items() if label in labels}


def _labels(node: str) -> dict[str, str]:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        raise ValueError("KUBERNETES_SERVICE_HOST and _PORT are not set; --node-label works only in a pod")
    token = (ACCOUNT / "token").read_text().strip()  # each time, since the kubelet renews it
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=(ACCOUNT / "ca.crt").read_text())
    link = http.client.HTTPSConnection(host, int(port), timeout=TIMEOUT_S, context=tls)
    try:
        # Version 0 lets the API server answer from its cache.
        path = f"/api/v1/nodes/{quote(node, safe='')}?resourceVersion=0"
        link.request("GET", path, headers={"Authorization": f"Bearer {token}", "Accept": _ACCEPT})
        answer = link.getresponse()
        if answer.status != 200:
            raise ValueError(f"the API server answers {answer.status}{_ADVICE.get(answer.status, '')}")
        return msgspec.json.decode(answer.read(), type=_Node).metadata.labels
    finally:
        link.close()
