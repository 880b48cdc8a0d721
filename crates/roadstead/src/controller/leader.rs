//! The gauge `roadstead_leader`. It asks the fence at each scrape, so a leader that was frozen does not claim to lead.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use roadstead_runtime::Fence;

#[derive(Debug)]
pub(super) struct LeaderGauge(pub Fence);

impl Collector for LeaderGauge {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Whether this process holds its Lease, or runs without an election.";
        encoder.encode_descriptor("leader", help, None, MetricType::Gauge)?.encode_gauge(&i64::from(self.0.is_open()))
    }
}
