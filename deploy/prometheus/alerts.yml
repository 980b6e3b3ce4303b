# Tested by alerts_test.yml: promtool test rules alerts_test.yml
groups:
  - name: dmfpeer
    rules:
      - alert: DmfpeerDown
        expr: up{job="dmfpeer"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}"

      # This also covers members that Prometheus does not scrape.
      - alert: DmfpeerMembersDead
        expr: quantile by (job) (0.5, dmfpeer_members{state="dead"}) >= 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Dead members: {{ $value | humanize }}; `dmfpeer peers` names them"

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
