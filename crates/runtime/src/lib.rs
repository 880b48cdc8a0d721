//! What every component needs to be a Kubernetes controller.
