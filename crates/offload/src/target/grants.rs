//! What a target's credentials may do, which decides how pods get there and what can be seen of it.

use roadstead_api::admiralty::{ClusterSummary, PodChaperon};
use roadstead_runtime::{ApiError, Connection, Resource};
use serde_json::{Value, json};

use super::Protocol;

/// The answers of the target's own authorizer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Grants {
    pods: bool,
    chaperons: bool,
    pub(super) nodes: bool,
    pub(super) summaries: bool,
    pub(super) events: bool,
}

impl Grants {
    /// `namespace` is the one that the target is confined to, if any.
    pub(super) async fn survey(connection: &Connection, namespace: Option<&str>) -> Result<Self, ApiError> {
        let (pods, chaperons, nodes, summaries, events) = tokio::try_join!(
            Self::probe(connection, namespace),
            may(connection, "create", Resource::of::<PodChaperon>(), namespace),
            may(connection, "watch", Resource::NODES, None),
            may(connection, "watch", Resource::of::<ClusterSummary>(), None),
            may(connection, "watch", Resource::EVENTS, namespace),
        )?;
        Ok(Self { pods, chaperons, nodes, summaries, events })
    }

    /// The cheapest call that takes working credentials. It says whether they may create pods.
    pub(super) async fn probe(connection: &Connection, namespace: Option<&str>) -> Result<bool, ApiError> {
        may(connection, "create", Resource::PODS, namespace).await
    }

    pub(super) fn protocol(self) -> Option<Protocol> {
        self.pods.then_some(Protocol::Direct).or(self.chaperons.then_some(Protocol::Chaperon))
    }
}

async fn may(connection: &Connection, verb: &str, kind: Resource, namespace: Option<&str>) -> Result<bool, ApiError> {
    let asked = json!({"verb": verb, "group": kind.group, "resource": kind.plural, "namespace": namespace});
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let review: Value = connection.post_json(path, json!({"spec": {"resourceAttributes": asked}})).await?;
    Ok(review["status"]["allowed"] == true)
}
