//! The kubelet endpoint of the virtual nodes: logs, exec, attach and port-forward.
