# Where the machines of `first-steps` come from: pods on the hub, made from the image `busybox`.
#   kubectl apply -n hobbyfarm -f environment.yaml
apiVersion: hobbyfarm.io/v1
kind: VirtualMachineTemplate
metadata:
  name: busybox
spec:
  name: BusyBox
  image: busybox:1.37
  config_map:
    cpu: 100m
    memory: 64Mi
---
apiVersion: hobbyfarm.io/v1
kind: Environment
metadata:
  name: pods
spec:
  display_name: Pods
  provider: pods
  template_mapping:
    busybox: {}
  count_capacity:
    busybox: 30
