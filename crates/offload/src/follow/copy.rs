//! What the copy of an original looks like in one target, and the next step towards that. Pure.
//!
//! An object that the target has of its own is never written.

use std::collections::BTreeSet;

use roadstead_api::admiralty::keys::{
    GLOBAL_ANNOTATION, HAS_FINALIZER_LABEL, IS_DELEGATE_ANNOTATION, PARENT_CLUSTER_LABEL, PARENT_NAME_ANNOTATION,
    PARENT_NAMESPACE_ANNOTATION, PARENT_UID_LABEL, PREFIX,
};
use serde_json::{Value, json};

use super::item::{Item, Kind};
use super::original::{ADDED_ANNOTATION, CILIUM_KEYS};
use super::plan::Route;
use crate::document::Document;

/// On a copy: the finalizers of the targets that use it. Several targets may lead to one cluster.
const HOLDERS_ANNOTATION: &str = "roadstead.dev/held-for";
/// kubectl's record of a manifest, which repeats a Secret's data.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
/// The parts of a Service's spec that each cluster allocates for itself.
const ALLOCATED: [&str; 4] = ["clusterIP", "clusterIPs", "ipFamilies", "healthCheckNodePort"];

/// What is wanted of the copy.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    /// It is there and current. A Service may have a route.
    Present(Option<&'a Route>),
    /// It stays as it is, unless its original goes.
    Lingering,
    Absent,
}

pub(super) enum Step {
    /// The copy is as it should be.
    Keep,
    Create(Document),
    Update(Document),
    /// Delete the copy, and create this: what differs cannot be changed.
    Replace(Document),
    /// The copy is being deleted, and can be made again after that.
    Wait,
    /// There can be no copy, for this reason.
    Refuse(&'static str),
    /// This target has no more use for it. Nothing is left to do but release the original.
    Release,
    /// Write this, which no longer names this target, and release the original.
    Leave(Document),
    /// Delete the copy, and release the original.
    Delete,
}

/// One item, as it stands between the hub and one target.
pub(super) struct Pair<'a> {
    pub item: &'a Item,
    pub original: Option<&'a Document>,
    /// What the target has under that name.
    pub present: Option<&'a Document>,
    pub cluster_name: &'a str,
    /// The target's.
    pub finalizer: &'a str,
}

