# The image of docker-compose.yml. BASE is any Debian or Ubuntu image with Python 3.11 or later.
ARG BASE=python:3.12-slim
FROM ${BASE}

# iproute2 builds and shapes the links; curl is for the health check.
RUN command -v tc && command -v curl || { apt-get update \
    && apt-get install --yes --no-install-recommends iproute2 curl && rm -rf /var/lib/apt/lists/*; }

COPY pyproject.toml README.md /src/
COPY dmfpeer /src/dmfpeer
RUN python3 -m venv /opt/dmfpeer && /opt/dmfpeer/bin/pip install --no-cache-dir --quiet /src
ENV PATH=/opt/dmfpeer/bin:$PATH

USER 65534:65534
CMD ["dmfpeer", "--help"]
