//! What is written on an original in the hub while it follows pods, and how that is undone. Pure.

use roadstead_api::admiralty::keys::{GLOBAL_ANNOTATION, HAS_FINALIZER_LABEL, ORIGINAL_SELECTOR_ANNOTATION, PREFIX};
use roadstead_planner::Labels;
use serde_json::{Value, json};

use super::item::Kind;
use super::plan::{Route, Wish};
use crate::document::Document;

/// As `true`, these make Cilium join the Services of one name across clusters: its old key, and its present one.
pub(super) const CILIUM_KEYS: [&str; 2] = ["io.cilium/global-service", "service.cilium.io/global"];

/// Lists those of Cilium's keys that we added, so that the user's own are left when the Service stops following.
pub(super) const ADDED_ANNOTATION: &str = "roadstead.dev/added-annotations";

/// The selector that a Service's author gave it, whether or not it has been rerouted since.
pub(super) fn own_selector(current: &Labels, annotations: &Labels) -> Labels {
    let Some(stored) = annotations.get(ORIGINAL_SELECTOR_ANNOTATION) else { return current.clone() };
    let stored: Labels =
        stored.split(',').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
    let mut plain = current.clone();
    plain.retain(|key, _| !key.starts_with(PREFIX));
    // Plain keys are either those that rerouting kept, or the author's, who has applied the manifest again.
    let are_kept = current.len() == stored.len() && plain.iter().all(|(key, value)| stored.get(key) == Some(value));
    if !current.is_empty() && (plain.is_empty() || are_kept) { stored } else { plain }
}

/// Whether the author asked Cilium to make the Service global, in the way that Admiralty v0.9 acts on.
pub(super) fn is_global_by_choice(annotations: &Labels) -> bool {
    let [key, _] = CILIUM_KEYS;
    annotations.get(key).is_some_and(|value| value == "true")
        && !annotations.get(ADDED_ANNOTATION).is_some_and(|added| added.contains(key))
}

/// Makes the marks on `original` say what `wish` does.
pub(super) fn mark(kind: Kind, original: &mut Document, wish: Option<&Wish>) {
    match kind {
        Kind::Service => route(original, wish.and_then(|wish| wish.route.as_ref())),
        Kind::Ingress if wish.is_some() => original.annotate(GLOBAL_ANNOTATION, "true"),
        Kind::Ingress => drop(original.metadata.annotations.remove(GLOBAL_ANNOTATION)),
        Kind::ConfigMap | Kind::Secret => {}
    }
    relabel(original);
}

/// Keeps `original` from being deleted before its copy in one target.
pub(super) fn hold(original: &mut Document, finalizer: &str) {
    if !original.metadata.finalizers.iter().any(|held| held == finalizer) {
        original.metadata.finalizers.push(finalizer.to_owned());
    }
    relabel(original);
}

/// Removes those finalizers of Admiralty's group that pass `test`.
pub(super) fn release(original: &mut Document, test: impl Fn(&str) -> bool) {
    let finalizers = &mut original.metadata.finalizers;
    if finalizers.extract_if(.., |held| held.starts_with(PREFIX) && test(held)).count() > 0 {
        relabel(original);
    }
}

/// The label is how a new leader finds all that there is to undo.
fn relabel(original: &mut Document) {
    let is_held = original.metadata.finalizers.iter().any(|finalizer| finalizer.starts_with(PREFIX));
    if is_held || original.annotation(GLOBAL_ANNOTATION).is_some() {
        original.metadata.labels.insert(HAS_FINALIZER_LABEL.to_owned(), "true".to_owned());
    } else {
        original.metadata.labels.remove(HAS_FINALIZER_LABEL);
    }
}

