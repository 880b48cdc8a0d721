{{/*
The rules of some roles, as a JSON object by namespace. Those of the whole cluster are under "". Takes the root, a list
of the roles' names in files/generated.yaml, and a list of components, or nothing for those that are on.
*/}}
{{- define "roadstead.rules" -}}
{{- $root := first . -}}
{{- $features := prepend (last . | default (include "roadstead.components" $root | fromJsonArray)) "always" -}}
{{- if and (has "labs" $features) $root.Values.labs.runTerraform }}{{ $features = append $features "terraform" }}{{ end -}}
{{- if and $root.Values.observe (not (last .)) }}{{ $features = list "observe" }}{{ end -}}
{{- $names := dict "CLUSTER" "" "RELEASE" $root.Release.Namespace "LABS" $root.Values.labs.namespace -}}
{{- $declared := ($root.Files.Get "files/generated.yaml" | fromYaml).rules -}}
{{- $found := dict -}}
{{- range $role := index . 1 -}}
  {{- range $feature := $features -}}
    {{- range $place, $rules := dig $role $feature dict $declared -}}
      {{- $namespace := dig $place $place $names -}}
      {{- $_ := set $found $namespace (concat (dig $namespace list $found) $rules | uniq) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- /* A rule may also name one of those namespaces. */ -}}
{{- toJson $found | replace (quote "RELEASE") (quote $names.RELEASE) | replace (quote "LABS") (quote $names.LABS) -}}
{{- end }}

{{/*
A ServiceAccount, and the roles of the same name. Takes `root` and `name`, and perhaps more `roles`, other `components`
than are on, and `annotations`.
*/}}
{{- define "roadstead.account" -}}
{{- $metadata := dict "name" .name "labels" (include "roadstead.labels" .root | fromYaml) -}}
{{- with .annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- merge (dict "namespace" .root.Release.Namespace) $metadata | toYaml | nindent 2 }}
{{- range $namespace, $rules := include "roadstead.rules" (list .root (prepend (.roles | default list) .name) .components) | fromJson }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := merge (ternary dict (dict "namespace" $namespace) (empty $namespace)) $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.name }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}
