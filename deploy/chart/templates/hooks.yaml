{{- /*
Two Jobs, each under an account that exists only while it runs.

Definitions are not templates, because a rollback would then take new fields away, and with them what users have stored
there. The clean-up runs after the controllers are gone, or they would put back what it removes.
*/ -}}
{{- $on := include "roadstead.components" . | fromJsonArray }}
{{- $components := printf "--components=%s" (join "," $on) }}
{{- $jobs := list }}
{{- if .Values.crds.install }}
  {{- $args := concat (list "crds" "--apply" $components) (ternary (list "--take-over") list .Values.crds.takeOver) }}
  {{- $jobs = append $jobs (dict "args" $args "hook" "pre-install,pre-upgrade") }}
{{- end }}
{{- if .Values.uninstall.cleanUp }}
  {{- $args := list "uninstall" $components (printf "--namespace=%s" .Release.Namespace) }}
  {{- if has "labs" $on }}
    {{- $args = append $args (printf "--labs-namespace=%s" .Values.labs.namespace) }}
  {{- end }}
  {{- range $flag, $value := pick .Values.flags "cluster-name" "trust-member-kubeconfigs" }}
    {{- if $value }}{{ $args = append $args (printf "--%s=%v" $flag $value) }}{{ end }}
  {{- end }}
  {{- $jobs = append $jobs (dict "args" $args "hook" "post-delete") }}
{{- end }}

{{- $settings := (include "roadstead.parts" . | fromJsonArray | first).settings }}
{{- range ternary list $jobs .Values.observe }}
{{- $name := printf "roadstead-%s" (first .args) }}
{{- $annotations := dict "helm.sh/hook" .hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- include "roadstead.account" (dict "root" $ "name" $name "annotations" $annotations) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "roadstead.labels" $ | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "roadstead.labels" $ | nindent 8 }}
      {{- with $settings.annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "roadstead.pod" (list $ $settings) | nindent 6 }}
      containers:
        - {{ include "roadstead.container" (list $ $settings) | indent 10 | trim }}
          args: {{ toJson .args }}
{{- end }}
