{{- $name := include "dmfpeer.name" . }}
{{- $ports := .Values.ports }}
{{- $serves := include "dmfpeer.serves" . }}
{{- $nodeLabels := include "dmfpeer.nodeLabels" . | fromYaml }}
{{- /* On the node's network, a port that nothing else needs stays on loopback, where the kubelet reaches it. */}}
{{- $metricsHost := and .Values.hostNetwork (not .Values.podMonitor.enabled) | ternary "127.0.0.1" "" }}
{{- if ne (values $ports | toStrings | uniq | len) 4 }}
{{- fail "ports: peer, api, dns and metrics must be four different numbers" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "dmfpeer.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "dmfpeer.selector" . | nindent 6 }}
  # No surge: two pods on one node would have one name.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "dmfpeer.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not (empty $nodeLabels) }}
      # A Service called dmfpeer-api would otherwise set variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
        {{- if not .Values.hostNetwork }}
        # Ping with no capability.
        sysctls:
          - name: net.ipv4.ping_group_range
            value: 65534 65534
        {{- end }}
      containers:
        - name: dmfpeer
          image: {{ required "set image to one built from deploy/Dockerfile, as in --set image=registry.example.com/dmfpeer:0.1.0" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - run
            - --name=$(NODE_NAME)
            - --listen=[$(POD_IP)]:{{ $ports.peer }}
            - --join={{ $name }}-seeds:{{ $ports.peer }}
            - --key-file=/etc/dmfpeer/cluster.key
            - --reload-every=5
            - --state-dir=/var/lib/dmfpeer/state
            - --metrics={{ $metricsHost }}:{{ $ports.metrics }}
            {{- if $serves }}
            - --api=:{{ $ports.api }}
            - --api-host={{ $name }}.{{ .Release.Namespace }}
            - --api-host={{ $name }}.{{ .Release.Namespace }}.svc
            - --api-host={{ $name }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
            - --dns=:{{ $ports.dns }}
            {{- else }}
            - --api=127.0.0.1:{{ $ports.api }}
            {{- end }}
            {{- range $tag, $label := $nodeLabels }}
            - {{ printf "--node-label=%s=%s" $tag $label | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # For commands that are run with kubectl exec.
            - name: DMFPEER_API
              value: 127.0.0.1:{{ $ports.api }}
          ports:
            - {name: peer, containerPort: {{ $ports.peer }}, protocol: TCP}
            - {name: echo, containerPort: {{ $ports.peer }}, protocol: UDP}
            {{- if not $metricsHost }}
            - {name: metrics, containerPort: {{ $ports.metrics }}, protocol: TCP}
            {{- end }}
            {{- if $serves }}
            - {name: api, containerPort: {{ $ports.api }}, protocol: TCP}
            - {name: dns, containerPort: {{ $ports.dns }}, protocol: UDP}
            - {name: dns-tcp, containerPort: {{ $ports.dns }}, protocol: TCP}
            {{- end }}
          {{- $check := dict "port" $ports.metrics }}
          {{- if $metricsHost }}{{ $_ := set $check "host" $metricsHost }}{{ end }}
          # A busy node may take a long time to start Python.
          startupProbe:
            httpGet: {{ merge (dict "path" "/healthz") $check | toJson }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {{ merge (dict "path" "/readyz") $check | toJson }}
            periodSeconds: 5
            timeoutSeconds: 5
          # This does not depend on other peers, so a fault of the network restarts nothing.
          livenessProbe:
            httpGet: {{ merge (dict "path" "/healthz") $check | toJson }}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: key
              mountPath: /etc/dmfpeer
              readOnly: true
            # The kubelet makes a subPath with the mode of the folder above it, so nothing has to run as root
            # to make it writable. The pod sees nothing else of that folder.
            - name: state
              mountPath: /var/lib/dmfpeer
              subPath: {{ include "dmfpeer.uniqueName" . }}
      volumes:
        - name: key
          secret:
            secretName: {{ include "dmfpeer.secretName" . | quote }}
            defaultMode: 288  # 0440
            items:
              - {key: cluster.key, path: cluster.key}
        - name: state
          {{- if .Values.state.hostPath }}
          hostPath:
            path: {{ quote .Values.state.hostPath }}
            type: Directory
          {{- else }}
          emptyDir: {}
          {{- end }}
