# A class of ten machines, paid for from the teaching quota. Set its times, and then:
#   kubectl apply -n hobbyfarm -f class.yaml
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default # An event that names no queue is charged to this one.
spec:
  clusterQueue: teaching
---
apiVersion: hobbyfarm.io/v1
kind: ScheduledEvent
metadata:
  name: shell-101
spec:
  event_name: Shell 101
  description: An hour for those who have never typed a command.
  access_code: harbour
  start_time: "2027-03-02T09:00:00Z"
  end_time: "2027-03-02T10:00:00Z"
  scenarios: [first-steps]
  required_vms:
    pods: {busybox: 10} # By environment and template.
  restricted_bind: true # Keeps its machines from other classes.
  restricted_bind_value: shell-101
