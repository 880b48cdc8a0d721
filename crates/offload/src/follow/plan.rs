//! Which objects of one namespace follow its pods, and where to. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use roadstead_api::admiralty::keys::{IS_DELEGATE_ANNOTATION, NO_PREFIX_ANNOTATION};
use roadstead_planner::Labels;
use roadstead_runtime::ObjectKey;
use serde_json::Value;

use super::Options;
use super::item::{Item, Kind};
use super::original::{is_global_by_choice, own_selector};
use super::records::{Ingress, Outline, Service};
use crate::labels::Rewriter;
use crate::proxy::Proxy;
use crate::target::Target;

/// On a Service, as `true` or `false`: whether its endpoints are mirrored, whatever the flag says.
const MIRROR_ANNOTATION: &str = "roadstead.dev/mirror-endpoints";

/// What one namespace of the hub holds.
#[derive(Default)]
pub(super) struct Namespace {
    pub proxies: Vec<Arc<Proxy>>,
    /// The unfinished pods that are neither proxies nor delegates.
    pub ordinary_pods: Vec<(ObjectKey, Arc<Outline>)>,
    pub services: Vec<(ObjectKey, Arc<Service>)>,
    pub ingresses: Vec<(ObjectKey, Arc<Ingress>)>,
}

pub(super) type Plan = BTreeMap<Item, Wish>;

/// Where an original should have copies.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Wish {
    /// The UID of a Service or an Ingress, so that one which is made anew changes the plan.
    pub uid: String,
    /// In every target that serves the namespace.
    pub is_everywhere: bool,
    /// In the targets behind these nodes, whose pods use it.
    pub nodes: BTreeSet<String>,
    /// Set for a Service that selects proxies.
    pub route: Option<Route>,
    /// Whether each cluster learns of a Service's endpoints in the others.
    pub is_mirrored: bool,
}

/// How a Service finds delegates.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Route {
    /// Its author's selector.
    pub own: Labels,
    /// The selector of its copies, and of the original unless that keeps its own.
    pub delegates: Labels,
    /// Rerouting would drop pods: ordinary ones that it selects too, or delegates whose endpoints cannot be mirrored.
    /// It then reaches delegates by their proxies' addresses.
    pub keeps_selector: bool,
}

impl Wish {
    pub fn covers(&self, target: &Target, namespace: &str) -> bool {
        let is_within_credentials = target.namespace.as_deref().is_none_or(|only| only == namespace);
        (is_within_credentials && self.nodes.contains(&target.node)) || (self.is_everywhere && target.serves(namespace))
    }
}

impl Namespace {
    pub fn plan(&self, options: &Options) -> Plan {
        let mut plan = Plan::new();
        for proxy in self.live_proxies() {
            let Some(node) = &proxy.target else { continue };
            for (kind, name) in proxy.references.names() {
                let item = Kind::from(kind).item(&ObjectKey::new(&proxy.key.namespace, name));
                plan.entry(item).or_default().nodes.insert(node.clone());
            }
        }
        for (key, service) in self.services.iter().filter(|(_, it)| !is_copy(&it.metadata.annotations)) {
            plan.extend(self.service_wish(service, options).map(|wish| (Kind::Service.item(key), wish)));
        }
        for (key, ingress) in self.ingresses.iter().filter(|(_, it)| !is_copy(&it.metadata.annotations)) {
            let beside = |kind: Kind, name: &str| kind.item(&ObjectKey::new(&key.namespace, name));
            if backends(&ingress.spec).any(|name| plan.contains_key(&beside(Kind::Service, name))) {
                let wish = Wish { uid: ingress.metadata.uid.clone(), is_everywhere: true, ..Wish::default() };
                plan.insert(Kind::Ingress.item(key), wish);
                for name in items(&ingress.spec["tls"]).filter_map(|tls| tls["secretName"].as_str()) {
                    plan.entry(beside(Kind::Secret, name)).or_default().is_everywhere = true;
                }
            }
        }
        plan
    }

    fn live_proxies(&self) -> impl Iterator<Item = &Arc<Proxy>> {
        self.proxies.iter().filter(|proxy| !proxy.is_finished)
    }

    fn service_wish(&self, service: &Service, options: &Options) -> Option<Wish> {
        let annotations = &service.metadata.annotations;
        let own = own_selector(&service.spec.selector, annotations);
        let selects =
            |labels: &Labels| !own.is_empty() && own.iter().all(|(key, value)| labels.get(key) == Some(value));
        let selected = Vec::from_iter(self.live_proxies().filter(|proxy| selects(&proxy.labels)));
        if selected.is_empty() && !(options.copy_global_services && is_global_by_choice(annotations)) {
            return None;
        }
        let route = selected.first().map(|proxy| Route {
            delegates: delegate_selector(&own, annotations, proxy),
            keeps_selector: self.ordinary_pods.iter().any(|(_, pod)| selects(&pod.metadata.labels)),
            own: own.clone(),
        });
        let chosen = annotations.get(MIRROR_ANNOTATION).and_then(|value| value.to_ascii_lowercase().parse().ok());
        Some(Wish {
            uid: service.metadata.uid.clone(),
            is_everywhere: true,
            nodes: selected.iter().filter_map(|proxy| proxy.target.clone()).collect(),
            route,
            is_mirrored: chosen.unwrap_or(options.mirror_endpoints),
        })
    }
}

/// A key's new name depends on the pod's other labels, where two would collide. The Service's pattern wins over the
/// pod's, unless it is not valid.
fn delegate_selector(own: &Labels, annotations: &Labels, proxy: &Proxy) -> Labels {
    let patterns = [annotations.get(NO_PREFIX_ANNOTATION), proxy.no_prefix.as_ref()].into_iter().flatten();
    let rewriter = patterns.filter_map(|pattern| Rewriter::new(Some(pattern)).ok()).next().unwrap_or_default();
    let keys = rewriter.keys(&proxy.labels);
    own.iter().map(|(key, value)| (keys.get(key.as_str()).unwrap_or(key).clone(), value.clone())).collect()
}

