# Two plain Jobs. The label is what puts a Job in a queue.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-1
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  suspend: true # Roadstead's webhook sets this if you do not.
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          resources: {requests: {cpu: 3}}
          command: [sh, -c, echo tried a rate of 0.1; sleep 1]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-2
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          resources: {requests: {cpu: 3}}
          command: [sh, -c, echo tried a rate of 0.2; sleep 1]
