//! Gauges by cluster, read from the fleet when they are scraped. A removed cluster so leaves none behind.

use std::fmt;
use std::sync::Weak;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::{Cluster, Fleet};

type Gauge = (&'static str, &'static str, fn(&Cluster) -> i64);

const GAUGES: [Gauge; 3] = [
    ("cluster_reachable", "Whether the cluster answers probes.", |cluster| cluster.is_reachable().into()),
    ("cluster_leaving", "Whether the cluster is being removed.", |cluster| cluster.is_leaving().into()),
    ("cluster_anchors", "Attempts of this hub's jobs that have objects on the cluster.", |cluster| {
        cluster.anchors().len().try_into().unwrap_or(i64::MAX)
    }),
];

#[derive(Debug)]
pub(crate) struct FleetMetrics(pub(crate) Weak<Fleet>);

impl Collector for FleetMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let clusters = self.0.upgrade().map(|fleet| fleet.clusters()).unwrap_or_default();
        for (name, help, value) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for cluster in &clusters {
                family.encode_family(&[("cluster", cluster.name().as_str())])?.encode_gauge(&value(cluster))?;
            }
        }
        Ok(())
    }
}