fn is_copy(annotations: &Labels) -> bool {
    annotations.contains_key(IS_DELEGATE_ANNOTATION)
}

/// The Services that an Ingress sends to.
fn backends(spec: &Value) -> impl Iterator<Item = &str> {
    let paths = items(&spec["rules"]).flat_map(|rule| items(&rule["http"]["paths"]));
    paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]).filter_map(|it| it["service"]["name"].as_str())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use roadstead_api::admiralty::keys::PREFIX;
    use roadstead_runtime::Raw;
    use serde::de::DeserializeOwned;
    use serde_json::json;

    use super::*;

    fn raw(name: &str, mut object: Value) -> Raw {
        object["metadata"]["name"] = name.into();
        Raw::from_json(object.to_string().replace("P/", PREFIX)).unwrap()
    }

    fn record<T: DeserializeOwned>(name: &str, object: Value) -> (ObjectKey, Arc<T>) {
        (ObjectKey::new("", name), Arc::new(raw(name, object).parse().unwrap()))
    }

    fn proxy(pod: Value) -> Arc<Proxy> {
        Arc::new(Proxy::read(&raw("pod", pod)).unwrap())
    }

    fn service(name: &str, selector: Value, annotations: Value) -> (ObjectKey, Arc<Service>) {
        record(name, json!({"metadata": {"annotations": annotations}, "spec": {"selector": selector}}))
    }

    fn describe(namespace: &Namespace, options: &Options) -> Vec<String> {
        let line = |(item, wish): (Item, Wish)| {
            let places = wish.is_everywhere.then(|| "*".to_owned()).into_iter().chain(wish.nodes);
            let route = wish
                .route
                .map(|it| format!(" {}{}", json!(it.delegates), if it.keeps_selector { " mixed" } else { "" }));
            format!("{item} {}{}", Vec::from_iter(places).join(","), route.unwrap_or_default()).replace(PREFIX, "P/")
        };
        namespace.plan(options).into_iter().map(line).collect()
    }

    #[test]
    fn configuration_goes_only_where_an_unfinished_pod_uses_it() {
        let user = |node: Option<&str>, phase: &str| {
            let spec = json!({"nodeName": node, "volumes": [{"configMap": {"name": "a"}}]});
            proxy(json!({"spec": spec, "status": {"phase": phase}}))
        };
        let proxies = vec![user(Some("east"), "Running"), user(Some("west"), "Succeeded"), user(None, "Pending")];
        assert_eq!(
            describe(&Namespace { proxies, ..Namespace::default() }, &Options::default()),
            ["ConfigMap `a` east"]
        );
    }

    #[test]
    fn a_service_follows_the_proxies_that_it_selects() {
        let labels = json!({"app": "web", "tier": "1", "a/name": "x", "name": "y"});
        let namespace = Namespace {
            proxies: vec![proxy(json!({"metadata": {"labels": labels}}))],
            ordinary_pods: vec![record("local", json!({"metadata": {"labels": {"tier": "1"}}}))],
            services: vec![
                service("cilium", json!({"app": "db"}), json!({"io.cilium/global-service": "true"})),
                service("copy", json!({"app": "web"}), json!({"P/is-delegate": ""})),
                service("kept", json!({"app": "web", "tier": "1"}), json!({"P/no-prefix-label-regexp": "^tier="})),
                service("mixed", json!({"tier": "1"}), json!({})),
                service("name", json!({"a/name": "x"}), json!({})),
                service("rerouted", json!({"P/app": "web"}), json!({"P/original-selector": "app=web"})),
                service("selectorless", json!({}), json!({})),
            ],
            ..Namespace::default()
        };
        let hashed = crate::names::with_hash("name", "a/name", 63);
        let expected = [
            r#"Service `kept` * {"P/app":"web","tier":"1"}"#,
            r#"Service `mixed` * {"P/tier":"1"} mixed"#,
            &format!(r#"Service `name` * {{"P/{hashed}":"x"}}"#),
            r#"Service `rerouted` * {"P/app":"web"}"#,
        ];
        assert_eq!(describe(&namespace, &Options::default()), expected);
        let as_in_v0_9 = describe(&namespace, &Options { copy_global_services: true, ..Options::default() });
        assert_eq!((as_in_v0_9.len(), as_in_v0_9[0].as_str()), (5, "Service `cilium` *"));
    }

    #[test]
    fn an_ingress_follows_any_of_its_backends_and_takes_its_certificates() {
        let to = |name: &str| json!({"service": {"name": name}});
        let rules = |name: &str| json!([{"host": "bare"}, {"http": {"paths": [{"backend": to(name)}]}}]);
        let namespace = Namespace {
            proxies: vec![proxy(json!({"metadata": {"labels": {"app": "web"}}}))],
            services: vec![service("web", json!({"app": "web"}), json!({}))],
            ingresses: vec![
                record("default", json!({"spec": {"defaultBackend": to("web"), "tls": [{}, {"secretName": "yes"}]}})),
                record("other", json!({"spec": {"rules": rules("db"), "tls": [{"secretName": "no"}]}})),
                record("rule", json!({"spec": {"rules": rules("web")}})),
            ],
            ..Namespace::default()
        };
        assert_eq!(
            describe(&namespace, &Options::default()),
            ["Secret `yes` *", r#"Service `web` * {"P/app":"web"}"#, "Ingress `default` *", "Ingress `rule` *"]
        );
    }
}
