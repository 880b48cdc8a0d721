//! Machines that another controller makes. All that we add is a deadline.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::duration;
use roadstead_api::hobbyfarm::names::PROVISIONER_KEY;
use roadstead_api::hobbyfarm::{VirtualMachine, phase};
use roadstead_labs_core::Meta as _;

use crate::progress::Progress;
use crate::time_left;

pub(crate) fn judge(machine: &VirtualMachine, deadline: Duration, now: Timestamp) -> Progress {
    // Provisioners have words of their own, also for a machine that has run, as its address shows.
    let has_started = match machine.status.status.as_str() {
        phase::RUNNING => true,
        "" | phase::READY_FOR_PROVISIONING | phase::PROVISIONED => false,
        _ => !machine.status.public_ip.is_empty(),
    };
    match time_left(machine.created(), deadline, now) {
        // With no provisioner named it was made by hand, and nothing would replace it.
        _ if has_started || machine.label(PROVISIONER_KEY).is_empty() => Progress::Unchanged(None),
        Some(left) => Progress::Unchanged(Some(left)),
        None => Progress::Failed(format!(
            "The provisioner `{}` did not start it within {}",
            machine.label(PROVISIONER_KEY),
            duration::format(deadline)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_machine_that_never_ran_misses_the_deadline() {
        let (deadline, late) = (Duration::from_secs(60), Timestamp::from_second(60).unwrap());
        for (status, address, fails) in [
            ("", "", true),
            ("provisioned", "192.0.2.1", true),
            ("booting", "", true),
            ("rebooting", "192.0.2.1", false),
            ("running", "", false),
        ] {
            let mut machine = VirtualMachine::default().with_labels([(PROVISIONER_KEY, "ocean")]);
            (machine.status.status, machine.status.public_ip) = (status.into(), address.into());
            assert_eq!(matches!(judge(&machine, deadline, late), Progress::Failed(_)), fails, "{status}");
            assert!(matches!(judge(&machine, deadline, Timestamp::UNIX_EPOCH), Progress::Unchanged(_)));
        }
        assert_eq!(judge(&VirtualMachine::default(), deadline, late), Progress::Unchanged(None));
    }
}
