//! The NetworkPolicies that keep learners apart.
//!
//! Policies only ever allow. One selects every lab pod and allows nothing but DNS; two more each allow a wider egress,
//! by label; and a pod whose claim has other machines gets one of its own, which goes when the pod does.

use std::time::Duration;

use anyhow::Result;
use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_labs_core::{Meta as _, ids};
use roadstead_runtime::{ApiError, Raw};
use serde::Deserialize;
use serde_json::{Value, json};

use super::sites::Site;
use super::view::PodView;
use super::{Pods, ROLE_LABEL, SILENCE_RETRY};
use crate::MACHINE_LABEL;

/// On the policies that all lab pods share.
pub(super) const POLICY_LABEL: &str = "roadstead.dev/lab-policy";
/// On a pod: its [`Egress`].
pub(super) const EGRESS_LABEL: &str = "roadstead.dev/lab-egress";
/// On a pod: the same for all machines of one claim.
const PEERS_LABEL: &str = "roadstead.dev/lab-peers";

/// Private, shared and link-local ranges, where clusters and clouds' metadata services are, and Azure's own address.
const INTERNAL_V4: &[&str] =
    &["10.0.0.0/8", "100.64.0.0/10", "168.63.129.16/32", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"];
const INTERNAL_V6: &[&str] = &["fc00::/7", "fe80::/10"];

/// What a machine may reach beside DNS and the other machines of its claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Egress {
    None,
    Internet,
    All,
}

impl Egress {
    pub(super) fn parse(text: &str) -> Option<Self> {
        [Self::None, Self::Internet, Self::All].into_iter().find(|egress| egress.as_str() == text)
    }

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Internet => "internet",
            Self::All => "all",
        }
    }
}

#[derive(PartialEq, Deserialize)]
pub(super) struct Policy {
    spec: Value,
}

/// By name. Each is written as the API server stores it, so that the two can be compared.
fn shared() -> [(&'static str, Value); 3] {
    // A resolver may be a Service, a node's cache or a cloud's, so only its port is known.
    let dns = json!({"ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]});
    let apart = json!({
        "podSelector": {"matchExpressions": [{"key": ROLE_LABEL, "operator": "Exists"}]},
        "policyTypes": ["Ingress", "Egress"],
        "egress": [dns],
    });
    let allow = |egress: Egress, rule: Value| {
        let selector = json!({"matchLabels": {EGRESS_LABEL: egress.as_str()}});
        json!({"podSelector": selector, "policyTypes": ["Egress"], "egress": [rule]})
    };
    let public = [("0.0.0.0/0", INTERNAL_V4), ("::/0", INTERNAL_V6)]
        .map(|(everything, internal)| json!({"ipBlock": {"cidr": everything, "except": internal}}));
    [
        ("roadstead-labs", apart),
        ("roadstead-labs-egress-internet", allow(Egress::Internet, json!({"to": public}))),
        ("roadstead-labs-egress-all", allow(Egress::All, json!({}))),
    ]
}

impl Site {
    /// Creates a pod, once the policies that confine it are there.
    pub(super) async fn launch(&self, pod: Value) -> Result<Raw, ApiError> {
        self.guard().await?;
        self.create(&self.pods, pod).await
    }

    /// Returns once the shared policies are as they should be.
    async fn guard(&self) -> Result<(), ApiError> {
        let _alone = self.guarding.lock().await;
        let policies = &self.policies;
        for (name, spec) in shared() {
            if policies.get(name).is_some_and(|policy| policy.spec == spec) {
                continue;
            }
            let labels = json!({POLICY_LABEL: "true", PART_OF_LABEL: PART_OF_VALUE});
            let (key, policy) =
                (policies.key(name), json!({"metadata": {"name": name, "labels": labels}, "spec": spec}));
            let written = match self.connection.create(&policies.resource, &key.namespace, &policy).await {
                Err(error) if error.is_already_exists() => {
                    self.connection.replace(&policies.resource, &key, &policy).await
                }
                created => created,
            };
            policies.watch.assume(&written?);
        }
        Ok(())
    }

    /// Lets a pod and the others of its machine's claim reach each other. The label comes last, and says it is done.
    pub(super) async fn link(&self, machine: &VirtualMachine, pod: &PodView) -> Result<(), ApiError> {
        let peers = ids::hash(&format!("{}/{}", machine.spec.user, machine.spec.vm_claim_id), 26);
        if pod.label(PEERS_LABEL) == peers {
            return Ok(());
        }
        let (key, uid) = (self.pods.key(machine.name()), &pod.metadata.uid);
        let others = json!([{"podSelector": {"matchLabels": {PEERS_LABEL: peers}}}]);
        let policy = json!({
            "metadata": {
                "name": format!("roadstead-labs-peers-{uid}"),
                "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": key.name, "uid": uid}],
            },
            "spec": {
                "podSelector": {"matchLabels": {MACHINE_LABEL: machine.uid()}},
                "policyTypes": ["Ingress", "Egress"],
                "ingress": [{"from": others}],
                "egress": [{"to": others}],
            },
        });
        crate::create(&self.connection, &self.policies.resource, &key.namespace, policy).await?;
        let label = json!({"metadata": {"uid": uid, "labels": {PEERS_LABEL: peers}}});
        self.pods.watch.assume(&self.connection.merge_patch(&self.pods.resource, &key, label).await?);
        Ok(())
    }
}

impl Pods {
    /// Undoes a change to the shared policies of a cluster that has lab pods.
    pub(crate) async fn restore_policies(&self, cluster: &str) -> Result<Option<Duration>> {
        match self.sites.get(cluster) {
            Some(site) if !site.answers() => return Ok(Some(SILENCE_RETRY)),
            Some(site) if site.pods.all().next().is_some() => site.guard().await?,
            _ => {}
        }
        Ok(None)
    }
}
