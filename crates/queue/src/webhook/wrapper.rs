//! The hooks on AppWrappers of every group and version.

use roadstead_access::{Action, Verdict as Access};
use roadstead_api::names;
use roadstead_api::workload::{AppWrapperSpec, Dialect};
use roadstead_planner::{Demand, Resources};
use roadstead_runtime::{Raw, Resource};
use serde_json::Value;

use super::{Review, Verdict};
use crate::Queue;
use crate::manifest::{Header, NAME_LIMIT, add_labels, object_at, shorten};
use crate::wrapper::{Wrapper, seal_of, templates_of};

/// Checks the author of new templates and seals them; and sends a new wrapper to its queue.
pub(super) async fn mutate(queue: &Queue, review: &mut Review) -> Verdict {
    let wrapper = parse(&review.object, &review.namespace)?;
    let old = review.old.as_ref().map(|old| parse(old, &review.namespace)).transpose()?;
    let seal = match &old {
        Some(old) if templates_of(&old.spec) == templates_of(&wrapper.spec) => {
            old.metadata.annotations.get(names::SEAL_ANNOTATION).cloned()
        }
        _ => authorize(queue, review, &wrapper.spec).await?,
    };
    if let Some(seal) = seal {
        object_at(&mut review.object, &["metadata", "annotations"])
            .insert(names::SEAL_ANNOTATION.to_owned(), seal.into());
    }
    review.stamp_author(queue)?;
    if old.is_some() || is_anothers(&wrapper.spec) {
        return Ok(());
    }
    review.start_afresh();
    let is_v1beta2 = wrapper.spec.dialect() == Dialect::V1beta2;
    if is_v1beta2 {
        let (name, uid) = (label_value(&review.user.username), label_value(&review.user.uid));
        add_labels(
            &mut review.object,
            [(names::APPWRAPPER_USER_LABEL, name.as_str()), (names::APPWRAPPER_USER_ID_LABEL, &uid)],
        );
        let settings = queue.reader.settings.current();
        if review.label(names::QUEUE_NAME_LABEL).is_none() && !settings.default_queue_name.is_empty() {
            add_labels(&mut review.object, [(names::QUEUE_NAME_LABEL, settings.default_queue_name.as_str())]);
        }
    }
    if !queue.ledger.kueue_is_installed() {
        review.use_default_queue(queue);
    }
    if review.queue_name(queue).is_some() && is_v1beta2 {
        review.suspend();
    }
    Ok(())
}

/// Refuses unless the user may create each object themselves. A seal says so, if every object could be checked.
async fn authorize(queue: &Queue, review: &Review, spec: &AppWrapperSpec) -> Result<Option<String>, String> {
    let Some(authority) = &queue.authority else { return Ok(None) };
    let mut kinds = std::collections::BTreeSet::new();
    for template in templates_of(spec) {
        // A wrapper with such a template never creates anything, and says why in its status.
        let Ok(header) = Header::read(template) else { return Ok(None) };
        if !kinds.insert((header.api_version.clone(), header.kind.clone())) {
            continue;
        }
        let served = resolve(queue, &header).await;
        // Whatever the kind turns out to be called, a right to the whole group covers it.
        let whole_group = || Resource { group: header.group().to_owned().into(), plural: "*".into(), ..Resource::PODS };
        let action = Action::new("create", &served.clone().unwrap_or_else(whole_group)).in_namespace(&review.namespace);
        match authority.reviewer.may(&review.user, &action).await {
            Ok(Access::Allowed) => {}
            Ok(Access::Denied(_)) if served.is_none() => {
                return Err(format!("no cluster serves {} at {}", header.kind, header.api_version));
            }
            Ok(Access::Denied(message)) => return Err(format!("{message}, so may not wrap a {}", header.kind)),
            Err(error) => return Err(format!("cannot check who may create a {}: {error}", header.kind)),
        }
    }
    Ok(Some(seal_of(&authority.seal, &review.namespace, spec)))
}

/// A kind that only members serve is still granted by the hub's RBAC, under the name that they give it.
async fn resolve(queue: &Queue, header: &Header) -> Option<Resource> {
    let mut clusters = queue.fleet.clusters();
    clusters.sort_by_key(|cluster| !cluster.is_hub());
    for connection in
        clusters.iter().filter(|cluster| cluster.is_reachable()).filter_map(|cluster| cluster.connection())
    {
        if let Ok(Some(resource)) = connection.resolve(&header.api_version, &header.kind).await {
            return Some(resource);
        }
    }
    None
}

