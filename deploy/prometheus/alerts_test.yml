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

  - name: no target at all, not a moment without one
    interval: 1m
    input_series:
      - {series: 'up{job="dmfpeer", instance="a"}', values: _x2 1x5 stale}
      - {series: 'up{job="other", instance="c"}', values: 1x20}
    alert_rule_test:
      - {alertname: DmfpeerNoTargets, eval_time: 1m, exp_alerts: []}
      - {alertname: DmfpeerNoTargets, eval_time: 6m, exp_alerts: []}
      - alertname: DmfpeerNoTargets
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer}
            exp_annotations:
              summary: "Prometheus scrapes no member: the daemon that lists them is down, or none has --metrics"

  - name: a discovery daemon that stays down, not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="dmfpeer-discovery", instance="a:7471"}', values: 1 0x2 1 0x10}
    alert_rule_test:
      - {alertname: DmfpeerDiscoveryDown, eval_time: 6m, exp_alerts: []}
      - alertname: DmfpeerDiscoveryDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer-discovery, instance: "a:7471"}
            exp_annotations: {summary: "The daemon at a:7471 is down, so Prometheus hears of no change of members"}

  - name: a forgotten host until it returns or for a day, not one that stopped cleanly
    interval: 1m
    input_series:
      - {series: 'dmfpeer_members{job="dmfpeer", instance="a", state="dead"}', values: 0x4 3x14 0x100}
      - {series: 'up{job="dmfpeer", instance="dead", tag_role="db"}', values: 1x4 0x14 stale}
      # It returns with other tags, and later stops cleanly.
      - {series: 'up{job="dmfpeer", instance="back", tag_role="old"}', values: 1x4 0x14 stale}
      - {series: 'up{job="dmfpeer", instance="back", tag_role="new"}', values: _x40 1x9 0 stale}
      # These two stop cleanly while others are dead, the second before any scrape of it.
      - {series: 'up{job="dmfpeer", instance="stopped"}', values: 1x9 0 0 stale}
      - {series: 'up{job="dmfpeer", instance="brief"}', values: _x9 0 0 stale}
      # It is alive behind a closed metrics port, and then stops cleanly.
      - {series: 'up{job="dmfpeer", instance="closed"}', values: _x40 0x10 stale}
    alert_rule_test:
      - {alertname: DmfpeerDown, eval_time: 19m, exp_alerts: &both [
          &dead {
            exp_labels: {severity: warning, job: dmfpeer, instance: dead, tag_role: db},
            exp_annotations: {summary: Prometheus cannot scrape dead}},
          {
            exp_labels: {severity: warning, job: dmfpeer, instance: back, tag_role: old},
            exp_annotations: {summary: Prometheus cannot scrape back}}]}
      - {alertname: DmfpeerDown, eval_time: 21m, exp_alerts: *both}
      - {alertname: DmfpeerDown, eval_time: 39m, exp_alerts: *both}
      - {alertname: DmfpeerDown, eval_time: 41m, exp_alerts: [*dead]}
      - {alertname: DmfpeerDown, eval_time: 70m, exp_alerts: [*dead]}
      - {alertname: DmfpeerDown, eval_time: 24h10m, exp_alerts: [*dead]}
      - {alertname: DmfpeerDown, eval_time: 24h25m, exp_alerts: []}

  - name: a dead member that is not scraped, also once it is forgotten, until it returns
    interval: 1m
    input_series:
      - {series: 'dmfpeer_members{job="dmfpeer", instance="a", state="dead"}', values: 1x14 0x30}
      - {series: 'dmfpeer_missing_members{job="dmfpeer", instance="a"}', values: 0x14 1x19 0x10}
    alert_rule_test:
      - alertname: DmfpeerMembersDead
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer}
            exp_annotations: {summary: "Dead members: 1; `dmfpeer peers` names them, and later the log"}
      - {alertname: DmfpeerMembersDead, eval_time: 36m, exp_alerts: []}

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
            exp_annotations: {summary: "Dead members: 1; `dmfpeer peers` names them, and later the log"}

  - name: one alert for an incident, through revisions, and none for what one peer alone lists
    interval: 1m
    input_series:
      - {series: 'dmfpeer_open_incidents{job="dmfpeer", instance="a"}', values: 0x30}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="a", state="alive"}', values: 40x30}
      - {series: 'dmfpeer_open_incidents{job="dmfpeer", instance="b"}', values: 0x30}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="b", state="alive"}', values: 40x30}
      - {series: 'dmfpeer_open_incidents{job="dmfpeer", instance="c"}', values: 0x30}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="c", state="alive"}', values: 40x30}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="a", id="s1", kind="slow", where="zone=use-a to region=euw"}', values: 1x4 stale}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="a", id="s1", kind="slow", where="region=use to region=euw"}', values: _x5 1x4 stale}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="b", id="s1", kind="slow", where="zone=use-a to region=euw"}', values: 1x4 stale}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="b", id="s1", kind="slow", where="region=use to region=euw"}', values: _x5 1x4 stale}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="c", id="s1", kind="slow", where="zone=use-a to region=euw"}', values: 1x10 stale}
      - {series: 'dmfpeer_incident_rtt_seconds{job="dmfpeer", instance="a", id="s1", when="before"}', values: 0.068x9}
      - {series: 'dmfpeer_incident_rtt_seconds{job="dmfpeer", instance="a", id="s1", when="after"}', values: 0.12x4 0.128x4}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="a", id="l1", kind="loss", where="db-1"}', values: _x11 1x5}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="b", id="l1", kind="loss", where="db-1"}', values: _x11 1x5}
      - {series: 'dmfpeer_incident_loss_ratio{job="dmfpeer", instance="a", id="l1"}', values: _x11 0.08x3 1x1}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="c", id="x1", kind="cut", where="c to a"}', values: 1x30}
    alert_rule_test:
      - alertname: DmfpeerIncident
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, id: s1, kind: slow}
            exp_annotations: {summary: "zone=use-a to region=euw is slower: 68 to 120 ms"}
      - alertname: DmfpeerIncident
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, id: s1, kind: slow}
            exp_annotations: {summary: "region=use to region=euw is slower: 68 to 128 ms"}
      - {alertname: DmfpeerIncident, eval_time: 10m, exp_alerts: []}
      - alertname: DmfpeerIncident
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, id: l1, kind: loss}
            exp_annotations: {summary: "db-1 loses 8% of round trips"}
      - alertname: DmfpeerIncident
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, id: l1, kind: loss}
            exp_annotations: {summary: db-1 loses full-size packets}

  - name: a partition has one alert, though most of the scraped peers are cut off, and an older alert goes on
    interval: 1m
    input_series:
      - {series: 'dmfpeer_open_incidents{job="dmfpeer", instance="a"}', values: 0x30}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="a", state="alive"}', values: 37x30}
      - {series: 'dmfpeer_open_incidents{job="dmfpeer", instance="b"}', values: 0x30}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="b", state="alive"}', values: 2x30}
      - {series: 'dmfpeer_open_incidents{job="dmfpeer", instance="c"}', values: 0x30}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="c", state="alive"}', values: 2x30}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="a", id="c1", kind="cut", where="rack=r1"}', values: _x8 1x22}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="b", id="c2", kind="cut", where="region=eu"}', values: _x8 1x22}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="c", id="c2", kind="cut", where="region=eu"}', values: _x8 1x22}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="a", state="dead"}', values: 0x7 3x22}
      - {series: 'dmfpeer_problems{job="dmfpeer", instance="b"}', values: 0x7 1x22}
      - {series: 'dmfpeer_ready{job="dmfpeer", instance="b"}', values: 1x30}
      - {series: 'dmfpeer_problems{job="dmfpeer", instance="a"}', values: 1x30}
      - {series: 'dmfpeer_ready{job="dmfpeer", instance="a"}', values: 1x30}
      - {series: 'up{job="dmfpeer", instance="in-r1"}', values: 1x7 0x22}
      - {series: 'up{job="dmfpeer", instance="older"}', values: 0x30}
    alert_rule_test:
      - alertname: DmfpeerIncident
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, id: c1, kind: cut}
            exp_annotations: {summary: "rack=r1 is cut"}
      - alertname: DmfpeerDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, instance: older}
            exp_annotations: {summary: Prometheus cannot scrape older}
      - {alertname: DmfpeerMembersDead, eval_time: 25m, exp_alerts: []}
      - alertname: DmfpeerNeedsAttention
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, instance: a}
            exp_annotations: {summary: "a has a problem or is not ready; its `dmfpeer status` says why"}

  - name: a cut between live members has one alert
    interval: 1m
    input_series:
      - {series: 'dmfpeer_open_incidents{job="dmfpeer", instance="a"}', values: 0x30}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="a", state="alive"}', values: 40x30}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="a", id="c1", kind="cut", where="zone=a to zone=b"}', values: 1x30}
      - {series: 'dmfpeer_problems{job="dmfpeer", instance="a"}', values: 1x30}
      - {series: 'dmfpeer_unreachable_peers{job="dmfpeer", instance="a"}', values: 4x30}
    alert_rule_test:
      - alertname: DmfpeerIncident
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, id: c1, kind: cut}
            exp_annotations: {summary: "zone=a to zone=b is cut"}
      - {alertname: DmfpeerNeedsAttention, eval_time: 25m, exp_alerts: []}

  - name: a dead host has the alert of its incident, and its own from the moment that closes
    interval: 1m
    input_series:
      - {series: 'dmfpeer_open_incidents{job="dmfpeer", instance="a"}', values: 0x30}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="a", state="alive"}', values: 40x30}
      - {series: 'dmfpeer_incident{job="dmfpeer", instance="a", id="d1", kind="down", where="db-1"}', values: _ 1x13 stale}
      - {series: 'dmfpeer_members{job="dmfpeer", instance="a", state="dead"}', values: 0 1x29}
      - {series: 'up{job="dmfpeer", instance="db-1"}', values: 1 0x29}
      - {series: 'up{job="dmfpeer", instance="closed"}', values: 1x2 0x11 1x15}
      - {series: 'dmfpeer_predicted_rtt_seconds{job="dmfpeer", instance="a", peer="closed"}', values: 0.1x30}
    alert_rule_test:
      - alertname: DmfpeerIncident
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, id: d1, kind: down}
            exp_annotations: {summary: "db-1 is down"}
      - alertname: DmfpeerDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, instance: closed}
            exp_annotations: {summary: Prometheus cannot scrape closed}
      - {alertname: DmfpeerMembersDead, eval_time: 14m, exp_alerts: []}
      - {alertname: DmfpeerIncident, eval_time: 15m, exp_alerts: []}
      - alertname: DmfpeerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer, instance: db-1}
            exp_annotations: {summary: Prometheus cannot scrape db-1}
      - alertname: DmfpeerMembersDead
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: dmfpeer}
            exp_annotations: {summary: "Dead members: 1; `dmfpeer peers` names them, and later the log"}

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
