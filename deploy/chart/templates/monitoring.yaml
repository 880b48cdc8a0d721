{{- $labels := include "roadstead.labels" . | fromYaml }}
{{- $monitoring := .Values.monitoring }}
apiVersion: v1
kind: Service
metadata:
  name: roadstead-metrics
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
    {{- include "roadstead.selector" (dict "component" "metrics") | nindent 4 }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: roadstead}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}

{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: roadstead
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict $labels $monitoring.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "roadstead.selector" (dict "component" "metrics") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
      honorLabels: true # A schedule's `namespace` is its own, not the pod's.
{{- end }}

{{- /* An observer never leads, and changes nothing that is worth an alert. */}}
{{- if and $monitoring.alerts.enabled (not .Values.observe) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: roadstead
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict $labels $monitoring.alerts.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: roadstead-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict $labels $monitoring.dashboard.labels | toYaml | nindent 4 }}
data:
  roadstead.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
