//! Reads a v1beta1 wrapper's `GenericItems`.

use roadstead_api::Quantities;
use roadstead_api::names;
use roadstead_api::workload::v1beta1::{CustomPodResources, GenericItem};
use roadstead_planner::{PodSet, Resources};
use serde_json::Value;

use crate::manifest::{NAME_LIMIT, Site, add_labels, object_at, shorten, sites_of};
use crate::reader::Reader;
use crate::wrapper::contents::Object;
use crate::wrapper::{Contents, Wrapper};

pub(in crate::wrapper) fn contents(reader: &Reader, wrapper: &Wrapper) -> Result<Contents, String> {
    let mut contents = Contents::default();
    let Some(resources) = &wrapper.spec.resources else { return Ok(contents) };
    if !resources.items.is_empty() {
        return Err("`spec.resources.Items` is no longer supported; move its entries to `GenericItems`".to_owned());
    }
    let defaults = reader.ledger.defaults(&wrapper.object.namespace);
    for (index, item) in resources.generic_items.iter().enumerate() {
        let field = format!("spec.resources.GenericItems[{index}]");
        let declared = item.custom_pod_resources.iter().map(declared_pods).collect::<Result<_, _>>();
        let declared = declared.map_err(|error| format!("in `{field}.custompodresources`, {error}"))?;
        object(wrapper, index, item)
            .and_then(|object| contents.add(object, declared, &defaults))
            .map_err(|error| format!("`{field}.generictemplate` {error}"))?;
    }
    Ok(contents)
}

fn object(wrapper: &Wrapper, index: usize, item: &GenericItem) -> Result<Object, String> {
    let mut object = Object::read(wrapper, index, &item.template)?;
    object.name = shorten(&object.name, NAME_LIMIT).to_owned();
    object.sites = match sites_of(&object.header, &object.manifest)? {
        Some(sites) => sites,
        None => Site::guessed(&object.manifest)?.into_iter().collect(),
    };
    let wrapper_name = shorten(&wrapper.object.name, NAME_LIMIT);
    add_labels(
        &mut object.manifest,
        [(names::MCAD_APPWRAPPER_LABEL, wrapper_name), (names::MCAD_RESOURCE_NAME_LABEL, &object.name)],
    );
    // An item's labels win over its template's. MCAD's own examples have selectors that rely on it.
    let mut labels = object_at(&mut object.manifest, &["metadata", "labels"]).clone();
    labels.remove(names::QUEUE_NAME_LABEL);
    object.edit_templates(|_, template: &mut Value| {
        object_at(template, &["metadata", "labels"]).extend(labels.clone());
        Ok(())
    })?;
    Ok(object)
}

fn declared_pods(declared: &CustomPodResources) -> Result<PodSet, String> {
    let parse = |quantities: &Quantities| {
        let pairs = quantities.iter().map(|(resource, amount)| (resource.as_str(), amount.as_str()));
        Resources::parse(pairs).map_err(|error| error.to_string())
    };
    let count = declared.replicas.try_into().map_err(|_| format!("`replicas` cannot be {}", declared.replicas))?;
    let (stated, limits) = (parse(&declared.requests)?, parse(&declared.limits)?);
    // A request that is zero or absent takes the limit.
    let requests = limits.iter().chain(stated.iter()).filter(|(_, amount)| *amount > 0).collect();
    Ok(PodSet { count, requests, limits, ..PodSet::default() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn declared(value: Value) -> Result<PodSet, String> {
        declared_pods(&serde_json::from_value(value).unwrap())
    }

    #[test]
    fn a_zero_or_absent_request_takes_the_limit() {
        let set = declared(json!({
            "replicas": 2,
            "requests": {"cpu": "500m", "memory": 0, "nvidia.com/gpu": 0},
            "limits": {"cpu": 1, "memory": "1Gi", "example.org/fpga": 1},
        }));
        assert_eq!(set.unwrap().requests.to_string(), "cpu=500m, example.org/fpga=1, memory=1Gi");
    }

    #[test]
    fn a_bad_amount_is_named() {
        for (value, named) in [
            (json!({"replicas": -1}), "-1"),
            (json!({"replicas": 1, "requests": {"cpu": "1E"}}), "1E"),
            (json!({"replicas": 1, "limits": {"memory": -1}}), "memory"),
        ] {
            let error = declared(value).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
