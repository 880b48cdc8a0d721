# A Job that goes ahead of those that already wait in its queue.
# To have it stop running jobs too, set `preemption.withinClusterQueue: LowerPriority` on the ClusterQueue.
apiVersion: batch/v1
kind: Job
metadata:
  name: urgent
  labels:
    kueue.x-k8s.io/queue-name: research
    kueue.x-k8s.io/priority-class: high
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          resources: {requests: {cpu: 4}}
          command: [sh, -c, echo made the deadline; sleep 2]
