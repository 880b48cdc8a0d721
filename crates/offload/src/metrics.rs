//! Gauges of targets and proxies, worked out at each scrape.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Weak;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::Context;

#[derive(Debug)]
pub(crate) struct OffloadMetrics(pub(crate) Weak<Context>);

impl Collector for OffloadMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(context) = self.0.upgrade() else { return Ok(()) };
        let mut up =
            encoder.encode_descriptor("offload_target_up", "Whether a target answers.", None, MetricType::Gauge)?;
        for target in context.targets.all() {
            up.encode_family(&[("node", target.node.as_str())])?.encode_gauge(&i64::from(target.outage.is_none()))?;
        }

        let proxies = context.proxies.all();
        let mut counts = BTreeMap::<_, i64>::new();
        for proxy in &proxies {
            let state = match &proxy.node {
                _ if proxy.is_deleting => "terminating",
                _ if proxy.is_finished => "finished",
                Some(_) => "bound",
                None => "pending",
            };
            *counts.entry([("node", proxy.node.as_deref().unwrap_or_default()), ("state", state)]).or_default() += 1;
        }
        let mut pods = encoder.encode_descriptor("offload_pods", "Proxy pods.", None, MetricType::Gauge)?;
        counts.iter().try_for_each(|(labels, count)| pods.encode_family(labels)?.encode_gauge(count))
    }
}
