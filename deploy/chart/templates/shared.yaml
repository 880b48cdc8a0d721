{{- /* Objects that others use too, so they are made only if absent, and outlive the release. */ -}}
{{- $on := ternary list (include "roadstead.components" . | fromJsonArray) .Values.observe }}
{{- $objects := list }}
{{- if or (has "queue" $on) (has "offload" $on) }}
  {{- $objects = append $objects (.Files.Get "files/generated.yaml" | fromYaml).priorityClass }}
{{- end }}
{{- if has "labs" $on }}
  {{- $objects = append $objects (dict "apiVersion" "v1" "kind" "Namespace" "metadata" (dict "name" .Values.labs.namespace)) }}
{{- end }}
{{- range $objects }}
{{- if include "roadstead.mayOwn" (list $ .apiVersion .kind .metadata.name) }}
{{- $_ := set .metadata "labels" (include "roadstead.labels" $ | fromYaml) }}
{{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep"
      "argocd.argoproj.io/sync-options" "Prune=false,Delete=false") }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
