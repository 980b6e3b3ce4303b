# Tested by alerts_test.yml: promtool test rules alerts_test.yml
groups:
  - name: dmfpeer
    rules:
      # The peers in the largest part of the cluster. One that is cut off sees a fault everywhere else.
      - record: dmfpeer:witness
        expr: >-
          count by (job, instance) (
            dmfpeer_members{state="alive"}
            >= on (job) group_left 0.9 * max by (job) (dmfpeer_members{state="alive"})
            and on (job, instance) dmfpeer_open_incidents
          )

      # One series for each incident that at least half of the witnesses report, with the extent that most give.
      - record: dmfpeer:incident
        expr: >-
          topk by (job, id) (
            1, count by (job, id, kind, where) (dmfpeer_incident and on (job, instance) dmfpeer:witness)
          )
          and on (job, id) (
            2 * count by (job, id) (dmfpeer_incident and on (job, instance) dmfpeer:witness)
            >= on (job) group_left count by (job) (dmfpeer:witness)
          )

      # The culprit and the figures may be revised. They are looked up, since a new label would be a new alert.
      # A loss of 1 that is no cut is an MTU black hole.
      - alert: DmfpeerIncident
        expr: max by (job, id, kind) (dmfpeer:incident)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $it := printf "job=%q, id=%q" $labels.job $labels.id -}}
            {{ range printf "dmfpeer:incident{%s}" $it | query }}{{ .Labels.where }}{{ end -}}
            {{ if eq $labels.kind "slow" }} is slower
            {{- range printf "quantile(0.5, dmfpeer_incident_rtt_seconds{%s, when='before'}) * 1000" $it | query -}}
            : {{ .Value | printf "%.4g" }}{{ end }}
            {{- range printf "quantile(0.5, dmfpeer_incident_rtt_seconds{%s, when='after'}) * 1000" $it | query }}
            to {{ .Value | printf "%.4g" }} ms{{ end }}
            {{- else if eq $labels.kind "loss" }} loses
            {{ range printf "quantile(0.5, dmfpeer_incident_loss_ratio{%s})" $it | query -}}
            {{ if lt .Value 1.0 }}{{ .Value | humanizePercentage }} of round trips{{ else }}full-size packets{{ end }}
            {{- else }}packets{{ end }}
            {{- else }} is {{ $labels.kind }}{{ end }}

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

      # This also covers members that Prometheus does not scrape.
      - record: dmfpeer:dead_members
        expr: >-
          quantile by (job) (
            0.5, sum by (job, instance) (dmfpeer_members{state="dead"} or dmfpeer_missing_members)
          )

      # The next two alerts do not start while an incident stands for the dead, and take over when it closes.
      # They wait in the expression, since `for` would leave a gap between the two.
      - record: dmfpeer:host_down
        expr: >-
          (up{job="dmfpeer"} and max_over_time(up{job="dmfpeer"}[5m]) == 0 and up{job="dmfpeer"} offset 5m)
          or (last_over_time(dmfpeer:host_dead[1d]) == 1 unless on (job, instance) up{job="dmfpeer"})

      # A peer has gauges for live members only: a host that has one is not dead, but has a closed port.
      - alert: DmfpeerDown
        expr: >-
          dmfpeer:host_down unless (
            dmfpeer:host_down and on (job) dmfpeer:incident{kind=~"cut|down"}
            unless on (job, instance) ALERTS{alertname="DmfpeerDown"}
            unless on (job, instance) label_replace(
              count by (job, peer) (dmfpeer_predicted_rtt_seconds and on (job, instance) dmfpeer:witness),
              "instance", "$1", "peer", "(.*)"
            )
          )
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}"

      - alert: DmfpeerMembersDead
        expr: >-
          dmfpeer:dead_members and min_over_time(dmfpeer:dead_members[5m]) >= 1 and dmfpeer:dead_members offset 5m
          unless on (job) (dmfpeer:incident{kind=~"cut|down"} unless on (job) ALERTS{alertname="DmfpeerMembersDead"})
        labels: {severity: warning}
        annotations:
          summary: "Dead members: {{ $value | humanize }}; `dmfpeer peers` names them, and later the log"

      # For the cluster as a whole, and on enough samples: one peer scores only a few predictions in this time.
      # A smaller cluster measures every pair, and gives the model little to learn from. An incident has its own alert.
      - alert: DmfpeerAccuracyDegraded
        expr: >-
          histogram_quantile(0.5, sum by (job, le) (rate(dmfpeer_prediction_relative_error_bucket[30m]))) > 0.2
          and sum by (job) (increase(dmfpeer_prediction_relative_error_count[30m])) >= 50
          and max by (job) (dmfpeer_members{state="alive"}) >= 30
          unless on (job) last_over_time(dmfpeer:incident[30m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The median prediction is off by {{ $value | humanizePercentage }}"

      # Each peer at a cut lists it as a problem of its own, so those are left to the incident's alert.
      - alert: DmfpeerNeedsAttention
        expr: >-
          (dmfpeer_problems > 0 or dmfpeer_ready == 0) unless on (job, instance) (
            (dmfpeer_unreachable_peers > 0 or dmfpeer_ready unless on (job, instance) dmfpeer:witness)
            and on (job) dmfpeer:incident{kind=~"cut|down"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a problem or is not ready; its `dmfpeer status` says why"
