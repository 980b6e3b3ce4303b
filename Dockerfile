# The image of docker-compose.yml. BASE is any Debian or Ubuntu image with Python 3.11 or later.
ARG BASE=python:3.12-slim
FROM ${BASE}

# iproute2 builds and shapes the links; curl is for the health check.
RUN command -v tc && command -v curl || { apt-get update \
    && apt-get install --yes --no-install-recommends iproute2 curl && rm -rf /var/lib/apt/lists/*; }

# The dependencies have a layer of their own, so that a change to the source rebuilds in seconds.
ENV PATH=/opt/dmfpeer/bin:$PATH
COPY pyproject.toml /src/
RUN python3 -m venv /opt/dmfpeer && /opt/dmfpeer/bin/python -c \
    'import tomllib; print(*tomllib.load(open("/src/pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
    >/src/requirements.txt && /opt/dmfpeer/bin/pip install --no-cache-dir --quiet -r /src/requirements.txt
# Later wheels of numpy need an x86-64-v2 CPU, which QEMU's kvm64 and qemu64 are not.
RUN python -c 'import numpy' || pip install --no-cache-dir --quiet 'numpy<2.4'

COPY README.md /src/
COPY dmfpeer /src/dmfpeer
RUN pip install --no-cache-dir --quiet /src

USER 65534:65534
CMD ["dmfpeer", "--help"]
