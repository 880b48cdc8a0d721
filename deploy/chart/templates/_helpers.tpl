{{/* The components that the values turn on, as a JSON list. */}}
{{- define "roadstead.enabled" -}}
{{- $on := list -}}
{{- range list "queue" "offload" "schedules" "bastion" "labs" "console" -}}
  {{- if (get $.Values .).enabled }}{{ $on = append $on . }}{{ end -}}
{{- end -}}
{{- toJson $on -}}
{{- end }}

{{/* Those that run. */}}
{{- define "roadstead.components" -}}
{{- ternary (list "queue" | toJson) (include "roadstead.enabled" .) .Values.observe -}}
{{- end }}

{{/* Those, and any that an earlier revision ran: what they left is still to be cleared up. */}}
{{- define "roadstead.componentsEver" -}}
{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace "roadstead" -}}
{{- $earlier := dig "metadata" "annotations" "roadstead.dev/components" "" $installed | splitList "," -}}
{{- concat (include "roadstead.components" . | fromJsonArray) $earlier | compact | uniq | toJson -}}
{{- end }}

{{/*
The Deployments to make, as a JSON list. Each has the name of its account and Service too, the key of its settings under
`deployments`, the roles whose rules it gets, its variables, and its ports beside those for probes and metrics.
*/}}
{{- define "roadstead.parts" -}}
{{- $on := include "roadstead.components" . | fromJsonArray -}}
{{- $values := .Values -}}
{{- $labs := dict -}}
{{- if has "labs" $on -}}
  {{- $shell := $values.labs.shell -}}
  {{- $labs = dict "LABS_NAMESPACE" $values.labs.namespace "LABS_RUN_TERRAFORM" (toString $values.labs.runTerraform)
        "SHELL_ADVERTISE" ($shell.advertise | default $shell.ingress.host) "SHELL_MACHINE_DOMAIN" $shell.machineDomain -}}
{{- end -}}
{{- $bastion := dict -}}
{{- if has "bastion" $on -}}
  {{- $service := $values.bastion.service -}}
  {{- $address := $values.bastion.advertise -}}
  {{- $port := ternary ($service.nodePort | default $service.port) $service.port (eq $service.type "NodePort") -}}
  {{- if and $address (not (contains ":" $address)) }}{{ $address = printf "%s:%d" $address (int $port) }}{{ end -}}
  {{- $bastion = dict "BASTION_MODE" $values.bastion.mode "SSH_ADVERTISE" $address -}}
{{- end -}}

{{- $env := dict "COMPONENTS" (without $on "console" | join ",") -}}
{{- $ports := dict -}}
{{- if $values.observe -}}
  {{- $_ := set $env "OBSERVE" "true" -}}
{{- else -}}
  {{- $_ := set $env "WEBHOOKS" (ternary "on" "off" $values.webhooks.enabled) -}}
  {{- if $values.webhooks.enabled }}{{ $_ := set $ports "webhook" 9443 }}{{ end -}}
  {{- if $values.webhooks.certSecret }}{{ $_ := set $env "WEBHOOK_CERT_DIR" "/etc/roadstead/webhook" }}{{ end -}}
{{- end -}}
{{- if has "offload" $on }}{{ $_ := set $ports "kubelet" 10250 }}{{ end -}}
{{- if $labs }}{{ $_ := merge $env $labs (dict "LABS_PARTS" "controllers") }}{{ end -}}
{{- if $bastion }}{{ $_ := merge $env $bastion (dict "BASTION_PARTS" "controller") }}{{ end -}}
{{- $parts := list (dict "name" "roadstead" "component" "controllers" "key" "controllers" "env" $env "ports" $ports) -}}

{{- $api := ternary (merge (dict "LABS_PARTS" "api") $labs) dict (has "labs" $on) -}}
{{- if has "console" $on -}}
  {{- $oidc := $values.console.oidc -}}
  {{- $env := merge (dict "COMPONENTS" (ternary "console,labs" "console" (has "labs" $on))
        "OIDC_ISSUER_URL" $oidc.issuerUrl "OIDC_CLIENT_ID" $oidc.clientId) $api -}}
  {{- if $oidc.clientSecret.name -}}
    {{- $_ := set $env "OIDC_CLIENT_SECRET_FILE" (printf "/etc/roadstead/oidc/%s" $oidc.clientSecret.key) -}}
  {{- end -}}
  {{- $parts = append $parts (dict "name" "roadstead-console" "component" "console" "key" "console" "env" $env
        "roles" (list "roadstead-labs-api") "ports" (dict "http" 8000) "ingress" $values.console.ingress) -}}
{{- else if $labs -}}
  {{- $parts = append $parts (dict "name" "roadstead-labs-api" "component" "api" "key" "api"
        "env" (merge (dict "COMPONENTS" "labs") $api) "ports" (dict "http" 8000) "ingress" $values.labs.api.ingress) -}}
{{- end -}}
{{- if $labs -}}
  {{- $parts = append $parts (dict "name" "roadstead-labs-shell" "component" "shell" "key" "shell"
        "env" (merge (dict "COMPONENTS" "labs" "LABS_PARTS" "shell") $labs) "ports" (dict "http" 8001)
        "ingress" $values.labs.shell.ingress "domain" $values.labs.shell.machineDomain) -}}
{{- end -}}
{{- if and $bastion (ne $values.bastion.mode "garden") -}}
  {{- $parts = append $parts (dict "name" "roadstead-jump-host" "component" "jump-host" "key" "jumpHost"
        "env" (merge (dict "COMPONENTS" "bastion" "BASTION_PARTS" "jump-host") $bastion) "ports" (dict "ssh" 2222)) -}}
{{- end -}}

{{- range $parts -}}
  {{- $settings := deepCopy $values.deployments.all -}}
  {{- if $values.observe }}{{ $_ := set $settings "replicas" 1 }}{{ end -}}
  {{- range $key, $value := get $values.deployments .key }}{{ $_ := set $settings $key $value }}{{ end -}}
  {{- $_ := set . "settings" $settings -}}
{{- end -}}
{{- toJson $parts -}}
{{- end }}

{{- define "roadstead.labels" -}}
app.kubernetes.io/part-of: roadstead
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What selects the pods of a part. */}}
{{- define "roadstead.selector" -}}
app.kubernetes.io/name: roadstead
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* The fields that all pods share. Takes the root and a part's settings. It meets the restricted Pod Security Standard. */}}
{{- define "roadstead.pod" -}}
{{- $root := first . }}{{ $settings := last . -}}
enableServiceLinks: false # The Service `roadstead` would set ROADSTEAD_* variables.
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick $settings "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The same for their one container. */}}
{{- define "roadstead.container" -}}
{{- $root := first . }}{{ $image := $root.Values.image -}}
name: roadstead
{{- if $image.digest }}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else }}
image: {{ printf "%s:%s" $image.repository ($image.tag | default $root.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{ (last .).resources | default dict | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Says `true` unless somebody else has made this object. Takes the root, and an apiVersion, kind and name. */}}
{{- define "roadstead.mayOwn" -}}
{{- $found := lookup (index . 1) (index . 2) "" (index . 3) -}}
{{- $marks := dig "metadata" "annotations" dict $found -}}
{{- $owner := printf "%s/%s" (get $marks "meta.helm.sh/release-namespace") (get $marks "meta.helm.sh/release-name") -}}
{{- if or (not $found) (eq $owner (printf "%s/%s" (first .).Release.Namespace (first .).Release.Name)) }}true{{ end -}}
{{- end }}
