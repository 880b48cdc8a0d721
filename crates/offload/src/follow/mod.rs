//! What follows pods to their targets: ConfigMaps, Secrets, Services and Ingresses.
