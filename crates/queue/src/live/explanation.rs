//! The planner's explanation, in the shape that the live API promises.

use roadstead_api::live;
use roadstead_planner::{ClusterExplanation, ClusterVerdict, Explanation, JobKey, Misfit, QuotaShortfall, Shortfall};

use super::{amount, fairness};
use crate::Queue;
use crate::workload::Workload;

pub(super) fn to_wire(queue: &Queue, job: &Workload, explanation: Explanation) -> live::Explanation {
    // The caller's rights were checked in this job's namespace alone.
    let name = |other: &JobKey| match queue.registry.get(other) {
        Some(other) if other.object.namespace == job.object.namespace => other.object.to_string(),
        _ => "a job of another namespace".to_owned(),
    };
    let is_avoiding = job.requeue.as_ref().is_some_and(|requeue| !requeue.avoid.is_empty());
    live::Explanation {
        position: explanation.position.map(|position| position.place),
        queue_length: explanation.position.map_or(0, |position| position.length),
        needs_action: !is_avoiding && explanation.reason.is_some_and(|reason| !reason.passes_by_itself()),
        waiting_on: explanation.waiting_on.iter().map(name).collect(),
        quota: explanation.quota.into_iter().map(quota).collect(),
        user_cap: explanation.user_cap.iter().map(shortfall).collect(),
        past_use: explanation.past_use.map(fairness::share),
        clusters: explanation.clusters.into_iter().map(cluster).collect(),
    }
}

fn quota(short: QuotaShortfall) -> live::QuotaShortfall {
    live::QuotaShortfall {
        most: (short.most < short.shortfall.needed).then(|| amount(&short.shortfall.resource, short.most)),
        shortfall: shortfall(&short.shortfall),
        queue: short.queue,
        flavor: short.flavor,
    }
}

fn cluster(ClusterExplanation { cluster, verdict }: ClusterExplanation) -> live::ClusterFit {
    let all = |shortfalls: &[Shortfall]| shortfalls.iter().map(shortfall).collect();
    let fits = matches!(verdict, ClusterVerdict::Fits | ClusterVerdict::WouldGrow);
    let fit = live::ClusterFit { name: cluster.to_string(), fits, ..Default::default() };
    match &verdict {
        ClusterVerdict::NamespaceQuota { name, shortfalls } => live::ClusterFit {
            message: format!("ResourceQuota `{name}` leaves too little"),
            shortfalls: all(shortfalls),
            ..fit
        },
        ClusterVerdict::Ceiling(shortfalls) => {
            live::ClusterFit { message: "its ceiling leaves too little".to_owned(), shortfalls: all(shortfalls), ..fit }
        }
        ClusterVerdict::NoFit(misfit) if misfit.nodes > 0 => live::ClusterFit {
            message: how_many_fit(misfit),
            shortfalls: all(&misfit.short_in_total),
            best_node_shortfalls: all(&misfit.short_on_best_node),
            ruled_out: misfit
                .ruled_out
                .iter()
                .map(|(rule, nodes)| live::RuledOut { nodes: *nodes, cause: rule.to_string() })
                .collect(),
            ..fit
        },
        _ => live::ClusterFit { message: verdict.to_string(), ..fit },
    }
}

fn how_many_fit(Misfit { pod_set, pods, fitting, .. }: &Misfit) -> String {
    let set = if *pod_set > 0 { format!(" in pod set {pod_set}") } else { String::new() };
    if *pods == 1 { format!("the pod{set} fits no node") } else { format!("{fitting} of {pods} pods{set} fit") }
}

fn shortfall(short: &Shortfall) -> live::Shortfall {
    let [needs, free, missing] = [short.needed, short.available, short.missing()].map(|it| amount(&short.resource, it));
    live::Shortfall { resource: short.resource.clone(), needs, free, short: missing }
}
