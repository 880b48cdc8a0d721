//! Other controllers that act on the same objects as a component, known by their images, Leases and webhooks.

use std::collections::BTreeSet;

use roadstead_api::admiralty::keys::NAMESPACE_LABEL;
use roadstead_ledger::is_kueues_webhook;
use roadstead_offload::host::ADMIRALTY_LEASE;
use serde_json::{Value, json};

use super::installation::Installation;
use super::process::{Container, Deployment, Process};
use super::report::{Finding, Mend, or_ok};
use super::survey::{Fields as _, Registration, Survey, family};
use crate::component::Component;

struct Rival {
    name: &'static str,
    component: Component,
    /// What follows from running both.
    harm: &'static str,
    /// Whether they cannot run together at all.
    is_fatal: bool,
    /// How its images' names end, wherever they are mirrored. A `*` stands for any one name.
    images: &'static [&'static str],
    lease: Option<&'static str>,
    owns_hook: fn(&Value) -> bool,
    /// Its name in `roadstead compat`, where Roadstead inherits its Lease and webhooks.
    program: Option<&'static str>,
}

const RIVAL: Rival = Rival {
    name: "",
    component: Component::Queue,
    harm: "both act on every AppWrapper",
    is_fatal: true,
    images: &[],
    lease: None,
    owns_hook: |_| false,
    program: None,
};

const KUEUE: &str = "Kueue";
/// It is one container of the operator's pod, whose others should go on.
const PGO_SCHEDULER: &str = "pgo-scheduler";

/// A webhook configuration is put down to the first that owns a hook in it: Kueue has hooks for AppWrappers too.
const RIVALS: [Rival; 7] = [
    Rival {
        name: KUEUE,
        harm: "Roadstead leaves the ClusterQueues and their jobs to it",
        is_fatal: false,
        images: &["kueue", "kueue-rhel9", "kueue-controller"],
        lease: Some("c1f6bfd2.kueue.x-k8s.io"),
        // The mend deletes it, so it must not be a policy engine's that guards Workloads too.
        owns_hook: |hook| is_kueues_webhook(hook) && hook.text("/name").ends_with(".kb.io"),
        ..RIVAL
    },
    Rival { name: "MCAD", images: &["mcad-controller"], ..RIVAL },
    Rival {
        name: "The CodeFlare operator",
        harm: "both act on every AppWrapper, unless its controller for them is off",
        is_fatal: false,
        images: &["codeflare-operator"],
        ..RIVAL
    },
    Rival {
        name: "The AppWrapper controller",
        images: &["appwrapper"],
        owns_hook: |hook| hook.text("/name").ends_with("appwrapper.kb.io"),
        ..RIVAL
    },
    Rival {
        name: "Admiralty",
        component: Component::Offload,
        harm: "both act on every Target and every offloaded pod",
        images: &["admiralty-agent", "admiralty-scheduler", "multicluster-scheduler-agent"],
        lease: Some(ADMIRALTY_LEASE),
        owns_hook: |hook| hook["namespaceSelector"]["matchLabels"].get(NAMESPACE_LABEL).is_some(),
        program: Some("admiralty"),
        ..RIVAL
    },
    Rival {
        name: PGO_SCHEDULER,
        component: Component::Schedules,
        harm: "each of its schedules runs twice",
        images: &[PGO_SCHEDULER],
        program: Some(PGO_SCHEDULER),
        ..RIVAL
    },
    Rival {
        name: "HobbyFarm",
        component: Component::Labs,
        harm: "both hand out machines",
        images: &["gargantua", "hobbyfarm/*-service"],
        owns_hook: |hook| hook["name"] == "settings.hobbyfarm.io",
        program: Some("gargantua"),
        ..RIVAL
    },
];

pub fn check(survey: &Survey, installation: &Installation) -> Vec<Finding> {
    let unread = [survey.deployments.as_ref().err(), survey.leases.as_ref().err(), survey.registrations.as_ref().err()];
    let mut findings: Vec<_> = unread.into_iter().flatten().cloned().collect();
    let rivals = RIVALS.iter().filter(|rival| installation.has(rival.component));
    findings.extend(rivals.filter_map(|rival| rival.find(survey, installation)));
    if survey.is_garden && installation.has(Component::Bastion) {
        findings.push(Finding::warning(
            "Gardener's own bastion controller cannot be turned off, so both delete Bastions that have ended",
            Mend::new("Keep `--bastion-max-lifetime` equal to its `controllers.bastion.maxLifetime`, and they agree"),
        ));
    }
    findings.extend(second_roadstead(survey, installation));
    or_ok(findings, "No other controller acts on Roadstead's objects")
}

