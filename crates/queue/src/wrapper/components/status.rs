//! The status of a v1beta2 wrapper: its phase, and the conditions that change with it.
//!
//! The conditions' times are also its timers, so those survive a restart.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use roadstead_api::names::ADMITTED_CONDITION;
use roadstead_api::timestamp::whole;
use roadstead_api::workload::v1beta2::condition::{
    DELETING_RESOURCES, PODS_READY, QUOTA_RESERVED, RESOURCES_DEPLOYED, UNHEALTHY,
};
use roadstead_api::workload::v1beta2::{ComponentStatus, Phase};
use roadstead_api::workload::{AppWrapperStatus, Condition};

/// A reason of `Unhealthy`.
pub(super) const CREATE_FAILED: &str = "CreateFailed";

pub(super) fn holds(status: &AppWrapperStatus, name: &str) -> bool {
    status.conditions.iter().any(|condition| condition.type_ == name && condition.status == "True")
}

pub(super) struct Report {
    pub status: AppWrapperStatus,
    /// Our own condition as it was. It stands only for as long as each turn sets it again.
    admitted: Vec<Condition>,
    now: Timestamp,
}

impl Report {
    /// Carries on from `status`, and starts it if the wrapper is new.
    pub fn resume(status: &AppWrapperStatus, components: &[ComponentStatus], now: Timestamp) -> Report {
        let mut status = status.clone();
        let admitted = status.conditions.extract_if(.., |condition| condition.type_ == ADMITTED_CONDITION).collect();
        if status.component_status.is_empty() {
            status.component_status = components.to_vec();
        }
        Report { status, admitted, now: whole(now) }
    }

    pub fn set(&mut self, name: &str, holds: bool, reason: &str, message: &str) {
        put(&mut self.status.conditions, name, if holds { "True" } else { "False" }, reason, message, self.now);
    }

    /// Makes a condition false, if it is true.
    pub fn clear(&mut self, name: &str, reason: &str, message: &str) {
        if holds(&self.status, name) {
            self.set(name, false, reason, message);
        }
    }

    /// When a condition last changed.
    pub fn since(&self, name: &str) -> Timestamp {
        let condition = self.status.conditions.iter().find(|condition| condition.type_ == name);
        condition.and_then(|condition| condition.last_transition_time.as_ref()).map_or(self.now, |time| time.0)
    }

    /// What has gone wrong, if anything.
    pub fn fault(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.type_ == UNHEALTHY && condition.status == "True")
    }

    pub fn set_waiting(&mut self, reason: &str, message: &str) {
        self.set_admitted("False", reason, message);
    }

    pub fn lose_sight(&mut self, message: &str) {
        self.set_admitted("Unknown", "ClusterUnreachable", message);
    }

    fn set_admitted(&mut self, status: &str, reason: &str, message: &str) {
        put(&mut self.admitted, ADMITTED_CONDITION, status, reason, message, self.now);
        self.status.conditions.append(&mut self.admitted);
    }

    /// Enters Resuming.
    pub fn start(&mut self, message: &str) {
        let reason = self.enter(Phase::Resuming);
        for (name, holds) in
            [(QUOTA_RESERVED, true), (RESOURCES_DEPLOYED, true), (PODS_READY, false), (UNHEALTHY, false)]
        {
            self.set(name, holds, reason, message);
        }
    }

    /// Enters Running.
    pub fn run(&mut self) {
        self.enter(Phase::Running);
        self.mark_components("True", "ComponentCreationSuccessful");
    }

    /// Enters Succeeded, which gives up the quota and keeps the components.
    pub fn succeed(&mut self, message: &str) {
        let reason = self.enter(Phase::Succeeded);
        self.set(QUOTA_RESERVED, false, reason, message);
        self.set(RESOURCES_DEPLOYED, true, reason, message);
    }

    /// Enters Failed.
    pub fn fail(&mut self, reason: &str, message: &str) {
        self.sicken(reason, message);
        self.enter(Phase::Failed);
    }

    /// Enters Resetting, at no cost to the wrapper.
    pub fn reset(&mut self, reason: &str, message: &str) {
        self.sicken(reason, message);
        let phase = self.enter(Phase::Resetting);
        self.clear(PODS_READY, phase, "");
    }

    /// Enters Resetting if it has been reset fewer than `limit` times, and Failed otherwise.
    pub fn reset_or_fail(&mut self, reason: &str, message: &str, limit: i32) {
        if self.status.resetting_count < limit {
            self.status.resetting_count += 1;
            self.reset(reason, message);
        } else {
            self.fail(reason, message);
        }
    }

    /// Says that the components are gone.
    pub fn undeployed(&mut self, phase: Phase, message: &str) {
        let reason = self.enter(phase);
        self.clear(DELETING_RESOURCES, "DeletionComplete", "");
        if holds(&self.status, RESOURCES_DEPLOYED) {
            self.set(RESOURCES_DEPLOYED, false, reason, message);
            self.mark_components("False", "ComponentDeleted");
        }
    }

    /// Says that the components are gone and the quota is free.
    pub fn release(&mut self, phase: Phase, message: &str) {
        self.undeployed(phase, message);
        self.set(QUOTA_RESERVED, false, phase.as_str(), message);
        self.clear(PODS_READY, phase.as_str(), "");
        if phase != Phase::Failed {
            self.clear(UNHEALTHY, phase.as_str(), "");
        }
    }

    /// The pause before a retry and the grace before a deletion count from here.
    fn sicken(&mut self, reason: &str, message: &str) {
        self.clear(UNHEALTHY, reason, message);
        self.set(UNHEALTHY, true, reason, message);
    }

    fn enter(&mut self, phase: Phase) -> &'static str {
        self.status.phase = Some(phase);
        phase.as_str()
    }

    fn mark_components(&mut self, status: &str, reason: &str) {
        for component in &mut self.status.component_status {
            put(&mut component.conditions, RESOURCES_DEPLOYED, status, reason, "", self.now);
        }
    }
}

/// Sets a condition. Its time moves only with its status, so setting it again changes nothing.
fn put(conditions: &mut Vec<Condition>, name: &str, status: &str, reason: &str, message: &str, now: Timestamp) {
    let index = conditions.iter().position(|condition| condition.type_ == name).unwrap_or_else(|| {
        conditions.push(Condition { type_: name.to_owned(), ..Condition::default() });
        conditions.len() - 1
    });
    let condition = &mut conditions[index];
    if condition.status != status {
        (condition.status, condition.last_transition_time) = (status.to_owned(), Some(Time(now)));
    }
    // The AppWrapper project's definition requires a message, and an empty one would be left out.
    let message = if message.is_empty() { reason } else { message };
    (condition.reason, condition.message) = (reason.to_owned(), message.to_owned());
}
