//! The demo's Deployment, whose pods run in the members and are reached from the hub.

use anyhow::{Result, ensure};
use roadstead_sandbox::Nodes;

use super::examples::WEB;
use super::screen;
use super::shell::Shell;
use super::tour::until;

const FETCH: &str = "kubectl exec visitor -- timeout 2 wget -qO- http://web";

pub async fn run(shell: &Shell<'_>) -> Result<()> {
    screen::heading("Spread an ordinary Deployment over the members")?;
    shell.show_command("kubectl label namespace default multicluster-scheduler=enabled").await?;
    until("each member has a virtual node", async || {
        let nodes = shell.run("kubectl get nodes -o name").await?;
        ensure!(shell.sandbox.members().all(|member| nodes.contains(member)), "the nodes are {nodes}");
        Ok(())
    })
    .await?;
    shell.show_command(&format!("kubectl apply -f {}", WEB.path)).await?;
    until("its pods run", async || shell.run("kubectl rollout status deployment/web --timeout 5s").await).await?;
    shell
        .show("kubectl get pods -l app=web -o custom-columns=NAME:metadata.name,STATUS:status.phase,NODE:spec.nodeName")
        .await?;
    if shell.sandbox.nodes() == Nodes::Simulated {
        return Ok(());
    }

    screen::heading("Reach its pods from the hub, by their Service and with kubectl")?;
    screen::command(FETCH)?;
    let page = until("a pod in the hub gets the page", async || shell.run(FETCH).await).await?;
    screen::text(&page)?;
    for page in [page, shell.show("kubectl exec deployment/web -- cat /tmp/index.html").await?] {
        ensure!(page.starts_with("hello from member-"), "a member's page reads `{page}`");
    }
    Ok(())
}