/// Whether Kueue's webhook is registered, which unlike its definitions goes when Kueue does.
pub fn has_kueue(survey: &Survey) -> bool {
    survey.registrations.iter().flatten().any(|registration| owner(registration) == Some(KUEUE))
}

impl Rival {
    fn find(&self, survey: &Survey, installation: &Installation) -> Option<Finding> {
        let (mut signs, mut commands, tools) = (Vec::new(), Vec::new(), &installation.tools);
        for deployment in survey.deployments.iter().flatten().filter(|deployment| deployment.wanted > 0) {
            let is_its = |it: &&Container| self.has_image(&it.image) && Process::of(deployment, it).is_none();
            let Some(container) = deployment.containers.iter().find(is_its) else { continue };
            signs.push(format!("Deployment `{}` runs {}", deployment.key, container.image));
            commands.push(if self.name == PGO_SCHEDULER && deployment.containers.len() > 1 {
                let containers = json!([{"name": container.name, "$patch": "delete"}]);
                let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}}).to_string();
                tools.kubectl(&["patch", &deployment.reference(), "-n", &deployment.key.namespace, "-p", &patch])
            } else {
                stop(deployment, installation)
            });
        }
        let mut processes = installation.processes.iter().chain(&installation.strangers);
        let is_replaced = self.program.is_some() && processes.any(|process| process.replaces == self.program);
        if !is_replaced {
            let leases = survey.held_leases().filter(|lease| Some(lease.key.name.as_str()) == self.lease);
            signs.extend(leases.map(|lease| format!("Lease `{}` is held by {}", lease.key, lease.holder)));
            for registration in survey.registrations.iter().flatten().filter(|it| owner(it) == Some(self.name)) {
                signs.push(format!("{} `{}` is registered", registration.resource.kind, registration.name()));
                commands.push(tools.kubectl(&["delete", &registration.reference()]));
            }
        }
        let message = format!("{} is here too, so {}", self.name, self.harm);
        let mend = Mend { advice: "To move to Roadstead, stop it, but keep its definitions".to_owned(), commands };
        let finding = match (installation.observes, self.is_fatal) {
            (true, _) => Finding::ok(format!("{} is here too, and Roadstead only observes", self.name)),
            (false, _) if self.name == PGO_SCHEDULER && !is_replaced => Finding::warning(
                "pgo-scheduler is here too, and its ConfigMaps are not Roadstead's Schedules",
                Mend::new("Leave it running until `roadstead compat pgo-scheduler` or Schedules make its backups"),
            ),
            (false, true) => Finding::error(message, mend),
            (false, false) => Finding::warning(message, mend),
        };
        finding.listing(signs)
    }

    fn has_image(&self, image: &str) -> bool {
        let image = format!("/{image}");
        self.images.iter().any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => image.contains(&format!("/{start}")) && image.ends_with(end),
            None => image.ends_with(&format!("/{pattern}")),
        })
    }
}

fn owner(registration: &Registration) -> Option<&'static str> {
    let owns = |rival: &Rival| registration.hooks().iter().any(rival.owns_hook);
    RIVALS.into_iter().find(owns).filter(|_| registration.family().is_empty()).map(|rival| rival.name)
}

fn stop(deployment: &Deployment, installation: &Installation) -> String {
    installation.tools.kubectl(&["scale", &deployment.reference(), "-n", &deployment.key.namespace, "--replicas=0"])
}

