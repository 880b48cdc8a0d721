//! What a wrapper creates and what that needs, whichever version described it. An unwrapped job is one such object.

use std::collections::BTreeSet;
use std::time::Duration;

use roadstead_fleet::follow::{ConfigKind, References};
use roadstead_fleet::kind_name;
use roadstead_ledger::podspec::{Defaults, PodTemplate};
use roadstead_planner::PodSet;
use serde_json::Value;

use super::{Wrapper, volumes};
use crate::admission::Admission;
use crate::attempt::{Attempt, Item};
use crate::manifest::{Header, Name, Pinning, Site, derived_name};
use crate::workload::Needs;

/// Past this many objects or pod sets, a wrapper is refused unread.
const LIMIT: usize = 256;

#[derive(Default)]
pub(crate) struct Contents {
    objects: Vec<(Object, Vec<Template>)>,
    pod_sets: Vec<PodSet>,
    /// For each pod set, how many of its pods must succeed, where it ends by itself.
    pub(super) completions: Vec<Option<u32>>,
    pod_priority_class: Option<String>,
    grace: Duration,
    /// What is allowed, but probably not meant.
    pub warnings: Vec<String>,
}

/// One object of a wrapper.
pub(super) struct Object {
    pub header: Header,
    pub name: String,
    pub manifest: Value,
    pub sites: Vec<Site>,
}

/// A pod template of an object, and its part in the plan.
struct Template {
    pointer: String,
    pod_set: Option<usize>,
    pinning: Pinning,
}

impl Object {
    /// Checks the `index`th manifest of `wrapper`. Its pod templates are still to be found.
    pub fn read(wrapper: &Wrapper, index: usize, manifest: &Value) -> Result<Object, String> {
        if index >= LIMIT {
            return Err(format!("is past the limit of {LIMIT} objects in a wrapper"));
        }
        let header = Header::read(manifest)?;
        if let Some(namespace) = header.namespace.as_ref().filter(|named| **named != wrapper.object.namespace) {
            return Err(format!("names the namespace {namespace:?}, but is created in the wrapper's own"));
        }
        if header.kind == "AppWrapper" {
            return Err("is another AppWrapper, and wrappers do not nest".to_owned());
        }
        // Kubernetes would hold such an object against Roadstead's rights, not against its author's.
        if header.group() == "rbac.authorization.k8s.io" {
            return Err(format!("is a {}, which a wrapper may not create; create it beforehand", header.kind));
        }
        let name = match &header.name {
            Name::Given(name) => name.clone(),
            Name::Prefix(prefix) => derived_name(prefix, &format!("{}/{index}", wrapper.uid)),
        };
        Ok(Object { header, name, manifest: manifest.clone(), sites: Vec::new() })
    }

    /// Edits each of its pod templates.
    pub fn edit_templates(
        &mut self,
        mut edit: impl FnMut(usize, &mut Value) -> Result<(), String>,
    ) -> Result<(), String> {
        for (index, site) in self.sites.iter().enumerate() {
            let template = self.manifest.pointer_mut(&site.pointer).filter(|template| template.is_object());
            edit(index, template.ok_or_else(|| format!("has no pod template at `{}`", site.path))?)?;
        }
        Ok(())
    }
}

impl Contents {
    /// One object that is a job by itself.
    pub fn unwrapped(header: Header, manifest: Value, sites: Vec<Site>, defaults: &Defaults) -> Result<Self, String> {
        let (Name::Given(name) | Name::Prefix(name)) = header.name.clone();
        let mut contents = Contents::default();
        contents.add(Object { header, name, manifest, sites }, Vec::new(), defaults)?;
        Ok(contents)
    }

    /// Keeps the names of nodes out of the templates, for an object whose operator lets no affinity be added.
    pub fn pin_by_gates(&mut self, admission: &Admission) {
        // Work that joins a reservation is always pinned.
        let has_joined = admission.allocation.reservation.is_some();
        let templates = self.objects.iter_mut().flat_map(|(_, templates)| templates);
        templates.filter(|it| has_joined || it.pinning != Pinning::Never).for_each(|it| it.pinning = Pinning::Gates);
    }

