//! Counters with a few fixed labels.

use prometheus_client::metrics::{counter::Counter, family::Family};
use roadstead_runtime::Metrics;

pub(crate) struct Counts<const N: usize> {
    labels: [&'static str; N],
    family: Family<[(&'static str, &'static str); N], Counter>,
}

impl<const N: usize> Counts<N> {
    pub(crate) fn register(metrics: &Metrics, name: &str, help: &str, labels: [&'static str; N]) -> Self {
        let family = Family::default();
        metrics.register(name, help, family.clone());
        Self { labels, family }
    }

    pub(crate) fn add(&self, values: [&'static str; N]) {
        self.family.get_or_create(&std::array::from_fn(|index| (self.labels[index], values[index]))).inc();
    }
}