/// Processes exclude each other only by standing for the same Lease.
fn second_roadstead(survey: &Survey, installation: &Installation) -> Option<Finding> {
    let acts =
        |process: &&Process| process.deployment.wanted > 0 && !installation.among(&process.controlled).is_empty();
    let own: Vec<_> = installation.processes.iter().filter(acts).collect();
    let doubles = own.iter().enumerate().filter(|(index, process)| {
        let overlaps = |first: &&Process| first.controlled.iter().any(|it| process.controlled.contains(it));
        own.iter().take(*index).filter(|first| first.lease() != process.lease()).any(overlaps)
    });
    let others: Vec<_> =
        doubles.map(|(_, process)| *process).chain(installation.strangers.iter().filter(acts)).collect();
    let leases = survey.held_leases().filter(|lease| {
        lease.key.namespace != installation.namespace && !installation.among(&family(&lease.key.name)).is_empty()
    });
    let signs = others.iter().map(|process| format!("Deployment `{}`", process.deployment.key));
    let signs = signs.chain(leases.map(|lease| format!("Lease `{}` is held by {}", lease.key, lease.holder)));
    let commands: BTreeSet<_> = others.iter().map(|process| stop(&process.deployment, installation)).collect();
    let mend = Mend { advice: "Stop one of the two".to_owned(), commands: commands.into_iter().collect() };
    let finding = match installation.observes {
        true => Finding::ok("Another Roadstead is here too, and this one only observes"),
        false => Finding::error("A second Roadstead runs the same component, so both act on the same objects", mend),
    };
    finding.listing(signs.collect())
}

#[cfg(test)]
mod tests {
    use super::super::report::{Status, assert_finds};
    use super::*;

    #[test]
    fn a_rival_counts_only_while_it_runs_beside_its_component() {
        let running = |line: &str| Survey::empty().with_deployment("roadstead-system", "main", line);
        let all = || running("roadstead run");
        let beside = |image: &str| all().with_deployment("theirs", "it", image);
        let kueue_hook = json!({
            "name": "mworkload.kb.io",
            "rules": [{"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"]}],
        });
        let admiralty_hook = || json!({"namespaceSelector": {"matchLabels": {"multicluster-scheduler": "enabled"}}});
        let pgo = "crunchydata/pgo-scheduler:centos8-4.7.0";
        let mut operator = running("roadstead compat pgo-scheduler").with_deployment("theirs", "it", pgo);
        let containers = &mut operator.deployments.as_mut().unwrap()[1].containers;
        containers.push(containers[0].clone());

        let (none, error) = ((Status::Ok, "No other controller"), |words| (Status::Error, words));
        let cases = [
            (all(), none),
            (
                beside("mirror:5000/kueue/kueue:v0.19.2"),
                (Status::Warning, "scale deployment/it -n theirs --replicas=0"),
            ),
            (beside("kueue/kueueviz-backend"), none),
            (all().with_hook("theirs", kueue_hook), (Status::Warning, "delete mutatingwebhookconfiguration/theirs")),
            (all().with_lease("kueue-system", "c1f6bfd2.kueue.x-k8s.io", 1), (Status::Warning, "Kueue")),
            (all().with_lease("kueue-system", "c1f6bfd2.kueue.x-k8s.io", 60), none),
            (beside("codeflare/mcad-controller:stable"), error("MCAD")),
            (beside("codeflare/mcad-controller:stable").with_replicas(0, 0), none),
            (running("roadstead run --components=labs").with_deployment("theirs", "it", "mcad-controller"), none),
            (
                running("roadstead run --observe").with_deployment("theirs", "it", "mcad-controller"),
                (Status::Ok, "MCAD"),
            ),
            (all().with_hook("theirs", json!({"name": "mappwrapper.kb.io"})), error("AppWrapper controller")),
            (all().with_hook("theirs", admiralty_hook()), error("Admiralty")),
            (all().with_hook("roadstead", admiralty_hook()), none),
            (running("roadstead compat admiralty").with_lease("roadstead-system", ADMIRALTY_LEASE, 1), none),
            (beside(pgo), (Status::Warning, "Leave it running")),
            (operator, error(r#""$patch":"delete""#)),
            (beside("hobbyfarm/user-service:v3.2.5"), error("HobbyFarm")),
            (beside("hobbyfarm/ui:v3.2.5"), none),
            (Survey { is_garden: true, ..all() }, (Status::Warning, "Gardener")),
            (beside("roadstead run --components=schedules"), error("Deployment `theirs/it`")),
            (beside("roadstead run --observe"), none),
            (all().with_lease("theirs", "roadstead", 1), error("Lease `theirs/roadstead`")),
            (all().with_deployment("roadstead-system", "it", "roadstead run --components=labs"), error("second")),
            (all().with_deployment("roadstead-system", "canary", "roadstead run"), none),
            (Survey { leases: Err(Finding::skipped("no right")), ..all() }, (Status::Skipped, "no right")),
        ];
        for (row, (survey, expected)) in cases.into_iter().enumerate() {
            assert_finds(&format!("row {row}"), &check(&survey, &survey.installation()), &[expected]);
        }
    }
}