    /// Adds an object. Pod sets that its author `declared` are counted in place of its templates' own.
    pub(super) fn add(&mut self, object: Object, declared: Vec<PodSet>, defaults: &Defaults) -> Result<(), String> {
        let first = self.pod_sets.len();
        if first + object.sites.len().max(declared.len()) > LIMIT {
            return Err(format!("is past the limit of {LIMIT} pod sets in a job"));
        }
        let (mut found, mut templates) = (Vec::new(), Vec::new());
        for (index, site) in object.sites.iter().enumerate() {
            let problem = |error| format!("has a bad pod template at `{}`: {error}", site.path);
            let template = PodTemplate::from_value(object.manifest.pointer(&site.pointer).unwrap_or(&Value::Null));
            let template = template.map_err(problem)?;
            let mut set = template.pod_set(site.count, defaults).map_err(problem)?;
            if object.header.kind == "StatefulSet" {
                volumes::add_claim_templates(&mut set, &object.manifest);
            }
            found.push(set);
            let pinning = if template.spec.is_pinnable() { site.pinning } else { Pinning::Never };
            templates.push(Template { pointer: site.pointer.clone(), pod_set: Some(first + index), pinning });
            self.grace = self.grace.max(template.spec.grace());
            self.pod_priority_class = self.pod_priority_class.take().or(template.spec.priority_class_name);
        }
        let mut completions: Vec<_> = object.sites.iter().map(|site| site.completions).collect();
        if declared.is_empty() {
            self.pod_sets.extend(found);
        } else {
            self.warnings.extend(understatement(&object, &found, &declared));
            let is_parallel = declared.len() == found.len();
            completions.resize(declared.len(), None);
            for (index, (set, completions)) in declared.iter().zip(&mut completions).enumerate() {
                *completions = completions.filter(|_| is_parallel && found[index].count == set.count);
            }
            for (index, template) in templates.iter_mut().enumerate() {
                template.pod_set = template.pod_set.filter(|_| is_parallel);
                // A plan made for other pods than the real ones would strand them.
                if !is_parallel || !covers(&declared[index], &found[index]) {
                    template.pinning = Pinning::Never;
                }
            }
            self.pod_sets.extend(declared.into_iter().enumerate().map(|(index, set)| {
                let like = found.get(index).filter(|_| is_parallel).or(found.last());
                PodSet { constraints: like.map(|like| like.constraints.clone()).unwrap_or_default(), ..set }
            }));
        }
        self.completions.extend(completions);
        self.objects.push((object, templates));
        Ok(())
    }

    pub fn headers(&self) -> impl Iterator<Item = &Header> {
        self.objects().map(|object| &object.header)
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().map(|(object, _)| object)
    }

    pub(super) fn items(&self) -> Vec<Item> {
        self.objects().map(item_of).collect()
    }

    pub fn pod_sets(&self) -> &[PodSet] {
        &self.pod_sets
    }

    pub fn needs(&self) -> Needs<'_> {
        let kinds: BTreeSet<_> = self.headers().map(|header| kind_name(header.group(), &header.kind)).collect();
        let pod_priority_class = self.pod_priority_class.as_deref();
        let mut pod_sets = self.pod_sets.clone();
        for claim in self.objects().filter(|object| object.header.kind == "PersistentVolumeClaim") {
            volumes::allow_for_claim(&mut pod_sets, &claim.name, &claim.manifest);
        }
        Needs { pod_sets, kinds, grace: self.grace, pod_priority_class, ..Needs::default() }
    }

    /// The objects as an attempt creates them, and the configuration that must be there first.
    pub fn place(self, attempt: &Attempt<'_>) -> (Vec<(Item, Value)>, References) {
        let specs = self.objects.iter().flat_map(|(object, templates)| {
            templates.iter().filter_map(|template| object.manifest.pointer(&template.pointer)?.get("spec"))
        });
        let mut need = References::of_pod_specs(specs);
        let mut placed = Vec::new();
        for (mut object, templates) in self.objects {
            match (object.header.group(), object.header.kind.as_str()) {
                ("", "ConfigMap") => need.exclude(ConfigKind::ConfigMap, &object.name),
                ("", "Secret") => need.exclude(ConfigKind::Secret, &object.name),
                ("", "ServiceAccount") => need.exclude_account(&object.name),
                _ => {}
            }
            for Template { pointer, pod_set, pinning } in templates {
                if let Some(template) = object.manifest.pointer_mut(&pointer) {
                    attempt.admission.placement(attempt.turn.queue, pod_set, pinning).apply(template);
                }
            }
            placed.push((item_of(&object), object.manifest));
        }
        (placed, need)
    }
}

