{{- if .Values.networkPolicy.enabled }}
{{- if .Values.hostNetwork }}
{{- fail "networkPolicy.enabled: a NetworkPolicy does not protect a pod with hostNetwork; use the nodes' firewall" }}
{{- end }}
{{- $ports := .Values.ports }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "dmfpeer.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "dmfpeer.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # With no ports, since a rule that lists some cannot let pings in.
    - from:
        - podSelector:
            matchLabels:
              {{- include "dmfpeer.selector" . | nindent 14 }}
    {{- /* An empty `from` would let everyone in. */}}
    {{- if and (include "dmfpeer.serves" .) .Values.networkPolicy.clients }}
    - from:
        {{- toYaml .Values.networkPolicy.clients | nindent 8 }}
      ports:
        - {port: {{ $ports.api }}, protocol: TCP}
        - {port: {{ $ports.dns }}, protocol: UDP}
        - {port: {{ $ports.dns }}, protocol: TCP}
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - from:
        {{- toYaml . | nindent 8 }}
      ports:
        - {port: {{ $ports.metrics }}, protocol: TCP}
    {{- end }}
{{- end }}
