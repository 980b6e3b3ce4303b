# The production image: the daemon and its commands. From the root of a clone:
#   docker build --file deploy/Dockerfile --tag dmfpeer .
# BASE is any Linux image with glibc and Python 3.11 to 3.14.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md /src/
COPY dmfpeer /src/dmfpeer
# Later wheels of numpy need an x86-64-v2 CPU, and the machine that builds cannot tell what every node has.
RUN python3 -m venv /opt/dmfpeer \
    && /opt/dmfpeer/bin/pip install --no-cache-dir --quiet /src 'numpy<2.4' \
    && /opt/dmfpeer/bin/pip uninstall --quiet --yes pip setuptools \
    && find /opt/dmfpeer -type d -name tests -prune -exec rm -r {} +

FROM ${BASE}
COPY --from=build /opt/dmfpeer /opt/dmfpeer
ENV PATH=/opt/dmfpeer/bin:$PATH DMFPEER_STATE_DIR=/var/lib/dmfpeer
# Python's own images ship no bytecode, and a read-only container would compile these modules at every start.
RUN env -u PYTHONDONTWRITEBYTECODE python -c 'import dmfpeer.cli, dmfpeer.daemon.service, dmfpeer.daemon.dns.server' \
    && install -d -o 65534 -g 65534 -m 700 /var/lib/dmfpeer

USER 65534:65534
ENTRYPOINT ["dmfpeer"]
CMD ["--help"]
