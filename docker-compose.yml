# A synthetic fleet of 36 peers, each in its own container, with a delay for each pair. See docs/testbed.md.
# After a minute it slows two regions for a while, and shows dmfpeer naming them; OPTIONS=--no-demo skips that.
#
#   docker compose up                                     API :7471, Prometheus :9090, Grafana :3000
#   docker compose exec testbed dmfpeer incidents
#   docker compose exec testbed dmfpeer testbed report    also: slow, loss, cut, partition, heal, kill
#   PEERS=12 MATRIX=./rtt.csv docker compose up
#
# docker-compose 1.29 reads this file too. It knows no :+ in a variable, and refuses keys that are newer than it.

x-dmfpeer: &dmfpeer
  image: ${DMFPEER_IMAGE:-dmfpeer:local}
  pull_policy: never
  user: root
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  healthcheck:
    test: [CMD, curl, --silent, --show-error, --fail, "http://127.0.0.1:7471/healthz"]
    interval: 15s
    start_period: 5m

services:
  # The router between the peers. It delays each pair with tc-netem, or in user space where the kernel has
  # none, and makes the cluster key. It also forwards port 7471 to the first peer's API.
  testbed:
    <<: *dmfpeer
    pull_policy: build
    build:
      context: .
      args:
        BASE: ${BASE_IMAGE:-python:3.12-slim}
    # The shell adds the matrix's path, if there is one.
    command: >-
      sh -c 'exec "$$@" $${MATRIX:+"/matrix/data/$$MATRIX"}' sh
      dmfpeer testbed start --containers --keep --peers ${PEERS:-36} ${OPTIONS:-}
    environment:
      MATRIX: ${MATRIX:-}
    secrets:
      - source: matrix
        target: /matrix/data/${MATRIX:-none}
    cap_add: [NET_ADMIN, NET_RAW, SYS_NICE, CHOWN, DAC_OVERRIDE]
    sysctls: [net.ipv4.ip_forward=1]
    ipc: shareable
    ports:
      - 127.0.0.1:${API_PORT:-7471}:7471
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000

  # Each brings up its one link, to the router, then drops every capability and runs the daemon as nobody.
  peer:
    <<: *dmfpeer
    command: python3 -m dmfpeer.testbed.guest
    deploy:
      replicas: ${PEERS:-36}
    network_mode: none
    ipc: service:testbed  # which also has Compose start the peers after it, and restart them with it
    cap_add: [NET_ADMIN, SETUID, SETGID, SETPCAP]
    sysctls: [net.ipv4.ping_group_range=65534 65534]

  # These two share the router's network, from which every peer is reachable with no delay or fault.
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    user: "65534"
    network_mode: service:testbed
    tmpfs: ["/prometheus:uid=65534"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    network_mode: service:testbed
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro

# Unlike a volume, this takes any form of path in each version of Compose, and a missing file is never created.
secrets:
  matrix:
    file: ${MATRIX:-docker-compose.yml}  # any file will do when there is no matrix
