//! What it takes a cluster to check in the manual: its manifests and those of `examples/`, and its page of metrics.
//!
//! Commands, flags and links are checked without one, in the module `reference` of the `roadstead` crate.

mod manifests;
mod metrics;

use std::path::{Path, PathBuf};

use anyhow::Result;
use roadstead_e2e::{NAMESPACE, Object, Testbed, scenarios};

use self::{manifests::the_hub_accepts_every_manifest, metrics::the_page_of_metrics_is_current};

#[tokio::test(flavor = "multi_thread")]
async fn on_a_hub() -> Result<()> {
    let testbed = Testbed::start(0).await?;
    let hub = &testbed.hub;
    hub.apply(Object::from_yaml(&hub.roadstead(&["rbac", "-n", NAMESPACE, "--labs-run-terraform"]).await?)?).await?;
    // The operator's own definition is not ours to ship, so only Roadstead's webhook reads this kind.
    hub.define("kubeflow.org/v1", "PyTorchJob").await?;
    testbed.play_in_turn(scenarios![the_hub_accepts_every_manifest, the_page_of_metrics_is_current]).await
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