pub(super) fn validate(queue: &Queue, review: &mut Review) -> Verdict {
    let wrapper = parse(&review.object, &review.namespace)?;
    let dialect = wrapper.spec.dialect();
    let Some(old) = &review.old else {
        match wrapper.contents(&queue.reader) {
            Ok(contents) => review.warnings.extend(contents.warnings),
            // MCAD takes such a wrapper, and its users look for the fault in the status.
            Err(problem) if dialect == Dialect::V1beta1 => review.warnings.push(format!("{problem}; it will fail")),
            Err(problem) => return Err(problem),
        }
        return Ok(());
    };
    review.guard_state()?;
    if dialect == Dialect::V1beta1 {
        return if review.is_admitted() { guard_charge(queue, review) } else { Ok(()) };
    }
    let shape = |spec: &AppWrapperSpec| -> Vec<(Value, Vec<_>)> {
        let components = spec.components.iter().flatten();
        components
            .map(|it| (it.template.clone(), it.pod_sets.iter().map(|set| (set.path.clone(), set.replicas)).collect()))
            .collect()
    };
    if shape(&parse(old, &review.namespace)?.spec) != shape(&wrapper.spec) {
        return Err("the templates and pod sets of `spec.components` cannot change; create a new wrapper".to_owned());
    }
    let fixed: [&[&str]; 3] = [
        &["spec", "managedBy"],
        &["metadata", "labels", names::APPWRAPPER_USER_LABEL],
        &["metadata", "labels", names::APPWRAPPER_USER_ID_LABEL],
    ];
    if let Some(path) = fixed.into_iter().find(|path| review.changes(path)) {
        return Err(format!("`{}` cannot change", path.join(".")));
    }
    if queue.ledger.kueue_is_installed() || is_anothers(&wrapper.spec) {
        return Ok(());
    }
    review.guard_suspension()
}

/// Refuses the edits that would change what a running v1beta1 wrapper is charged, or to whom.
fn guard_charge(queue: &Queue, review: &Review) -> Verdict {
    let trees: Vec<_> = queue.ledger.read(|planner| planner.tree_names().into_iter().map(str::to_owned).collect());
    let leaves = trees.iter().map(|tree| vec!["metadata", "labels", tree]);
    match leaves.chain([vec!["spec", "resources"]]).find(|path| review.changes(path)) {
        Some(path) => Err(format!("`{}` cannot change once the wrapper is admitted", path.join("."))),
        None => Ok(()),
    }
}

/// What the wrapper's pods request in all. One that cannot be read makes none.
pub(super) fn requests(queue: &Queue, review: &Review) -> Resources {
    let contents = parse(&review.object, &review.namespace).and_then(|wrapper| wrapper.contents(&queue.reader));
    let pod_sets = contents.map(|contents| contents.pod_sets().to_vec()).unwrap_or_default();
    Demand { pod_sets, ..Demand::default() }.total()
}

/// The field means nothing in a v1beta1 wrapper, though the shared schema allows it.
fn is_anothers(spec: &AppWrapperSpec) -> bool {
    spec.dialect() == Dialect::V1beta2
        && spec.managed_by.as_deref().is_some_and(|by| by != names::MANAGED_BY_APPWRAPPER_CONTROLLER)
}

fn parse(object: &Value, namespace: &str) -> Result<Wrapper, String> {
    let wrapper = Raw::from_object(object).and_then(|raw| Wrapper::parse(&raw));
    let mut wrapper = wrapper.map_err(|error| format!("cannot read the wrapper: {error}"))?;
    namespace.clone_into(&mut wrapper.object.namespace);
    Ok(wrapper)
}

/// `text`, less whatever a label's value may not hold.
fn label_value(text: &str) -> String {
    let kept: String = text.chars().filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c)).collect();
    shorten(kept.trim_matches(|c: char| !c.is_ascii_alphanumeric()), NAME_LIMIT).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_user_name_becomes_a_valid_label() {
        assert_eq!(label_value("system:serviceaccount:lab:ci"), "systemserviceaccountlabci");
        assert_eq!(label_value("_名@example.org."), "example.org");
        assert_eq!(label_value(&"a".repeat(99)).len(), NAME_LIMIT);
    }
}