fn item_of(object: &Object) -> Item {
    Item { api_version: object.header.api_version.clone(), kind: object.header.kind.clone(), name: object.name.clone() }
}

fn covers(declared: &PodSet, real: &PodSet) -> bool {
    declared.count == real.count
        && real.requests.iter().all(|(resource, amount)| declared.requests.get(resource) >= amount)
}

fn understatement(object: &Object, real: &[PodSet], declared: &[PodSet]) -> Option<String> {
    let total = |sets: &[PodSet]| roadstead_planner::Demand { pod_sets: sets.to_vec(), ..Default::default() }.total();
    let (real, declared) = (total(real), total(declared));
    real.iter().any(|(resource, amount)| declared.get(resource) < amount).then(|| {
        let (kind, name) = (&object.header.kind, &object.name);
        format!(
            "{kind} {name} requests {real}, but its `custompodresources` declare only {declared}; its pods may not fit"
        )
    })
}

#[cfg(test)]
mod tests {
    use roadstead_planner::Resources;
    use roadstead_runtime::Raw;
    use serde_json::json;

    use super::*;
    use crate::manifest::sites_of;

    fn object(manifest: Value) -> Result<Object, String> {
        let raw = Raw::from_object(json!({"metadata": {"name": "w", "namespace": "lab", "uid": "u"}})).unwrap();
        let mut object = Object::read(&Wrapper::parse(&raw).unwrap(), 0, &manifest)?;
        object.sites = sites_of(&object.header, &manifest)?.unwrap_or_default();
        Ok(object)
    }

    /// A Job of two pods of one CPU, declared as these counts and CPUs.
    fn declaring(declared: &[(u32, &str)]) -> Contents {
        let pod =
            json!({"spec": {"nodeSelector": {"a": "b"}, "containers": [{"resources": {"requests": {"cpu": 1}}}]}});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": {"parallelism": 2, "template": pod}});
        let declared = declared.iter().map(|(count, cpu)| PodSet {
            count: *count,
            requests: Resources::parse([("cpu", *cpu)]).unwrap(),
            ..PodSet::default()
        });
        let mut contents = Contents::default();
        contents.add(object(job).unwrap(), declared.collect(), &Defaults::default()).unwrap();
        contents
    }

    #[test]
    fn declared_pods_are_counted_but_pinned_only_if_they_cover_the_real_ones() {
        // (declared, millicores counted, pinning, warned)
        for (declared, counted, pinning, warned) in [
            (vec![], 2000, Pinning::Template, false),
            (vec![(2, "1")], 2000, Pinning::Template, false),
            (vec![(2, "3")], 6000, Pinning::Template, false),
            (vec![(2, "10m")], 20, Pinning::Never, true),
            (vec![(1, "2")], 2000, Pinning::Never, false),
            (vec![(1, "1"), (1, "1")], 2000, Pinning::Never, false),
        ] {
            let contents = declaring(&declared);
            let total: u64 = contents.pod_sets.iter().map(|set| set.requests.get("cpu") * u64::from(set.count)).sum();
            let found = (total, contents.objects[0].1[0].pinning, !contents.warnings.is_empty());
            assert_eq!(found, (counted, pinning, warned), "{declared:?}");
            assert!(contents.pod_sets.iter().all(|set| set.constraints.node_selector.contains_key("a")));
            assert_eq!(contents.completions.len(), contents.pod_sets.len());
        }
    }

    #[test]
    fn objects_that_would_reach_beyond_the_job_are_refused() {
        for (api_version, kind, namespace, problem) in [
            ("v1", "Service", "other", "names the namespace \"other\""),
            ("mcad.ibm.com/v1beta1", "AppWrapper", "lab", "do not nest"),
            ("rbac.authorization.k8s.io/v1", "RoleBinding", "lab", "may not create"),
        ] {
            let manifest =
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "namespace": namespace}});
            let error = object(manifest).err().unwrap();
            assert!(error.contains(problem), "{error}");
        }
    }
}
