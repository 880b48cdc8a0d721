apiVersion: v2
name: roadstead
description: Shares a fleet of Kubernetes clusters among batch jobs, pods, classes and scheduled work
type: application
version: 0.1.0
appVersion: 0.1.0
# For match conditions, admission policies and the `sleep` hook.
kubeVersion: ">=1.30.0-0"
keywords: [batch, queue, quota, multicluster, backup, bastion, labs]
