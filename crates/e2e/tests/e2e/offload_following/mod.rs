//! What goes along with offloaded pods, and the target's side of Admiralty's protocol, on one fleet of real containers.
//!
//! | Cluster | Is reached | Runs |
//! |---|---|---|
//! | `member-1` | through a Target and a Source's token, as Admiralty reaches it | Roadstead of its own |
//! | `member-2` | as a MemberCluster, whose own sources the hub serves | nothing |

mod admiralty;
mod configuration;
mod hosting;
mod placement;
mod services;
mod stage;
mod streams;

use anyhow::{Result, ensure};
use roadstead_e2e::{NAMESPACE, Object, Testbed, manifest, scenarios, skip};
use roadstead_sandbox::{NodeShape, Nodes, Options};
use serde_json::json;

use self::admiralty::{
    a_delegate_is_revived_only_while_its_source_is_away, admiraltys_follow_job, admiraltys_ingresses,
    admiraltys_logs_and_exec_jobs, the_file_of_v0_9_is_served,
};
use self::configuration::{copies_are_kept_current_and_go_when_unused, what_cannot_be_copied_is_reported};
use self::hosting::{
    a_candidate_is_reserved_then_allowed, a_source_gets_its_rights_and_loses_them, admiralty_keeps_its_own_cluster,
};
use self::placement::admiraltys_placement_and_cleanup;
use self::services::{
    a_lost_member_gives_no_endpoints_and_is_swept_on_its_return, a_service_reaches_its_pods_from_every_cluster,
};
use self::streams::{kubectl_reaches_a_delegate, the_kubelet_endpoint_refuses_strangers};

#[tokio::test]
async fn objects_and_streams_follow_offloaded_pods() -> Result<()> {
    let shape = NodeShape { cpus: 32, ..NodeShape::default() };
    let testbed = Testbed::start_with(|options| Options { members: 2, nodes: None, shape, ..options }).await?;
    let (hub, [first, second]) = (&testbed.hub, &testbed.members[..]) else { unreachable!() };
    for (member, rbac) in [(first, &["rbac", "-n", NAMESPACE][..]), (second, &["rbac", "--hosted-member"])] {
        for command in [&["crds"][..], rbac] {
            member.apply(Object::from_yaml(&hub.roadstead(command).await?)?).await?;
        }
    }
    first
        .patch(&manifest::object("v1", "Node", "member-1-node-1"), json!({"metadata": {"labels": {"a": "b"}}}))
        .await?;

    let own = stage::as_account(&testbed, first, NAMESPACE, "roadstead").await?.kubeconfig;
    let in_target = ["--kubeconfig", &own.to_string_lossy(), "--components", "offload", "--webhooks", "off"];
    let (_in_target, source) = tokio::try_join!(testbed.run(&in_target), testbed.run(&[]))?;
    let has_containers = testbed.sandbox.nodes() == Nodes::Containers;
    // Each act is played even if one before it failed, so that one run shows every failure.
    let mut outcomes = vec![testbed.play(scenarios![admiraltys_placement_and_cleanup]).await];
    let member = testbed.join(second).await?;
    hub.patch(&member, json!({"metadata": {"labels": {"roadstead.dev/host-sources": "true"}}})).await?;

    let mut scenarios = scenarios![
        admiraltys_ingresses,
        copies_are_kept_current_and_go_when_unused,
        what_cannot_be_copied_is_reported,
        a_source_gets_its_rights_and_loses_them,
        a_candidate_is_reserved_then_allowed,
    ];
    if has_containers {
        scenarios.extend(scenarios![
            admiraltys_follow_job,
            admiraltys_logs_and_exec_jobs,
            kubectl_reaches_a_delegate,
            the_kubelet_endpoint_refuses_strangers,
            a_service_reaches_its_pods_from_every_cluster,
        ]);
    } else {
        skip("containers cannot run on this machine, so streams and traffic are not checked");
    }
    outcomes.push(testbed.play(scenarios).await);
    outcomes.push(testbed.play(scenarios![admiralty_keeps_its_own_cluster]).await);
    if has_containers {
        outcomes.push(testbed.play(scenarios![a_lost_member_gives_no_endpoints_and_is_swept_on_its_return]).await);
    }
    source.stop().await?;
    for scenario in scenarios![a_delegate_is_revived_only_while_its_source_is_away, the_file_of_v0_9_is_served] {
        outcomes.push(testbed.play(vec![scenario]).await);
    }
    let failures = Vec::from_iter(outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
