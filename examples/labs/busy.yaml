# Long jobs that fill the demo's fleet. They may use room that is booked for later, and give way when it is needed.
apiVersion: batch/v1
kind: Job
metadata:
  name: long-1
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    roadstead.dev/borrow-reserved-room: "true"
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - {name: main, image: "busybox:1.37", command: [sleep, "3600"], resources: {requests: {cpu: 4}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: long-2
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    roadstead.dev/borrow-reserved-room: "true"
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - {name: main, image: "busybox:1.37", command: [sleep, "3600"], resources: {requests: {cpu: 4}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: long-3
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    roadstead.dev/borrow-reserved-room: "true"
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
        - {name: main, image: "busybox:1.37", command: [sleep, "3600"], resources: {requests: {cpu: 4}}}
