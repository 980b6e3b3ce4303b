# Tested by alerts_test.yml: promtool test rules alerts_test.yml
groups:
  - name: dmfpeer
    rules:
      # With no target, no other rule has anything to judge.
      - alert: DmfpeerNoTargets
        expr: absent(up{job="dmfpeer"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus scrapes no member: the daemon that lists them is down, or none has --metrics"

      - alert: DmfpeerDiscoveryDown
        expr: up{job="dmfpeer-discovery"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The daemon at {{ $labels.instance }} is down, so Prometheus hears of no change of members"

      # The cluster forgets a dead host, which then stops being a target. This remembers it: 1 while it is
      # down, then a single 0 when it returns. A host that stops cleanly fails a scrape or two at most, and
      # one whose metrics port alone is closed is not dead.
      - record: dmfpeer:host_dead
        expr: >-
          (
            1 + max_over_time(up{job="dmfpeer"}[2m]) == 1
            and up{job="dmfpeer"} offset 2m
            and up{job="dmfpeer"}
            unless on (job) max by (job) (dmfpeer_members{state="dead"}) == 0
          ) or (
            0 * (last_over_time(dmfpeer:host_dead[1d]) == 1) and on (job, instance) up{job="dmfpeer"} == 1
          )

      - alert: DmfpeerDown
        expr: >-
          up{job="dmfpeer"} == 0
          or (last_over_time(dmfpeer:host_dead[1d]) == 1 unless on (job, instance) up{job="dmfpeer"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}"

      # This also covers members that Prometheus does not scrape.
      - alert: DmfpeerMembersDead
        expr: >-
          quantile by (job) (
            0.5, sum by (job, instance) (dmfpeer_members{state="dead"} or dmfpeer_missing_members)
          ) >= 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Dead members: {{ $value | humanize }}; `dmfpeer peers` names them, and later the log"

      - alert: DmfpeerPeerUnreachable
        expr: dmfpeer_unreachable_peers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Live members that {{ $labels.instance }} cannot reach: {{ $value }}; its `dmfpeer peers` names them"

      - alert: DmfpeerProbesFailing
        expr: >-
          sum by (job, instance) (rate(dmfpeer_probes_total{result!="ok"}[5m]))
          / sum by (job, instance) (rate(dmfpeer_probes_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the probes of {{ $labels.instance }} fail"

      # The floor of 10 ms keeps the jitter of short paths out.
      - alert: DmfpeerRttAbovePrediction
        expr: >-
          dmfpeer_measured_rtt_seconds / dmfpeer_predicted_rtt_seconds > 1.5
          and dmfpeer_measured_rtt_seconds - dmfpeer_predicted_rtt_seconds > 0.01
        for: 10m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.instance }} to {{ $labels.peer }} takes {{ $value | printf "%.1f" }} times its prediction'

      # For the cluster as a whole, and on enough samples: one peer scores only a few predictions in this time.
      # A smaller cluster measures every pair, and gives the model little to learn from.
      - alert: DmfpeerAccuracyDegraded
        expr: >-
          histogram_quantile(0.5, sum by (job, le) (rate(dmfpeer_prediction_relative_error_bucket[30m]))) > 0.2
          and sum by (job) (increase(dmfpeer_prediction_relative_error_count[30m])) >= 50
          and max by (job) (dmfpeer_members{state="alive"}) >= 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The median prediction is off by {{ $value | humanizePercentage }}"

      - alert: DmfpeerNeedsAttention
        expr: dmfpeer_problems > 0 or dmfpeer_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a problem or is not ready; its `dmfpeer status` says why"
