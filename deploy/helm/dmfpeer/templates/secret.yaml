{{- /*
A hook is no part of the release. So an upgrade keeps the key, and a rollback cannot bring back one that was retired.
*/}}
{{- $name := include "dmfpeer.secretName" . }}
{{- if not (or .Values.key.existingSecret (lookup "v1" "Secret" .Release.Namespace $name)) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dmfpeer.selector" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
data:
  cluster.key: {{ randBytes 32 | printf "%s\n" | b64enc }}
{{- end }}
