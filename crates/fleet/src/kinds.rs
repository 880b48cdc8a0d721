//! Which kinds a cluster serves and our account may create.
//!
//! Three calls answer this for all kinds: aggregated discovery of the core group and of the others, and a review of
//! our own rules. Where an authorizer cannot list its rules, each kind that they leave open is asked about singly.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use http::header::ACCEPT;
use k8s_openapi::api::authorization::v1::{
    ResourceRule, SelfSubjectAccessReview, SelfSubjectRulesReview, SubjectRulesReviewStatus,
};
use roadstead_runtime::{ApiError, Connection};
use serde::Deserialize;
use serde_json::json;

const AGGREGATED_DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                                    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";
const REVIEWS: &str = "/apis/authorization.k8s.io/v1";
/// Every member's account can create these, for labs. Jobs may hold them only where it can patch them too, which takes
/// a role from the member's administrator: a job's policy could otherwise open a namespace that they have closed.
const KEPT_FOR_LABS: [&str; 2] = ["PersistentVolumeClaim", "NetworkPolicy.networking.k8s.io"];
/// An authorizer that cannot list its rules gives no sign of a change, and asking it takes a call for each kind.
const UNLISTED_RIGHTS_LAST: Duration = Duration::from_mins(10);

/// A kind as clusters and jobs spell it to the planner: `Pod`, `Job.batch`.
pub fn kind_name(group: &str, kind: &str) -> String {
    if group.is_empty() { kind.to_owned() } else { format!("{kind}.{group}") }
}

/// The answer, and what it was worked out from.
pub(crate) struct Kinds {
    served: BTreeSet<Served>,
    rules: Vec<ResourceRule>,
    creatable: Arc<BTreeSet<String>>,
    asked: Instant,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Served {
    group: String,
    plural: String,
    kind: String,
}

impl Served {
    fn needed_verbs(&self) -> &'static [&'static str] {
        if KEPT_FOR_LABS.contains(&&*kind_name(&self.group, &self.kind)) { &["create", "patch"] } else { &["create"] }
    }
}

impl Kinds {
    pub(crate) async fn discover(connection: &Connection, last: Option<&Self>) -> Result<Self, ApiError> {
        let review = own_rules(connection);
        let (core, named, review) = tokio::try_join!(groups(connection, "/api"), groups(connection, "/apis"), review)?;
        let served: BTreeSet<_> = core.served().chain(named.served()).collect();
        let rules = review.resource_rules;
        let last = last.filter(|last| !review.incomplete || last.asked.elapsed() < UNLISTED_RIGHTS_LAST);
        if let Some(last) = last.filter(|last| last.served == served && last.rules == rules) {
            return Ok(Self { served, rules, creatable: last.creatable(), asked: last.asked });
        }

        let verdicts = served.iter().map(async |kind| {
            for verb in kind.needed_verbs() {
                let granted = rules.iter().any(|rule| grants(rule, verb, kind));
                if !(granted || (review.incomplete && may(connection, verb, kind).await?)) {
                    return Ok(false);
                }
            }
            Ok::<_, ApiError>(true)
        });
        let verdicts = try_join_all(verdicts.collect::<Vec<_>>()).await?;
        let allowed = served.iter().zip(verdicts).filter(|(_, allowed)| *allowed);
        let creatable = Arc::new(allowed.map(|(kind, _)| kind_name(&kind.group, &kind.kind)).collect());
        Ok(Self { served, rules, creatable, asked: Instant::now() })
    }

    pub(crate) fn creatable(&self) -> Arc<BTreeSet<String>> {
        self.creatable.clone()
    }
}

/// A process that only observes asks nothing, and supposes that the one which it stands for may create any kind.
async fn own_rules(connection: &Connection) -> Result<SubjectRulesReviewStatus, ApiError> {
    if connection.is_read_only() {
        let all = || vec!["*".to_owned()];
        let rule = ResourceRule { verbs: all(), api_groups: Some(all()), resources: Some(all()), resource_names: None };
        return Ok(SubjectRulesReviewStatus { resource_rules: vec![rule], ..Default::default() });
    }
    let (path, namespace) = (format!("{REVIEWS}/selfsubjectrulesreviews"), connection.default_namespace());
    let review: SelfSubjectRulesReview = connection.post_json(&path, json!({"spec": {"namespace": namespace}})).await?;
    Ok(review.status.unwrap_or_default())
}

fn grants(rule: &ResourceRule, verb: &str, kind: &Served) -> bool {
    let lists = |list: &[String], word: &str| list.iter().any(|entry| entry == word || entry == "*");
    lists(&rule.verbs, verb)
        && lists(rule.api_groups.as_deref().unwrap_or_default(), &kind.group)
        && lists(rule.resources.as_deref().unwrap_or_default(), &kind.plural)
        && rule.resource_names.as_deref().unwrap_or_default().is_empty()
}

async fn may(connection: &Connection, verb: &str, kind: &Served) -> Result<bool, ApiError> {
    let namespace = connection.default_namespace();
    let attributes = json!({"verb": verb, "group": kind.group, "resource": kind.plural, "namespace": namespace});
    let path = format!("{REVIEWS}/selfsubjectaccessreviews");
    let review: SelfSubjectAccessReview =
        connection.post_json(&path, json!({"spec": {"resourceAttributes": attributes}})).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

async fn groups(connection: &Connection, path: &str) -> Result<Groups, ApiError> {
    let request = http::Request::get(path).header(ACCEPT, AGGREGATED_DISCOVERY).body(Vec::new());
    let request = request.map_err(|error| ApiError::BadRequest(error.to_string()))?;
    // The client's calls have a deadline only until their answer begins.
    let deadline = roadstead_runtime::ClientOptions::default().deadline;
    let answer = tokio::time::timeout(deadline, connection.client().request(request)).await;
    answer.map_err(|_| ApiError::Timeout(deadline))?.map_err(|error| ApiError::Unreachable(error.to_string()))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    resources: Vec<Listed>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listed {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    verbs: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: String,
}

impl Groups {
    /// The kinds that can be created in a namespace, at any version.
    fn served(&self) -> impl Iterator<Item = Served> {
        self.items.iter().flat_map(|group| {
            let resources = group.versions.iter().flat_map(|version| &version.resources);
            resources
                .filter(|it| it.scope == "Namespaced" && it.verbs.iter().flatten().any(|verb| verb == "create"))
                .filter_map(|it| {
                    let kind = it.response_kind.as_ref()?.kind.clone();
                    Some(Served { group: group.metadata.name.clone(), plural: it.resource.clone(), kind })
                })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_grants_creation_only_with_the_verb_group_and_resource() {
        let jobs = Served { group: "batch".to_owned(), plural: "jobs".to_owned(), kind: "Job".to_owned() };
        let cases = [
            (json!({"verbs": ["create"], "apiGroups": ["batch"], "resources": ["jobs"]}), true),
            (json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}), true),
            (json!({"verbs": ["get"], "apiGroups": ["batch"], "resources": ["jobs"]}), false),
            (json!({"verbs": ["create"], "apiGroups": [""], "resources": ["*"]}), false),
            (json!({"verbs": ["create"], "apiGroups": ["batch"], "resources": ["jobs/status"]}), false),
            (json!({"verbs": ["*"], "apiGroups": ["batch"], "resources": ["jobs"], "resourceNames": ["a"]}), false),
        ];
        for (rule, expected) in cases {
            assert_eq!(grants(&serde_json::from_value(rule.clone()).unwrap(), "create", &jobs), expected, "{rule}");
        }
    }
}
