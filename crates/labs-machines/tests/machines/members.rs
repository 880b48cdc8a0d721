//! Pod machines on a member, through the account that enrolment makes.

use roadstead_fleet::enroll::{self, DEFAULT_ACCOUNT_NAMESPACE, Enrolment};
use roadstead_sandbox::Sandbox;
use serde_json::{Value, json};

use crate::scene::{Place, Scene, connect};

const MEMBER: &str = "member-1";

pub async fn a_silent_member_fails_nothing_and_keeps_no_pod(sandbox: &Sandbox) {
    let scene = Scene::with_fleet(sandbox, "afar").await;
    let member = Place { admin: connect(&sandbox.direct_kubeconfig(MEMBER).unwrap()).await, namespace: "afar" };
    let admin = connect(&sandbox.cluster_kubeconfig(MEMBER).unwrap()).await;
    let enrolment = Enrolment {
        name: MEMBER.to_owned(),
        secret_namespace: "afar".to_owned(),
        account_namespace: DEFAULT_ACCOUNT_NAMESPACE.to_owned(),
        ..Enrolment::default()
    };
    scene.locate("MemberCluster", MEMBER).await;
    enroll::add(&scene.admin, &admin, &enrolment).await.unwrap();
    scene.until("MemberCluster", MEMBER, |it| it["metadata"]["finalizers"].is_array()).await;
    let there = || json!({"cluster": MEMBER});
    scene.machine("kept", there(), json!({})).await;
    scene.waits("kept", "roadstead lab enroll member-1").await;
    enroll::add_shell(&scene.admin, &admin, MEMBER, "afar").await.unwrap();
    scene.machine("forced", there(), json!({})).await;
    scene.runs("kept").await;
    scene.runs("forced").await;
    assert_eq!((member.list("NetworkPolicy").await.len(), scene.list("Pod").await.len()), (3, 0));

    sandbox.cut(MEMBER).await.unwrap();
    scene.force_out("forced").await;
    scene.machine("late", there(), json!({})).await;
    scene.waits("late", "It waits for cluster `member-1`").await;
    scene.runs("kept").await;
    sandbox.heal(MEMBER).await.unwrap();
    member.gone("Pod", "forced").await;
    scene.runs("late").await;
    scene.runs("kept").await;

    scene.delete("MemberCluster", MEMBER).await;
    for machine in ["kept", "late"] {
        scene.fails(machine, "leaving the fleet").await;
        scene.delete("VirtualMachine", machine).await;
    }
    scene.gone("MemberCluster", MEMBER).await;
    assert_eq!(member.list("Pod").await, Vec::<Value>::new());
}
