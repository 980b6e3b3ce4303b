{{/* Short enough for a Service's name, with "-seeds" after it. */}}
{{- define "dmfpeer.name" -}}
{{- $name := ternary .Release.Name (printf "%s-dmfpeer" .Release.Name) (contains "dmfpeer" .Release.Name) -}}
{{- $name | trunc 57 | trimSuffix "-" -}}
{{- end }}

{{/* For what has no namespace. A namespace's name holds no dot, so two releases never share this. */}}
{{- define "dmfpeer.uniqueName" -}}
{{ include "dmfpeer.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "dmfpeer.selector" -}}
app.kubernetes.io/name: dmfpeer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dmfpeer.labels" -}}
{{ include "dmfpeer.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "dmfpeer.metadata" -}}
name: {{ include "dmfpeer.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "dmfpeer.labels" . | nindent 2 }}
{{- end }}

{{- define "dmfpeer.secretName" -}}
{{ .Values.key.existingSecret | default (printf "%s-key" (include "dmfpeer.name" .)) }}
{{- end }}

{{/* Not empty if the API and DNS are offered to other pods. */}}
{{- define "dmfpeer.serves" -}}
{{- $enabled := .Values.service.enabled -}}
{{- if kindIs "bool" $enabled | ternary $enabled (not .Values.hostNetwork) }}yes{{ end -}}
{{- end }}

{{/* nodeLabels without those that are set to null, as YAML. Empty if none is left. */}}
{{- define "dmfpeer.nodeLabels" -}}
{{- range $tag, $label := .Values.nodeLabels }}
{{- if $label }}
{{ quote $tag }}: {{ quote $label }}
{{- end }}
{{- end }}
{{- end }}
