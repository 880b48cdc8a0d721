//! Runs ordinary pods in other clusters, behind virtual nodes.
