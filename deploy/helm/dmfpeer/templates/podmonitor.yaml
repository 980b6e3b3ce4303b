{{- if .Values.podMonitor.enabled }}
{{- $tags := .Values.podMonitor.nodeTags | ternary (include "dmfpeer.nodeLabels" . | fromYaml) dict }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "dmfpeer.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "dmfpeer.selector" . | nindent 6 }}
  {{- if $tags }}
  attachMetadata:
    node: true
  {{- end }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ quote .Values.podMonitor.interval }}
      # The labels that the rules and the dashboard expect. A node's series go on when its pod is replaced.
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "dmfpeer.name" . }}}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: labeldrop, regex: pod}
        {{- range $tag, $label := $tags }}
        - action: replace
          targetLabel: tag_{{ regexReplaceAll "\\W" $tag "_" }}
          sourceLabels: [__meta_kubernetes_node_label_{{ regexReplaceAll "\\W" $label "_" }}]
        {{- end }}
{{- end }}
