//! The shell server's metrics. No label comes from a request's text, which may hold a token.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use roadstead_runtime::Metrics;

#[derive(Default)]
pub struct Meters {
    pub requests: Family<[(&'static str, String); 2], Counter>,
    pub checks: Family<[(&'static str, &'static str); 1], Counter>,
    pub terminals: Gauge,
    pub detached: Gauge,
    pub desktops: Gauge,
    pub tunnels: Gauge,
}

impl Meters {
    pub fn new(metrics: &Metrics) -> Self {
        let meters = Self::default();
        metrics.register("labs_shell_requests", "Requests to the shell server", meters.requests.clone());
        metrics.register("labs_shell_checks", "Task checks, by result", meters.checks.clone());
        for (name, help, gauge) in [
            ("terminals", "Open terminals, detached ones included", &meters.terminals),
            ("detached_terminals", "Named terminals that wait for their client", &meters.detached),
            ("desktops", "Open remote desktops", &meters.desktops),
            ("tunnels", "Open connections to web services on machines", &meters.tunnels),
        ] {
            metrics.register(&format!("labs_shell_{name}"), help, gauge.clone());
        }
        meters
    }
}

/// Counts one in a gauge until it is dropped.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
