//! The status of a Bastion whose kind we serve. No I/O happens here, and the same facts give the same status.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, PortStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::bastion::Grant;
use roadstead_api::gardener::operations::{Bastion, BastionStatus, Condition, READY};
use roadstead_api::timestamp::whole;

use super::Entrance;
use super::grant::{Obstacle, summary};
use crate::rules::cluster::Cluster;
use crate::rules::lifetime::Lifetime;

/// Of a Bastion that has not ended.
pub(super) fn alive(
    bastion: &Bastion,
    cluster: &Cluster,
    lifetime: Lifetime,
    entrance: &Entrance,
    grant: Result<Grant, Obstacle>,
    now: Timestamp,
) -> BastionStatus {
    let condition = match &grant {
        Ok(grant) => condition("True", "SuccessfullyReconciled", summary(grant)),
        Err(obstacle) => Condition { codes: obstacle.codes(), ..condition("False", "FailedReconciling", obstacle) },
    };
    let port =
        |(_, port): &(_, u16)| vec![PortStatus { port: (*port).into(), protocol: "TCP".to_owned(), error: None }];
    let ports = entrance.address.as_ref().map(port);
    BastionStatus {
        ingress: entrance.ingress().map(|ingress| LoadBalancerIngress { ports, ..ingress }),
        conditions: conditions(bastion, condition, now),
        last_heartbeat_timestamp: Some(Time(lifetime.heartbeat)),
        expiration_timestamp: lifetime.expiry.map(Time),
        observed_generation: bastion.metadata.generation,
        host_key: Some(entrance.host_key.clone()),
        cluster: Some(cluster.identity.clone()),
        grant: grant.ok(),
    }
}

/// Of a Bastion that is being deleted or cannot be judged: as it was, but with no grant.
pub(super) fn withdrawn(bastion: &Bastion, reason: &str, message: &str, now: Timestamp) -> BastionStatus {
    BastionStatus {
        conditions: conditions(bastion, condition("False", reason, message), now),
        observed_generation: bastion.metadata.generation,
        grant: None,
        ..bastion.status.clone().unwrap_or_default()
    }
}

fn condition(status: &str, reason: &str, message: impl ToString) -> Condition {
    Condition {
        r#type: READY.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: message.to_string(),
        ..Condition::default()
    }
}

/// The Bastion's conditions with `new` among them. Its times move only as far as it differs from the old one.
fn conditions(bastion: &Bastion, mut new: Condition, now: Timestamp) -> Vec<Condition> {
    let (old, now) = (bastion.readiness().cloned().unwrap_or_default(), Some(Time(whole(now))));
    new.last_transition_time = if new.status == old.status { old.last_transition_time.clone() } else { now.clone() };
    new.last_update_time.clone_from(&old.last_update_time);
    if new != old {
        new.last_update_time = now;
    }
    let others = bastion.status.iter().flat_map(|status| &status.conditions).filter(|it| it.r#type != READY);
    std::iter::once(new).chain(others.cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conditions_times_move_only_with_what_it_says() {
        let mut bastion = Bastion::default();
        for (second, status, message, transition, update) in
            [(1, "False", "a", 1, 1), (2, "False", "a", 1, 1), (3, "False", "b", 1, 3), (4, "True", "b", 4, 4)]
        {
            let conditions =
                conditions(&bastion, condition(status, "", message), Timestamp::from_second(second).unwrap());
            let times = [&conditions[0].last_transition_time, &conditions[0].last_update_time];
            assert_eq!(times.map(|time| time.as_ref().unwrap().0.as_second()), [transition, update]);
            bastion.status = Some(BastionStatus { conditions, ..BastionStatus::default() });
        }
    }
}
