# An ordinary Deployment whose pods run in the members, and a pod in the hub that reaches them through a Service.
# The namespace must be open to offloading: kubectl label namespace default multicluster-scheduler=enabled
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations:
        multicluster.admiralty.io/elect: "" # This is all that it takes.
        roadstead.dev/cluster-selector: roadstead.dev/cluster!=hub # Without this, the hub takes its share.
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox:1.37
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          command: [sh, -c, 'echo "hello from $NODE" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Pod
metadata:
  name: visitor
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.37
      command: [sleep, inf]
