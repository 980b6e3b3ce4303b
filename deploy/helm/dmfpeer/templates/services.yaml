# The addresses to join through. A pod is ready only once it has joined, so those that are not are listed too.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "dmfpeer.name" . }}-seeds
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dmfpeer.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "dmfpeer.selector" . | nindent 4 }}
  ports:
    - {name: peer, port: {{ .Values.ports.peer }}, protocol: TCP}
{{- if include "dmfpeer.serves" . }}
---
# The daemon on the asker's own node. There is no other to turn to, so one that is cut off still gets to say so.
apiVersion: v1
kind: Service
metadata:
  {{- include "dmfpeer.metadata" . | nindent 2 }}
spec:
  type: ClusterIP
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  internalTrafficPolicy: Local
  publishNotReadyAddresses: true
  selector:
    {{- include "dmfpeer.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: api, protocol: TCP}
    - {name: api, port: 7471, targetPort: api, protocol: TCP}
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp, protocol: TCP}
{{- end }}