impl Pair<'_> {
    pub fn step(&self, goal: Goal) -> Step {
        let live = self.original.filter(|original| !original.is_deleting());
        let ours = self.present.filter(|present| self.is_ours(present));
        match (goal, live, ours) {
            (Goal::Lingering, Some(_), _) => Step::Keep,
            (Goal::Present(_), Some(_), None) if self.present.is_some() => {
                Step::Refuse("the target has another of that name, and its pods get that one")
            }
            (Goal::Present(_), Some(original), None) if original.get("type") == TOKEN_TYPE => {
                Step::Refuse("it is a service account's token, which never leaves this cluster")
            }
            (Goal::Present(route), Some(original), None) => Step::Create(self.new_copy(original, route)),
            (Goal::Present(_), Some(_), Some(copy)) if copy.is_deleting() => Step::Wait,
            (Goal::Present(route), Some(original), Some(copy)) if original.get("type") != TOKEN_TYPE => {
                self.refresh(original, route, copy)
            }
            (.., Some(copy)) => self.let_go(live, copy),
            (.., None) => Step::Release,
        }
    }

    /// A copy from a source that had no name is known only by its parent's UID.
    fn is_ours(&self, present: &Document) -> bool {
        present.label(PARENT_CLUSTER_LABEL) == Some(self.cluster_name)
            || self.original.is_some_and(|original| present.label(PARENT_UID_LABEL) == Some(&original.metadata.uid))
    }

    fn new_copy(&self, original: &Document, route: Option<&Route>) -> Document {
        let mut copy = Document::default();
        copy.metadata.name = self.item.key.name.clone();
        copy.metadata.labels = original.metadata.labels.clone();
        copy.metadata.labels.remove(HAS_FINALIZER_LABEL);
        copy.metadata.annotations = users_annotations(original).collect();
        self.fill(&mut copy, original, route);
        copy
    }

    fn refresh(&self, original: &Document, route: Option<&Route>, present: &Document) -> Step {
        let mut before = present.clone();
        if self.item.kind == Kind::Service {
            before.set("spec", portable(present.get("spec")));
        }
        let mut after = before.clone();
        self.fill(&mut after, original, route);

        if before.get("type") != after.get("type")
            || (before.get("immutable") == true && before.body != after.body)
            || before.get("spec")["clusterIP"] != after.get("spec")["clusterIP"]
        {
            Step::Replace(self.new_copy(original, route))
        } else if after == before {
            Step::Keep
        } else {
            Step::Update(after)
        }
    }

    /// Writes all that is kept current. Copies are made mutable, so that an original that is made anew leaves no gap.
    fn fill(&self, copy: &mut Document, original: &Document, route: Option<&Route>) {
        match self.item.kind {
            Kind::ConfigMap | Kind::Secret => {
                ["type", "data", "binaryData"].iter().for_each(|field| copy.set(field, original.get(field).clone()));
            }
            Kind::Service => {
                let mut spec = portable(original.get("spec"));
                if let (Some(route), Some(spec)) = (route, spec.as_object_mut()) {
                    spec.insert("selector".to_owned(), json!(route.delegates));
                    for key in CILIUM_KEYS {
                        copy.annotate(key, original.annotation(key).unwrap_or("true"));
                    }
                }
                copy.set("spec", spec);
            }
            Kind::Ingress => {
                let mut spec = original.get("spec").clone();
                // The target fills in its own default class.
                if let (Some(spec), Some(class)) = (spec.as_object_mut(), copy.get("spec").get("ingressClassName")) {
                    spec.entry("ingressClassName").or_insert_with(|| class.clone());
                }
                copy.set("spec", spec);
                copy.metadata.annotations.extend(users_annotations(original));
            }
        }
        if matches!(self.item.kind, Kind::Service | Kind::Ingress) {
            copy.annotate(GLOBAL_ANNOTATION, "true");
            copy.annotate(IS_DELEGATE_ANNOTATION, "");
        }
        copy.metadata.labels.insert(PARENT_UID_LABEL.to_owned(), original.metadata.uid.clone());
        copy.metadata.labels.insert(PARENT_CLUSTER_LABEL.to_owned(), self.cluster_name.to_owned());
        copy.annotate(PARENT_NAME_ANNOTATION, &self.item.key.name);
        copy.annotate(PARENT_NAMESPACE_ANNOTATION, &self.item.key.namespace);
        let mut holders = self.other_holders(original, copy);
        holders.insert(self.finalizer.to_owned());
        copy.annotate(HOLDERS_ANNOTATION, Vec::from_iter(holders).join(","));
    }

    fn let_go(&self, live: Option<&Document>, copy: &Document) -> Step {
        let holders = live.map(|original| self.other_holders(original, copy)).unwrap_or_default();
        if holders.is_empty() {
            return Step::Delete;
        }
        let mut left = copy.clone();
        left.annotate(HOLDERS_ANNOTATION, Vec::from_iter(holders).join(","));
        if left == *copy { Step::Release } else { Step::Leave(left) }
    }

    /// A target counts only while its finalizer is on the original, so one that has vanished holds nothing.
    fn other_holders(&self, original: &Document, copy: &Document) -> BTreeSet<String> {
        let listed = copy.annotation(HOLDERS_ANNOTATION).unwrap_or_default().split(',').map(str::to_owned);
        listed.filter(|holder| holder != self.finalizer && original.metadata.finalizers.contains(holder)).collect()
    }
}

fn users_annotations(original: &Document) -> impl Iterator<Item = (String, String)> {
    let is_users =
        |key: &str| !key.starts_with(PREFIX) && ![LAST_APPLIED, ADDED_ANNOTATION, HOLDERS_ANNOTATION].contains(&key);
    original.metadata.annotations.clone().into_iter().filter(move |(key, _)| is_users(key))
}

/// A Service's spec without what its cluster allocated. On an update, the API server keeps what is left out.
fn portable(spec: &Value) -> Value {
    let mut spec = spec.as_object().cloned().unwrap_or_default();
    let is_headless = spec.get("clusterIP").is_some_and(|address| address == "None");
    spec.retain(|field, _| !ALLOCATED.contains(&field.as_str()) || (is_headless && field == "clusterIP"));
    for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
        port.as_object_mut().and_then(|port| port.remove("nodePort"));
    }
    spec.into()
}

#[cfg(test)]
mod tests {
    use roadstead_runtime::ObjectKey;

    use super::*;

    fn step(kind: Kind, goal: Goal, original: Option<&Document>, present: Option<&Document>) -> Step {
        let (item, finalizer) = (kind.item(&ObjectKey::new("team", "web")), format!("{PREFIX}east"));
        Pair { item: &item, original, present, cluster_name: "hub", finalizer: &finalizer }.step(goal)
    }

