# Lets the group `on-call` reach the nodes of the hub and of `member-1`, from the namespace `ops`.
apiVersion: v1
kind: Namespace
metadata: {name: ops}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: on-call, namespace: ops}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: Group, name: on-call}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ssh-to-nodes}
rules:
  - apiGroups: [roadstead.dev]
    resources: [memberclusters/ssh]
    resourceNames: [hub, member-1]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: on-call-ssh-to-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ssh-to-nodes}
subjects: [{kind: Group, name: on-call}]
---
apiVersion: roadstead.dev/v1alpha1
kind: BastionPolicy
metadata: {name: ceiling, namespace: ops}
spec:
  maxLifetime: 8h
  idleTimeout: 30m
  ports: [22]
  minPrefixLength: {ipv4: 24, ipv6: 64}
  requireReason: true
  ownerOnly: true
