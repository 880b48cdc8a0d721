//! The console in Chromium. The specs and their harness are in `web/e2e`, and share this one fleet.

use std::{path::Path, process::Stdio};

use anyhow::{Result, ensure};
use roadstead_e2e::{Testbed, binary, skip};
use roadstead_sandbox::{NodeShape, Nodes, Options};
use tokio::process::Command;

#[tokio::test]
async fn in_a_browser() -> Result<()> {
    let web = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../web");
    ensure!(web.join("dist/index.html").is_file(), "the pages are not built; run `make test-deps`");
    let shape = NodeShape { cpus: 16, memory: "64Gi".parse()?, gpus: 4, count: 1 };
    let testbed = Testbed::start_with(|options| Options { members: 1, nodes: None, shape, ..options }).await?;
    if testbed.sandbox.nodes() == Nodes::Simulated {
        skip("containers cannot run on this machine");
        return Ok(());
    }
    // The browser runs beside the API server too, so every program has the same address for every other.
    let mut playwright = Command::from(testbed.sandbox.command(web.join("node_modules/.bin/playwright"))?);
    playwright.arg("test").current_dir(&web).stdin(Stdio::null()).kill_on_drop(true);
    playwright.env("ROADSTEAD", binary()?).env("KUBECTL", testbed.sandbox.kubectl_path());
    let output = playwright.output().await?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    ensure!(output.status.success(), "Playwright ended with {}:\n{stdout}\n{stderr}", output.status);
    println!("{stdout}");
    Ok(())
}
