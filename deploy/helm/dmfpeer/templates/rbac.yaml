apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "dmfpeer.metadata" . | nindent 2 }}
{{- if include "dmfpeer.nodeLabels" . }}
---
# Each daemon reads the labels of its own node. RBAC cannot narrow this to that one node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "dmfpeer.uniqueName" . }}
  labels:
    {{- include "dmfpeer.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "dmfpeer.uniqueName" . }}
  labels:
    {{- include "dmfpeer.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "dmfpeer.uniqueName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "dmfpeer.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
