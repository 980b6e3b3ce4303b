# Each test has a case that fires, and beside it the near misses that must stay quiet.
rule_files: [alerts.yml]

tests:
  - name: a daemon that stays down, not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="dmfpeer", instance="a"}', values: 1 0x10}
      - {series: 'up{job="dmfpeer", instance="restarted"}', values: 1x5 0x2 1x2}
      - {series: 'up{job="other", instance="c"}', values: 0x11}
    alert_rule_test:
      - alertname: DmfpeerDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, instance: a}
            exp_annotations: {summary: Prometheus cannot scrape a}

  - name: a member that most peers hold dead, not the view of one isolated peer
    interval: 1m
    input_series:
      - {series: 'dmfpeer_members{job="dmfpeer", instance="a", state="dead"}', values: 0x9 1x10}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="b", state="dead"}', values: 0x9 1x10}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="isolated", state="dead"}', values: 30x20}
    alert_rule_test:
      - {alertname: DmfpeerMembersDead, eval_time: 9m, exp_alerts: []}
      - alertname: DmfpeerMembersDead
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer}
            exp_annotations: {summary: "Dead members: 1; `dmfpeer peers` names them"}

  - name: a cut that lasts, not a short one
    interval: 1m
    input_series:
      - {series: 'dmfpeer_unreachable_peers{instance="a"}', values: 0 2x10}
      - {series: 'dmfpeer_unreachable_peers{instance="short"}', values: 0x5 1x3 0}
    alert_rule_test:
      - alertname: DmfpeerPeerUnreachable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Live members that a cannot reach: 2; its `dmfpeer peers` names them"}

  - name: heavy loss, not a firewall that the UDP echo gets through
    interval: 1m
    input_series:
      - {series: 'dmfpeer_probes_total{instance="a", method="icmp", result="ok"}', values: 0+30x20}
      - {series: 'dmfpeer_probes_total{instance="a", method="icmp", result="timeout"}', values: 0+30x20}
      - {series: 'dmfpeer_probes_total{instance="no-icmp", method="udp", result="ok"}', values: 0+60x20}
      - {series: 'dmfpeer_probes_total{instance="no-icmp", method="icmp", result="timeout"}', values: 0+2x20}
      - {series: 'dmfpeer_probes_total{instance="alone", method="icmp", result="timeout"}', values: 0x20}
    alert_rule_test:
      - alertname: DmfpeerProbesFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: 50% of the probes of a fail}

  - name: a slow path, not jitter in a rack or a small miss on a long path
    interval: 1m
    input_series:
      - {series: 'dmfpeer_measured_rtt_seconds{instance="a", peer="slow"}', values: 0.04 0.12x15}
      - {series: 'dmfpeer_predicted_rtt_seconds{instance="a", peer="slow"}', values: 0.04x16}
      - {series: 'dmfpeer_measured_rtt_seconds{instance="a", peer="rack"}', values: 0.0009x16}
      - {series: 'dmfpeer_predicted_rtt_seconds{instance="a", peer="rack"}', values: 0.0002x16}
      - {series: 'dmfpeer_measured_rtt_seconds{instance="a", peer="far"}', values: 0.33x16}
      - {series: 'dmfpeer_predicted_rtt_seconds{instance="a", peer="far"}', values: 0.3x16}
    alert_rule_test:
      - alertname: DmfpeerRttAbovePrediction
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, peer: slow}
            exp_annotations: {summary: a to slow takes 3.0 times its prediction}

  - name: poor predictions, not good ones, a handful of poor ones, or those of a small cluster
    interval: 1m
    input_series:
      - {series: 'dmfpeer_prediction_relative_error_bucket{job="poor", le="0.2"}', values: 0+2x60}
      - {series: 'dmfpeer_prediction_relative_error_bucket{job="poor", le="0.3"}', values: 0+8x60}
      - {series: 'dmfpeer_prediction_relative_error_bucket{job="poor", le="+Inf"}', values: 0+10x60}
      - {series: 'dmfpeer_prediction_relative_error_count{job="poor"}', values: 0+10x60}
      - {series: 'dmfpeer_prediction_relative_error_bucket{job="good", le="0.2"}', values: 0+9x60}
      - {series: 'dmfpeer_prediction_relative_error_bucket{job="good", le="+Inf"}', values: 0+10x60}
      - {series: 'dmfpeer_prediction_relative_error_count{job="good"}', values: 0+10x60}
      - {series: 'dmfpeer_prediction_relative_error_bucket{job="few", le="0.3"}', values: 0x60}
      - {series: 'dmfpeer_prediction_relative_error_bucket{job="few", le="+Inf"}', values: 0+1x60}
      - {series: 'dmfpeer_prediction_relative_error_count{job="few"}', values: 0+1x60}
      - {series: 'dmfpeer_prediction_relative_error_bucket{job="small", le="0.3"}', values: 0x60}
      - {series: 'dmfpeer_prediction_relative_error_bucket{job="small", le="+Inf"}', values: 0+10x60}
      - {series: 'dmfpeer_prediction_relative_error_count{job="small"}', values: 0+10x60}
      - {series: 'dmfpeer_members{job="poor", state="alive"}', values: 40x60}
      - {series: 'dmfpeer_members{job="good", state="alive"}', values: 40x60}
      - {series: 'dmfpeer_members{job="few", state="alive"}', values: 40x60}
      - {series: 'dmfpeer_members{job="small", state="alive"}', values: 6x60}
    alert_rule_test:
      - alertname: DmfpeerAccuracyDegraded
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: poor}
            exp_annotations: {summary: The median prediction is off by 25%}

  - name: a peer that never joins or cannot save, not one that is starting
    interval: 1m
    input_series:
      - {series: 'dmfpeer_ready{instance="alone"}', values: 0x12}
      - {series: 'dmfpeer_problems{instance="full"}', values: 1x12}
      - {series: 'dmfpeer_ready{instance="starting"}', values: 0 0 1x10}
    alert_rule_test:
      - alertname: DmfpeerNeedsAttention
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: alone}
            exp_annotations: {summary: "alone has a problem or is not ready; its `dmfpeer status` says why"}
          - exp_labels: {severity: warning, instance: full}
            exp_annotations: {summary: "full has a problem or is not ready; its `dmfpeer status` says why"}