    fn created(kind: Kind, original: &Document) -> Document {
        let Step::Create(copy) = step(kind, Goal::Present(None), Some(original), None) else { panic!("no copy") };
        copy
    }

    fn with(document: &Document, patch: Value) -> Document {
        let mut json = document.shown();
        json_patch::merge(&mut json, &patch);
        Document::sample(json)
    }

    #[test]
    fn only_our_own_copies_are_ever_written() {
        let metadata = json!({"uid": "u", "finalizers": ["P/east", "P/west"], "annotations": {LAST_APPLIED: "secret"}});
        let original = Document::sample(json!({"metadata": metadata, "type": "Opaque", "data": {"key": "new"}}));
        let copy = created(Kind::Secret, &original);
        assert_eq!(copy.annotation(LAST_APPLIED), None);

        let copy_with = |patch| Some(with(&copy, patch));
        let from = |cluster: &str, uid: &str| {
            copy_with(json!({"metadata": {"labels": {"P/parent-cluster-name": cluster, "P/parent-uid": uid}}}))
        };
        let held_for = |holders: &str| copy_with(json!({"metadata": {"annotations": {HOLDERS_ANNOTATION: holders}}}));
        let going = json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}});
        let (deleted, token) = (with(&original, going.clone()), with(&original, json!({"type": TOKEN_TYPE})));
        let (live, wanted) = (Some(&original), Goal::Present(None));
        for (case, goal, original, present, expected) in [
            ("made already", wanted, live, copy_with(json!({})), "keep"),
            ("out of date", wanted, live, copy_with(json!({"data": {"key": "old"}})), "update"),
            ("immutable", wanted, live, copy_with(json!({"data": null, "immutable": true})), "replace"),
            ("of another type", wanted, live, copy_with(json!({"type": "a/b"})), "replace"),
            ("of an original that was made anew", wanted, live, from("hub", "older"), "update"),
            ("made by Admiralty with no name", wanted, live, from("", "u"), "update"),
            ("another source's", wanted, live, from("other", "x"), "refuse"),
            ("another source's, with no name", Goal::Absent, None, from("", "x"), "release"),
            ("going", wanted, live, copy_with(going), "wait"),
            ("a token", wanted, Some(&token), None, "refuse"),
            ("a token in place of what was copied", wanted, Some(&token), copy_with(json!({})), "delete"),
            ("not on the hub", wanted, None, None, "release"),
            ("an orphan", Goal::Lingering, None, copy_with(json!({})), "delete"),
            ("its original is going", wanted, Some(&deleted), held_for("P/east,P/west"), "delete"),
            ("unused for a moment", Goal::Lingering, live, copy_with(json!({})), "keep"),
            ("unused", Goal::Absent, live, copy_with(json!({})), "delete"),
            ("used through another target too", Goal::Absent, live, held_for("P/east,P/west"), "leave"),
            ("used through another target only", Goal::Absent, live, held_for("P/west"), "release"),
            ("held for a target that is gone", Goal::Absent, live, held_for("P/east,P/north"), "delete"),
        ] {
            let found = match step(Kind::Secret, goal, original, present.as_ref()) {
                Step::Keep => "keep",
                Step::Create(_) => "create",
                Step::Update(_) => "update",
                Step::Replace(_) => "replace",
                Step::Wait => "wait",
                Step::Refuse(_) => "refuse",
                Step::Release => "release",
                Step::Leave(_) => "leave",
                Step::Delete => "delete",
            };
            assert_eq!(found, expected, "{case}");
        }
    }

    #[test]
    fn a_target_allocates_its_own_addresses_and_ports() {
        let allocated = |address: &str, port: u16| json!({"spec": {"clusterIP": address, "clusterIPs": [address], "ports": [{"port": 80, "nodePort": port}]}});
        let original = with(&Document::default(), allocated("10.0.0.1", 30001));
        let copy = created(Kind::Service, &original);
        assert_eq!(*copy.get("spec"), json!({"ports": [{"port": 80}]}));

        let stored = with(&copy, allocated("10.9.9.9", 30999));
        assert!(matches!(step(Kind::Service, Goal::Present(None), Some(&original), Some(&stored)), Step::Keep));
        let headless = with(&original, json!({"spec": {"clusterIP": "None"}}));
        let replaced = step(Kind::Service, Goal::Present(None), Some(&headless), Some(&stored));
        assert!(matches!(replaced, Step::Replace(copy) if copy.get("spec")["clusterIP"] == "None"));
    }
}