fn route(service: &mut Document, route: Option<&Route>) {
    let current: Labels = serde_json::from_value(service.get("spec")["selector"].clone()).unwrap_or_default();
    let annotations = &mut service.metadata.annotations;
    let own = own_selector(&current, annotations);
    let added = annotations.remove(ADDED_ANNOTATION).unwrap_or_default();
    for key in CILIUM_KEYS.into_iter().filter(|key| added.contains(key)) {
        annotations.remove(key);
    }
    annotations.remove(GLOBAL_ANNOTATION);
    annotations.remove(ORIGINAL_SELECTOR_ANNOTATION);

    // A route for another selector is out of date, and a new one is on its way.
    let route = route.filter(|route| route.own == own);
    if route.is_some() {
        let added = Vec::from_iter(CILIUM_KEYS.into_iter().filter(|key| !annotations.contains_key(*key)));
        annotations.extend(added.iter().chain([&GLOBAL_ANNOTATION]).map(|key| ((*key).to_owned(), "true".to_owned())));
        service.annotate(ADDED_ANNOTATION, added.join(","));
        let pairs = Vec::from_iter(own.iter().map(|(key, value)| format!("{key}={value}")));
        service.annotate(ORIGINAL_SELECTOR_ANNOTATION, pairs.join(","));
    }
    let selector = route.filter(|route| !route.keeps_selector).map_or(&own, |route| &route.delegates);
    if *selector != current
        && let Some(Value::Object(spec)) = service.body.get_mut("spec")
    {
        spec.insert("selector".to_owned(), json!(selector));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(text: &str) -> Labels {
        let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.replace("P/", PREFIX), value.to_owned())).collect()
    }

    fn wish(own: &str, delegates: &str, keeps_selector: bool) -> Wish {
        Wish {
            route: Some(Route { own: labels(own), delegates: labels(delegates), keeps_selector }),
            ..Wish::default()
        }
    }

    #[test]
    fn the_authors_selector_is_recovered() {
        for (case, current, stored, expected) in [
            ("never rerouted", "app=a", None, "app=a"),
            ("selects delegates on purpose", "P/app=a", None, "P/app=a"),
            ("rerouted", "P/app=a,P/tier=1", Some("app=a,x/tier=1"), "app=a,x/tier=1"),
            ("with a key that was kept", "P/app=a,tier=1", Some("app=a,tier=1"), "app=a,tier=1"),
            ("applied again", "P/app=a,app=b", Some("app=a"), "app=b"),
            ("applied again with fewer keys", "P/app=a,P/tier=1,app=a", Some("app=a,tier=1"), "app=a"),
            ("replaced", "app=b", Some("app=a"), "app=b"),
            ("removed", "", Some("app=a"), ""),
        ] {
            let annotations = stored.map(|it| (ORIGINAL_SELECTOR_ANNOTATION.to_owned(), it.to_owned()));
            assert_eq!(own_selector(&labels(current), &annotations.into_iter().collect()), labels(expected), "{case}");
        }
    }

    #[test]
    fn rerouting_is_undone_exactly() {
        for annotations in [json!({}), json!({"io.cilium/global-service": "true", "service.cilium.io/global": "false"})]
        {
            let metadata = json!({"annotations": annotations, "finalizers": ["example.com/own"]});
            let before = Document::sample(json!({"metadata": metadata, "spec": {"selector": {"app": "a"}}}));
            let mut service = before.clone();
            hold(&mut service, &format!("{PREFIX}east"));
            for (keeps_selector, selector) in
                [(false, json!({"P/app": "a"})), (true, json!({"app": "a"})), (false, json!({"P/app": "a"}))]
            {
                mark(Kind::Service, &mut service, Some(&wish("app=a", "P/app=a", keeps_selector)));
                let shown = service.shown();
                assert_eq!(shown["spec"]["selector"], selector);
                assert_eq!(shown["metadata"]["annotations"]["P/original-selector"], "app=a");
                assert_eq!(shown["metadata"]["annotations"]["io.cilium/global-service"], "true");
                assert_eq!(is_global_by_choice(&service.metadata.annotations), annotations != json!({}));
            }
            mark(Kind::Service, &mut service, None);
            assert_eq!(service.label(HAS_FINALIZER_LABEL), Some("true"), "its copy is still there");
            release(&mut service, |_| true);
            assert_eq!(service.shown(), before.shown());
        }
    }

    #[test]
    fn a_stale_route_never_replaces_a_newer_selector() {
        let mut service = Document::sample(json!({"metadata": {}, "spec": {"selector": {"app": "new"}}}));
        mark(Kind::Service, &mut service, Some(&wish("app=old", "P/app=old", false)));
        assert_eq!(service.get("spec")["selector"], json!({"app": "new"}));
    }
}
