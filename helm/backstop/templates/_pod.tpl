{{/*
What a pod needs to carry the sidecar. A parent chart includes these with the dependency's context,
as examples/parent-chart/templates/deployment.yaml does:

  initContainers:
    {{- include "backstop.initContainers" .Subcharts.backstop | nindent 8 }}
*/}}

{{/* The PodMonitor, PodDisruptionBudget and NetworkPolicy select pods by this label. */}}
{{- define "backstop.podLabels" -}}
backstop-sidecar: {{ include "backstop.name" . | quote }}
{{- end }}

{{/* Rolls the pods when the settings change. */}}
{{- define "backstop.podAnnotations" -}}
checksum/backstop: {{ include "backstop.settings" . | sha256sum | quote }}
{{- /* An emptyDir would otherwise keep the cluster autoscaler from removing the node. */}}
cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: backstop-backups,backstop-spool
{{- end }}

{{/* The whole drain, and time for the app and then the sidecar to exit. */}}
{{- define "backstop.terminationGracePeriodSeconds" -}}
{{- $drain := div (add (include "backstop.shutdownMillis" .) 999) 1000 -}}
{{- $needed := add 10 (max $drain .Values.workload.preStopSleepSeconds) -}}
{{- $chosen := int .Values.workload.terminationGracePeriodSeconds -}}
{{- if and $chosen (lt $chosen $needed) }}
  {{- fail (printf "workload.terminationGracePeriodSeconds is %d, but config.shutdownTimeout (%d s) and workload.preStopSleepSeconds need %d: raise it or leave it out" $chosen $drain $needed) }}
{{- end -}}
{{- $chosen | default (max 30 $needed) -}}
{{- end }}

{{/*
The `lifecycle` of the app's container. The kubelet starts the sidecar's preStop hook and signals
the app at the same moment; without this pause the app could vanish before the drain has begun.
*/}}
{{- define "backstop.appLifecycle" -}}
{{- $lifecycle := deepCopy (.Values.workload.lifecycle | default dict) -}}
{{- $seconds := int .Values.workload.preStopSleepSeconds -}}
{{- if and $seconds (not $lifecycle.preStop) (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
  {{- $_ := set $lifecycle "preStop" (dict "sleep" (dict "seconds" $seconds)) }}
{{- end -}}
{{- toYaml $lifecycle -}}
{{- end }}

{{/* One of these two holds the sidecar, as sidecar.native says. */}}
{{- define "backstop.initContainers" -}}
{{- if .Values.sidecar.native }}{{ include "backstop.container" . }}{{ end -}}
{{- end }}

{{- define "backstop.containers" -}}
{{- if not .Values.sidecar.native }}{{ include "backstop.container" . }}{{ end -}}
{{- end }}

{{- define "backstop.container" -}}
{{- $sidecar := .Values.sidecar -}}
{{- $port := include "backstop.metricsPort" . -}}
- name: backstop
  image: {{ quote $sidecar.image }}
  {{- with $sidecar.imagePullPolicy }}
  imagePullPolicy: {{ . }}
  {{- end }}
  {{- if $sidecar.native }}
  restartPolicy: Always
  {{- end }}
  args: [run]
  env:
    - name: BACKSTOP_CONFIG
      value: /etc/backstop/backstop.yaml
    - name: BACKSTOP_BACKUP_DIR
      value: /var/backups/backstop
    - name: TMPDIR
      value: /var/spool/backstop
    {{- if .Values.secrets.brokerUrl.name }}
    - name: BACKSTOP_BROKER_URL
      valueFrom:
        secretKeyRef: {{ toJson .Values.secrets.brokerUrl }}
    {{- end }}
    {{- with $sidecar.env }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  ports:
    - name: backstop
      containerPort: {{ $port }}
  startupProbe:
    httpGet: {path: /livez, port: {{ $port }}}
    periodSeconds: 1
    failureThreshold: 60
  livenessProbe:
    httpGet: {path: /livez, port: {{ $port }}}
    timeoutSeconds: 5
    failureThreshold: 6
  {{- if $sidecar.readinessProbe }}
  readinessProbe:
    httpGet: {path: /readyz, port: {{ $port }}}
    timeoutSeconds: 5
  {{- end }}
  {{- /* A native sidecar gets SIGTERM only after the app has exited: too late to stop calling it. */}}
  lifecycle:
    preStop:
      exec:
        command: [backstop, drain]
  resources: {{ toJson ($sidecar.resources | default dict) }}
  securityContext: {{ toJson ($sidecar.securityContext | default dict) }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    {{- /* A subPath is never updated, so an old pod's `drain` does not read the next release's settings. */}}
    - name: backstop-settings
      mountPath: /etc/backstop/backstop.yaml
      subPath: backstop.yaml
      readOnly: true
    {{- /* A purge of dead letters first writes them to a file. */}}
    - name: backstop-backups
      mountPath: /var/backups/backstop
    {{- /* Bodies past maxBufferedBytes. */}}
    - name: backstop-spool
      mountPath: /var/spool/backstop
    {{- if include "backstop.secretSources" . }}
    - name: backstop-secrets
      mountPath: /etc/backstop/secrets
      readOnly: true
    {{- end }}
    {{- with $sidecar.volumeMounts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{- define "backstop.volumes" -}}
- name: backstop-settings
  {{- if include "backstop.settingsAreSecret" . }}
  secret: {secretName: {{ include "backstop.name" . | quote }}}
  {{- else }}
  configMap: {name: {{ include "backstop.name" . | quote }}}
  {{- end }}
- name: backstop-backups
  emptyDir: {}
- name: backstop-spool
  emptyDir: {}
{{- with include "backstop.secretSources" . }}
- name: backstop-secrets
  projected:
    sources: {{- trim . | nindent 6 }}
{{- end }}
{{- end }}
