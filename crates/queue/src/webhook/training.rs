//! The hooks on the kinds that an operator runs.

use roadstead_api::names;
use roadstead_api::training::Framework;
use roadstead_fleet::Cluster;
use serde_json::Value;

use super::{Review, Verdict};
use crate::Queue;
use crate::training::{Manager, Pods};

/// Holds a new job for the queue and, where a member could run it, frees it to.
pub(super) fn mutate(queue: &Queue, review: &mut Review) -> Verdict {
    let framework = framework_of(&review.object)?;
    if review.old.is_some() {
        return review.stamp_author(queue);
    }
    review.start_afresh();
    if !is_ours(queue, framework, &review.object) {
        return review.stamp_outsider(queue);
    }
    if !review.is_part_of_something() {
        review.use_default_queue(queue);
    }
    let manager = framework.control(&review.object, "managedBy").clone();
    if review.queue_name(queue).is_none() {
        return match manager == names::MANAGED_BY_QUEUE {
            true => {
                Err(format!("only Roadstead can run this job, so it needs the label `{}`", names::QUEUE_NAME_LABEL))
            }
            false => Ok(()),
        };
    }
    // The API server makes up a name only after this hook.
    let mut named = review.object.clone();
    named["metadata"]["name"] = "job".into();
    Pods::of(framework, &named, &queue.ledger.defaults(&review.namespace))?;
    review.stamp_author(queue)?;
    json_patch::merge(&mut review.object, &framework.setting("suspend", true));
    if manager.is_null() && may_leave(queue, framework, review) {
        json_patch::merge(&mut review.object, &framework.setting("managedBy", framework.facts().delegate));
    }
    Ok(())
}

/// The choice is for good, so a member that does not answer is given the benefit of the doubt.
fn may_leave(queue: &Queue, framework: Framework, review: &Review) -> bool {
    let facts = framework.facts();
    let is_choosy = review.object["metadata"]["annotations"][names::CLUSTER_SELECTOR_ANNOTATION].is_string();
    let may_run = |member: &Cluster| is_choosy || !member.is_reachable() || member.can_create(facts.group, facts.name);
    queue.fleet.clusters().iter().any(|cluster| !cluster.is_hub() && may_run(cluster))
}

pub(super) fn validate(queue: &Queue, review: &Review) -> Verdict {
    let framework = framework_of(&review.object)?;
    review.guard_admission()?;
    let Some(old) = review.old.as_ref().filter(|old| is_ours(queue, framework, old)) else { return Ok(()) };
    review.guard_state()?;
    if Manager::of(&queue.reader, framework, old) != Manager::of(&queue.reader, framework, &review.object) {
        return Err("`managedBy` cannot change".to_owned());
    }
    if !framework.needs_room(&review.object) {
        return Err("a queued job cannot become a part of another, or select its cluster".to_owned());
    }
    review.guard_suspension_in(framework.facts().controls)?;
    // Operators write a job back in their own spelling, so its pods are compared and not its text.
    let defaults = queue.ledger.defaults(&review.namespace);
    let pods = |job| Pods::of(framework, job, &defaults).map(|pods| pods.contents.pod_sets().to_vec()).ok();
    if review.is_admitted() && pods(old) != pods(&review.object) {
        return Err("the number, size and placement of its pods cannot change once the job is admitted".to_owned());
    }
    Ok(())
}

fn is_ours(queue: &Queue, framework: Framework, object: &Value) -> bool {
    !queue.ledger.kueue_is_installed()
        && Manager::of(&queue.reader, framework, object) != Manager::Other
        && framework.needs_room(object)
}

fn framework_of(object: &Value) -> Result<Framework, String> {
    let is_its = |it: &Framework| object["apiVersion"] == it.api_version() && object["kind"] == it.facts().name;
    Framework::ALL.into_iter().find(is_its).ok_or_else(|| "the request holds no kind of job that is queued".to_owned())
}
