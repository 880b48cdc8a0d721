{{- /*
Two Jobs, each under an account that exists only while it runs.

Definitions are not templates, because a rollback would then take new fields away, and with them what users have stored
there. The clean-up runs after the controllers are gone, or they would put back what it removes.

An observer has neither, unless it is rolled back to from a revision that wrote.
*/ -}}
{{- $on := include "roadstead.components" . | fromJsonArray }}
{{- $jobs := list }}
{{- if and .Values.crds.install (not .Values.observe) }}
  {{- $args := list "crds" "--apply" }}
  {{- with .Values.crds.takeOver }}{{ $args = append $args (printf "--take-over=%s" (join "," .)) }}{{ end }}
  {{- $jobs = append $jobs (dict "args" $args "components" $on "hook" "pre-install,pre-upgrade") }}
{{- end }}
{{- if .Values.uninstall.cleanUp }}
  {{- $components := include (ternary "roadstead.enabled" "roadstead.componentsEver" .Values.observe) . | fromJsonArray }}
  {{- $args := list "uninstall" (printf "--namespace=%s" .Release.Namespace) }}
  {{- if has "labs" $components }}
    {{- $args = append $args (printf "--labs-namespace=%s" .Values.labs.namespace) }}
  {{- end }}
  {{- range $flag, $value := pick .Values.flags "cluster-name" "trust-member-kubeconfigs" }}
    {{- if $value }}{{ $args = append $args (printf "--%s=%v" $flag $value) }}{{ end }}
  {{- end }}
  {{- $hook := ternary "post-rollback" "post-delete" .Values.observe }}
  {{- $jobs = append $jobs (dict "args" $args "components" $components "hook" $hook) }}
{{- end }}

{{- $settings := (include "roadstead.parts" . | fromJsonArray | first).settings }}
{{- range $jobs }}
{{- $name := printf "roadstead-%s" (first .args) }}
{{- $annotations := dict "helm.sh/hook" .hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- include "roadstead.account" (dict "root" $ "name" $name "components" .components "annotations" $annotations) }}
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
      labels:
        {{- include "roadstead.labels" $ | nindent 8 }}
        {{- with $settings.labels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $settings.annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "roadstead.pod" (list $ $settings) | nindent 6 }}
      containers:
        - {{ include "roadstead.container" (list $ $settings) | indent 10 | trim }}
          args: {{ append .args (printf "--components=%s" (join "," .components)) | toJson }}
          env: {{ toJson $settings.env }}
          volumeMounts: {{ toJson $settings.volumeMounts }}
      volumes: {{ toJson $settings.volumes }}
{{- end }}
