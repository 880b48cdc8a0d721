//! Tells whether Kueue itself runs in the hub, since the two would fight over every job and queue status.
//!
//! Its CRDs prove nothing: we install five of them ourselves, and the rest outlive an uninstallation. So it counts as
//! installed only if Workloads are served and its controller either holds its Lease or has its webhook registered.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use roadstead_runtime::{ObjectKey, Resource, Rights, Scope, Store, Watch, Watches};
use serde::Deserialize;
use serde_json::Value;

const WORKLOAD_CRD: &str = "workloads.kueue.x-k8s.io";
/// The default `leaderElection.resourceName` of Kueue's configuration.
const LEASE: &str = "c1f6bfd2.kueue.x-k8s.io";
/// Tenants can make Leases in their own namespaces. A Kueue that lives elsewhere is known by its webhook.
const NAMESPACE: &str = "kueue-system";
const WEBHOOKS: Resource = Resource::cluster_scoped(
    "admissionregistration.k8s.io",
    "v1",
    "mutatingwebhookconfigurations",
    "MutatingWebhookConfiguration",
);

pub(super) fn rights() -> Rights {
    Rights::new()
        .allow_named(&Resource::CUSTOM_RESOURCE_DEFINITIONS, WORKLOAD_CRD, &["list", "watch"])
        .allow_named(&Resource::LEASES, LEASE, &["list", "watch"])
        .allow(&WEBHOOKS, &["list", "watch"])
}

#[derive(PartialEq, Deserialize)]
struct Present {}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Configuration {
    webhooks: Vec<Webhook>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Webhook {
    rules: Vec<Rule>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
}

/// Why Kueue is taken to be installed.
#[derive(Debug, PartialEq)]
pub(super) struct Evidence {
    pub(super) cause: String,
    /// When it lapses unless it is renewed.
    pub(super) lasts: Option<Duration>,
}

pub(super) struct Detector {
    definitions: Arc<Store<Present>>,
    leases: Arc<Store<Lease>>,
    configurations: Arc<Store<Configuration>>,
}

impl Detector {
    pub(super) fn watch(
        hub: &Watches,
        on_change: impl Fn(&ObjectKey) + Clone + Send + Sync + 'static,
    ) -> (Self, [Watch; 3]) {
        let detector = Self {
            definitions: Store::new(on_change.clone()),
            leases: Store::new(on_change.clone()),
            configurations: Store::new(on_change),
        };
        let named = |resource, name| Scope::all(resource).with_fields(format!("metadata.name={name}"));
        let definition = named(Resource::CUSTOM_RESOURCE_DEFINITIONS, WORKLOAD_CRD).metadata_only();
        let watches = [
            hub.subscribe(definition, detector.definitions.clone()),
            hub.subscribe(named(Resource::LEASES, LEASE).in_namespace(NAMESPACE), detector.leases.clone()),
            hub.subscribe(Scope::all(WEBHOOKS), detector.configurations.clone()),
        ];
        (detector, watches)
    }

    pub(super) fn evidence(&self, now: Timestamp) -> Option<Evidence> {
        self.definitions.objects().first()?;
        let webhook = self.configurations.objects().into_iter().find(|(_, it)| it.mutates_workloads());
        if let Some((key, _)) = webhook {
            return Some(Evidence {
                cause: format!("MutatingWebhookConfiguration `{key}` is registered"),
                lasts: None,
            });
        }
        self.leases.objects().into_iter().find_map(|(key, lease)| {
            Some(Evidence { lasts: Some(time_left(&lease, now)?), cause: format!("Lease `{key}` is held") })
        })
    }
}

impl Configuration {
    fn mutates_workloads(&self) -> bool {
        self.webhooks.iter().any(Webhook::guards_workloads)
    }
}

impl Webhook {
    fn guards_workloads(&self) -> bool {
        let lists = |list: &[String], word: &str| list.iter().any(|entry| entry == word);
        let mut rules = self.rules.iter();
        rules.any(|rule| lists(&rule.api_groups, roadstead_api::kueue::GROUP) && lists(&rule.resources, "workloads"))
    }
}

/// Whether an admission webhook is Kueue's. It is told by its rules, since names depend on how Kueue was installed.
pub fn is_kueues_webhook(webhook: &Value) -> bool {
    Webhook::deserialize(webhook).is_ok_and(|webhook| webhook.guards_workloads())
}

fn time_left(lease: &Lease, now: Timestamp) -> Option<Duration> {
    let spec = lease.spec.as_ref().filter(|spec| spec.holder_identity.as_ref().is_some_and(|it| !it.is_empty()))?;
    let term = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    term.checked_sub(now.duration_since(spec.renew_time.as_ref()?.0))?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use roadstead_runtime::{Raw, Subscriber as _};
    use serde_json::json;

    use super::*;

    #[test]
    fn it_takes_the_workload_kind_and_a_sign_of_life() {
        let lease = |holder: &str, second: u8| {
            let renewed = format!("2025-01-01T00:00:{second:02}.000000Z");
            json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed}})
        };
        let webhook =
            |group: &str| json!({"webhooks": [{"rules": [{"apiGroups": [group], "resources": ["workloads"]}]}]});
        let none = || json!({});
        let cases = [
            ("the kind alone", true, none(), none(), None),
            ("signs without the kind", false, lease("a", 25), webhook("kueue.x-k8s.io"), None),
            ("a live Lease", true, lease("a", 25), none(), Some(Some(Duration::from_secs(10)))),
            ("a lapsed Lease", true, lease("a", 14), none(), None),
            ("a released Lease", true, lease("", 25), none(), None),
            ("its webhook", true, lease("a", 0), webhook("kueue.x-k8s.io"), Some(None)),
            ("another project's webhook", true, none(), webhook("example.com"), None),
        ];
        for (case, has_kind, lease, configuration, expected) in cases {
            let detector = Detector {
                definitions: Store::new(|_| ()),
                leases: Store::new(|_| ()),
                configurations: Store::new(|_| ()),
            };
            let raw = |object: Value| Raw::from_object(object).unwrap();
            if has_kind {
                detector.definitions.apply(&raw(none()));
            }
            detector.leases.apply(&raw(lease));
            detector.configurations.apply(&raw(configuration));
            let evidence = detector.evidence("2025-01-01T00:00:30Z".parse().unwrap());
            assert_eq!(evidence.map(|evidence| evidence.lasts), expected, "{case}");
        }
    }
}
