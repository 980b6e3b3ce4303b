{{- if .Values.prometheusRule.enabled }}
{{- /* alerts.yml is a link to deploy/prometheus/alerts.yml. */}}
{{- $rules := .Files.Get "alerts.yml" | replace "job=\"dmfpeer\"" (printf "job=%q" (include "dmfpeer.name" .)) | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "dmfpeer.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    {{- required "the chart's alerts.yml holds no rules; it must be a link, so clone with core.symlinks=true" $rules.groups | toYaml | nindent 4 }}
{{- end }}
