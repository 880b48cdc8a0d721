//! A local fleet of real Kubernetes clusters.
