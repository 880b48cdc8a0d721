//! Changes one amount in a ClusterQueue's `resourceGroups`, and keeps them well formed.
//!
//! A resource and a flavor each belong to one resource group, in which every flavor lists every resource.

use anyhow::{Result, bail};
use roadstead_ledger::pinning::{extend_list, object_at};
use serde_json::{Value, json};

use super::objects::DEFAULT_FLAVOR;
use crate::error::UserError;

/// Sets the nominal quota of `resource` in `flavor`. Any other entry that this calls for is 0.
pub(super) fn set(groups: &mut Vec<Value>, flavor: Option<&str>, resource: &str, amount: &str) -> Result<()> {
    let covering = groups.iter().position(|group| covered(group).contains(&resource));
    let candidates: Vec<_> =
        covering.map_or(&groups[..], |index| &groups[index..=index]).iter().flat_map(flavors).collect();
    let flavor = match (flavor, candidates.as_slice()) {
        (Some(flavor), _) | (None, &[flavor]) => flavor.to_owned(),
        (None, []) => DEFAULT_FLAVOR.to_owned(),
        (None, several) => {
            let error = UserError::new(format!("the quota of {resource} could be of `{}`", several.join("` or `")));
            bail!(error.with_hint("say which with `--flavor`"));
        }
    };
    let having = groups.iter().position(|group| flavors(group).contains(&flavor.as_str()));
    let index = match (covering, having) {
        (Some(covering), Some(having)) if covering != having => {
            let error =
                UserError::new(format!("{resource} and the flavor `{flavor}` are in different resource groups"));
            bail!(error.with_hint("set each flavor's quota in a run of its own"));
        }
        (Some(index), _) | (_, Some(index)) => index,
        (None, None) => {
            groups.push(json!({}));
            groups.len() - 1
        }
    };

    let group = &mut groups[index];
    extend_list(object_at(group, &[]), "coveredResources", [json!(resource)]);
    extend_list(object_at(group, &[]), "flavors", having.is_none().then(|| json!({"name": flavor})));
    let covered: Vec<String> = covered(group).into_iter().map(str::to_owned).collect();
    for entry in group["flavors"].as_array_mut().into_iter().flatten() {
        let quotas = covered.iter().map(|name| {
            let known = items(&entry["resources"]).find(|quota| quota["name"] == name.as_str());
            let mut quota = known.cloned().unwrap_or_else(|| json!({"name": name, "nominalQuota": "0"}));
            if name == resource && entry["name"] == flavor.as_str() {
                quota["nominalQuota"] = amount.into();
            }
            quota
        });
        let quotas = Value::from_iter(quotas);
        entry["resources"] = quotas;
    }
    Ok(())
}

/// Refuses a new flavor that would have no CPUs or memory beside what `is_set`. A job takes all of a resource group's
/// resources from one flavor, so hardly any could use it.
pub(super) fn check_new_flavor(groups: &[Value], flavor: &str, is_set: &dyn Fn(&str) -> bool) -> Result<()> {
    if groups.iter().any(|group| flavors(group).contains(&flavor)) {
        return Ok(());
    }
    let joined = groups.iter().map(covered).filter(|resources| resources.iter().copied().any(is_set));
    match joined.flatten().find(|&resource| matches!(resource, "cpu" | "memory") && !is_set(resource)) {
        Some(missing) => {
            let message = format!("a job takes its {missing} from the same flavor, and `{flavor}` would have none");
            bail!(UserError::new(message).with_hint("give `--cpu` and `--memory` in the same run"))
        }
        None => Ok(()),
    }
}

/// The names of a resource group's flavors.
pub(super) fn flavors(group: &Value) -> Vec<&str> {
    items(&group["flavors"]).filter_map(|flavor| flavor["name"].as_str()).collect()
}

fn covered(group: &Value) -> Vec<&str> {
    items(&group["coveredResources"]).filter_map(Value::as_str).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
