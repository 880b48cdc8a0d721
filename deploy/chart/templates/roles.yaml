{{- /* The ClusterRoles that belong to no Deployment: those of users, and of offloading's Sources. */ -}}
{{- $accounts := list "roadstead" "roadstead-console" "roadstead-labs-api" "roadstead-labs-shell" "roadstead-jump-host"
      "roadstead-crds" "roadstead-uninstall" }}
{{- range $name, $_ := (.Files.Get "files/generated.yaml" | fromYaml).rules }}
{{- $rules := get (include "roadstead.rules" (list $ (list $name) list) | fromJson) "" }}
{{- if and $rules (not (has $name $accounts)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "roadstead.labels" $ | nindent 4 }}
    {{- if has $name (list "roadstead-view" "roadstead-edit") }}
    rbac.authorization.k8s.io/aggregate-to-{{ trimPrefix "roadstead-" $name }}: "true"
    {{- end }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{- if and .Values.queue.enabled (not .Values.observe) }}
---
# The live API then checks each question against the asker's own rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: roadstead-live
  labels: {{- include "roadstead.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: roadstead-live}
subjects:
  {{- range .Values.queue.liveGroups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}

{{- if not .Values.observe }}
---
# Label a ClusterRole of your own to add to what wrappers and schedules may create.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: roadstead-added
  labels: {{- include "roadstead.labels" . | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {roadstead.dev/aggregate-to-hub: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: roadstead-added
  labels: {{- include "roadstead.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: roadstead-added}
subjects:
  - {kind: ServiceAccount, name: roadstead, namespace: {{ quote .Release.Namespace }}}
{{- end }}
