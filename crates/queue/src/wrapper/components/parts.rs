//! Reads a v1beta2 wrapper's `components`.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::names;
use roadstead_api::workload::v1beta2::{self, Component, ComponentStatus, PodSetInfo};
use serde_json::{Value, json};

use super::settings::Settings;
use crate::manifest::{NAME_LIMIT, Name, Site, add_labels, extend_list, object_at, shorten, sites_of};
use crate::reader::Reader;
use crate::wrapper::contents::Object;
use crate::wrapper::{Contents, Wrapper};

const MOST_POD_SETS: usize = 8;

pub(in crate::wrapper) fn contents(reader: &Reader, wrapper: &Wrapper) -> Result<Contents, String> {
    let (settings, defaults) = (reader.settings.current(), reader.ledger.defaults(&wrapper.object.namespace));
    let mut contents = Contents::default();
    for (index, component) in wrapper.spec.components.iter().flatten().enumerate() {
        object(wrapper, index, component, &settings)
            .and_then(|object| contents.add(object, Vec::new(), &defaults))
            .map_err(|error| format!("`spec.components[{index}]` {error}"))?;
    }
    match contents.pod_sets().len() {
        1..=MOST_POD_SETS => Ok(contents),
        0 => {
            Err("`spec.components` has no pod set; for a kind that Roadstead does not know, give `podSets`".to_owned())
        }
        count => Err(format!("`spec.components` has {count} pod sets, and may have at most {MOST_POD_SETS}")),
    }
}

fn object(wrapper: &Wrapper, index: usize, component: &Component, settings: &Settings) -> Result<Object, String> {
    let mut object = Object::read(wrapper, index, &component.template)?;
    // The AppWrapper controller may have generated the name before Roadstead took over.
    let recorded = wrapper.status.as_ref().and_then(|status| status.component_status.get(index));
    if let (Name::Prefix(prefix), Some(recorded)) = (&object.header.name, recorded)
        && recorded.name.len() > prefix.len()
    {
        object.name.clone_from(&recorded.name);
    }
    object.sites = sites(&component.pod_sets, sites_of(&object.header, &object.manifest)?)?;
    let ours = [(names::APPWRAPPER_LABEL, shorten(&wrapper.object.name, NAME_LIMIT))];
    add_labels(&mut object.manifest, ours);
    object.edit_templates(|index, template| {
        add_labels(template, ours);
        if !settings.scheduler_name.is_empty() {
            object_at(template, &["spec"]).entry("schedulerName").or_insert(settings.scheduler_name.as_str().into());
        }
        settings.autopilot.keep_off_sick_nodes(template);
        component.pod_set_infos.get(index).map_or(Ok(()), |info| merge(info, template))
    })?;
    Ok(object)
}

/// A component's pod templates, in the order that its author declared them. For a known kind they must be right.
fn sites(declared: &[v1beta2::PodSet], found: Option<Vec<Site>>) -> Result<Vec<Site>, String> {
    let mut paths = BTreeSet::new();
    let mut sites = Vec::new();
    for set in declared {
        let replicas = set.replicas.unwrap_or(1);
        let count = replicas.try_into().map_err(|_| format!("declares {replicas} replicas at `{}`", set.path))?;
        let site = Site::declared(&set.path, count).map_err(|error| format!("has a bad pod set: {error}"))?;
        if !paths.insert(site.pointer.clone()) {
            return Err(format!("declares the path `{}` twice", set.path));
        }
        sites.push(site);
    }
    let Some(found) = found else { return Ok(sites) };
    if declared.is_empty() {
        return Ok(found);
    }
    let find =
        |site: &Site| found.iter().find(|real| real.pointer == site.pointer && real.count == site.count).cloned();
    sites.iter().map(find).collect::<Option<Vec<_>>>().filter(|sites| sites.len() == found.len()).ok_or_else(|| {
        let list = |sites: &[Site]| {
            sites.iter().map(|site| format!("{} at `{}`", site.count, site.path)).collect::<Vec<_>>().join(" and ")
        };
        format!("declares `podSets` of {}, and they differ from its pods, which are {}", list(&sites), list(&found))
    })
}

fn merge(info: &PodSetInfo, template: &mut Value) -> Result<(), String> {
    let maps: [(&[&str], &BTreeMap<String, String>); 3] = [
        (&["metadata", "labels"], &info.labels),
        (&["metadata", "annotations"], &info.annotations),
        (&["spec", "nodeSelector"], &info.node_selector),
    ];
    for (path, additions) in maps {
        for (key, value) in additions {
            if *object_at(template, path).entry(key).or_insert(value.as_str().into()) != *value {
                return Err(format!(
                    "has `podSetInfos` that conflict with its template on `{key}` in `{}`",
                    path.join(".")
                ));
            }
        }
    }
    let spec = object_at(template, &["spec"]);
    extend_list(spec, "tolerations", info.tolerations.iter().map(|toleration| json!(toleration)));
    extend_list(spec, "schedulingGates", info.scheduling_gates.iter().map(|gate| json!(gate)));
    Ok(())
}

/// An object's entry in `status.componentStatus`, before it is created.
pub(super) fn describe(object: &Object) -> ComponentStatus {
    let pod_set = |site: &Site| v1beta2::PodSet {
        path: site.path.clone(),
        replicas: Some(site.count.try_into().unwrap_or(i32::MAX)),
        ..Default::default()
    };
    ComponentStatus {
        name: object.name.clone(),
        kind: object.header.kind.clone(),
        api_version: object.header.api_version.clone(),
        pod_sets: object.sites.iter().map(pod_set).collect(),
        conditions: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(declared: &[(&str, i32)], found: Option<&[(&str, u32)]>) -> Result<Vec<String>, String> {
        let declared: Vec<_> = (declared.iter())
            .map(|(path, count)| v1beta2::PodSet {
                path: path.to_string(),
                replicas: Some(*count),
                ..Default::default()
            })
            .collect();
        let found =
            found.map(|found| found.iter().map(|(path, count)| Site::declared(path, *count).unwrap()).collect());
        Ok(sites(&declared, found)?.into_iter().map(|site| site.path).collect())
    }

    #[test]
    fn declared_pod_sets_must_match_those_of_a_known_kind() {
        let (a, b) = ("template.a", "template.b");
        assert_eq!(checked(&[], Some(&[(a, 1), (b, 2)])).unwrap(), [a, b]);
        assert_eq!(checked(&[(b, 2), (a, 1)], Some(&[(a, 1), (b, 2)])).unwrap(), [b, a]);
        assert_eq!(checked(&[(a, 7)], None).unwrap(), [a]);
        for (declared, found, problem) in [
            (&[(a, 2)][..], Some(&[(a, 1)][..]), "which are 1 at `template.a`"),
            (&[(a, 1)], Some(&[(a, 1), (b, 2)]), "differ"),
            (&[(a, 1), (a, 1)], None, "twice"),
            (&[(a, -1)], None, "-1 replicas"),
            (&[("spec", 1)], None, "must start with `template`"),
        ] {
            let error = checked(declared, found).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }

    #[test]
    fn an_addition_may_repeat_the_template_but_not_contradict_it() {
        let info = PodSetInfo { node_selector: [("pool".into(), "spot".into())].into(), ..Default::default() };
        assert_eq!(merge(&info, &mut json!({"spec": {"nodeSelector": {"pool": "spot"}}})), Ok(()));
        let error = merge(&info, &mut json!({"spec": {"nodeSelector": {"pool": "fixed"}}})).unwrap_err();
        assert!(error.contains("`pool` in `spec.nodeSelector`"), "{error}");
    }
}
