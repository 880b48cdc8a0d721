//! Passes logs, exec and port-forward through to a cluster.
