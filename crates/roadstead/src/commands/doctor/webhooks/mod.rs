//! Whether the API server can call Roadstead: what is registered, what stands behind it, and what a call comes to.

mod probe;

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use roadstead_runtime::{Connection, ObjectKey};

use self::probe::Outcome;
use super::controllers::logs;
use super::expiry;
use super::installation::{Installation, names};
use super::process::Process;
use super::report::{Finding, Mend};
use super::survey::{
    API_SERVICES, Backing, Fields as _, MUTATING, Registration, Seen, Survey, VALIDATING, backing, live_api,
};
use crate::component::Component;
use crate::render::counted;

type Backings = BTreeMap<ObjectKey, Seen<Backing>>;

pub async fn check(hub: &Connection, survey: &Survey, installation: &Installation) -> Vec<Finding> {
    let ours: Vec<_> = match &survey.registrations {
        Ok(all) => all.iter().filter(|registration| !registration.family().is_empty()).collect(),
        Err(unread) => return vec![unread.clone()],
    };
    let services: BTreeSet<_> = ours.iter().filter_map(|registration| registration.service()).collect();
    let backings = join_all(services.iter().map(|service| backing(hub, service))).await;
    let (mut findings, in_use) = judge(&ours, &services.into_iter().zip(backings).collect(), survey, installation);
    let outcomes = join_all(in_use.iter().filter_map(|it| probe::of(it, installation)).map(|it| it.send(hub))).await;
    findings.extend(calls(outcomes, installation));
    findings
}

/// All that can be told without a call, and the registrations that are worth one.
fn judge<'a>(
    ours: &[&'a Registration],
    backings: &Backings,
    survey: &Survey,
    installation: &Installation,
) -> (Vec<Finding>, Vec<&'a Registration>) {
    let (left, mut in_use): (Vec<&Registration>, Vec<&Registration>) =
        ours.iter().copied().partition(|it| survey.deployments.is_ok() && is_left_over(it, backings, installation));
    in_use.retain(|registration| !installation.among(&registration.family()).is_empty());

    let mut findings = Vec::from_iter(leftovers(&left, installation));
    let restart = installation.restart("Roadstead registers them as it starts, so restart it");
    findings.extend(Finding::error("Registrations are missing", restart).listing(missing(ours, installation)));
    let services: BTreeSet<_> = in_use.iter().filter_map(|registration| registration.service()).collect();
    let used = backings.iter().filter(|(service, _)| services.contains(*service));
    findings.extend(used.filter_map(|(service, backing)| endpoints(service, backing, installation)));
    findings.extend(authorities(&in_use, survey, installation));
    if findings.is_empty() && in_use.is_empty() {
        let runs = installation.checked_processes().next().is_some()
            || survey.held_leases().any(|lease| lease.key.namespace == installation.namespace);
        findings.push(match runs {
            true => Finding::ok("They are off: none is registered"),
            false => Finding::skipped("None is registered. Roadstead registers them as it starts"),
        });
    }
    (findings, in_use)
}

/// Whether nothing is meant to answer it any more. Of a process outside the cluster that cannot be told.
fn is_left_over(registration: &Registration, backings: &Backings, installation: &Installation) -> bool {
    let Some(service) = registration.service() else { return false };
    let all = installation.processes.iter().chain(&installation.strangers);
    let there: Vec<&Process> = all.filter(|process| process.namespace == service.namespace).collect();
    let family = registration.family();
    let answers = |it: &&Process| {
        (it.has_webhooks() || it.replaces.is_some()) && it.controlled.iter().any(|it| family.contains(it))
    };
    match backings.get(&service) {
        Some(Ok(Backing::Absent | Backing::Ready(0))) => !there.iter().any(answers),
        // Pods that are no Deployment's may be Roadstead's too.
        Some(Ok(Backing::Ready(_))) => !there.is_empty() && !there.iter().any(answers),
        Some(Ok(Backing::External) | Err(_)) | None => false,
    }
}

fn leftovers(left: &[&Registration], installation: &Installation) -> Option<Finding> {
    let references: Vec<_> = left.iter().map(|registration| registration.reference()).collect();
    let words: Vec<_> = ["delete"].into_iter().chain(references.iter().map(String::as_str)).collect();
    let mut harm = "the hub refuses what they guard".to_owned();
    if left.iter().any(|registration| registration.resource == API_SERVICES) {
        harm += ", and no namespace can be deleted";
    }
    let mend = Mend::new("Delete them; `roadstead uninstall` does that and clears what else was left")
        .by(installation.tools.kubectl(&words));
    Finding::error(format!("These are left from a Roadstead that no longer serves them, so {harm}"), mend)
        .listing(references)
}

/// What the Deployments should have registered, and have not.
fn missing(ours: &[&Registration], installation: &Installation) -> Vec<String> {
    let mut missing = BTreeSet::new();
    for process in installation.checked_processes().filter(|process| process.has_webhooks()) {
        for component in installation.among(&process.controlled) {
            let resources = match component {
                Component::Queue => vec![MUTATING, VALIDATING, API_SERVICES],
                Component::Bastion if installation.is_beside_gardener => Vec::new(),
                Component::Offload | Component::Schedules | Component::Bastion => vec![MUTATING],
                Component::Labs => vec![VALIDATING],
                Component::Console => Vec::new(),
            };
            for resource in resources {
                let name = if resource == API_SERVICES { live_api() } else { component.facts().family.to_owned() };
                if !ours.iter().any(|it| it.resource == resource && it.name() == name) {
                    missing.insert(format!("{} `{name}`", resource.kind));
                }
            }
        }
    }
    missing.into_iter().collect()
}

fn endpoints(service: &ObjectKey, backing: &Seen<Backing>, installation: &Installation) -> Option<Finding> {
    Some(match backing {
        Err(unread) => unread.clone(),
        Ok(Backing::External) => return None,
        Ok(Backing::Absent) => {
            let mend = match installation.reapply() {
                Some(reapply) => Mend::new("Apply the release again").by(reapply),
                None => Mend::new("Create it, from port 443 to the controllers' port 9443"),
            };
            Finding::error(format!("Service `{service}` does not exist"), mend)
        }
        Ok(Backing::Ready(0)) => {
            let describe = ["describe", "service", &service.name, "-n", &service.namespace];
            let mend = Mend::new("If the controllers' pods are ready, make its selector match them");
            let mend = mend.by(installation.tools.kubectl(&describe));
            Finding::error(format!("Service `{service}` has no ready endpoint"), mend)
        }
        Ok(Backing::Ready(count)) => {
            Finding::ok(format!("Service `{service}` has {}", counted(*count, "ready endpoint")))
        }
    })
}

/// A bundle is good for as long as its newest authority is. An empty one means the API server's own roots.
fn authorities(in_use: &[&Registration], survey: &Survey, installation: &Installation) -> Vec<Finding> {
    let mut bundles: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for registration in in_use {
        bundles.entry(registration.client().text("/caBundle")).or_default().push(registration.reference());
    }
    bundles.remove("");
    let mend = installation.restart("Renew the files of `--webhook-cert-dir`, if any. Otherwise restart Roadstead");
    let findings = bundles.into_iter().filter_map(|(bundle, references)| {
        let finding = match expiry::of_certificates(bundle).into_iter().max() {
            Some(end) => expiry::check("The CA bundle of these", end, survey.now, mend.clone())?,
            None => Finding::error("The CA bundle of these holds no certificate", mend.clone()),
        };
        Some(finding.with_details(references))
    });
    findings.collect()
}

/// One finding for all that answered and one for all that did not, since those mostly share a cause.
fn calls(outcomes: Vec<(String, Outcome)>, installation: &Installation) -> Vec<Finding> {
    let (mut answered, mut failed, mut findings) = (Vec::new(), Vec::new(), Vec::new());
    for (what, outcome) in outcomes {
        match outcome {
            Outcome::Answered => answered.push(what),
            Outcome::Failed(cause) => failed.push(format!("{what}: {cause}")),
            Outcome::Untried(cause) => findings.push(Finding::skipped(format!("No call was made for {what}: {cause}"))),
        }
    }
    let mend = match installation.controllers() {
        Some(process) => {
            let advice = "If its pods are ready, let the control plane through to their port 9443. Their log says more";
            logs(advice, &process.deployment, installation)
        }
        None => {
            let components = names(&installation.components).join(",");
            let uninstall = ["uninstall", "-n", &installation.namespace, "--components", &components];
            Mend::new(format!(
                "Start Roadstead where the API server can reach it. If it has gone for good, run `{}`",
                installation.tools.roadstead(&uninstall)
            ))
        }
    };
    findings.extend(Finding::error("The API server cannot call Roadstead", mend).listing(failed));
    if !answered.is_empty() {
        findings.push(Finding::ok(format!("The API server reaches Roadstead for {}", answered.join(", "))));
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::expiry::certificate;
    use super::super::report::{Status, assert_finds};
    use super::*;

    #[test]
    fn what_is_registered_is_compared_with_what_runs() {
        let deployed = |flags: &str| Survey::empty().with_deployment("ops", "main", &format!("roadstead run {flags}"));
        let schedules = || deployed("--components=schedules");
        let trusting = |survey: Survey, bundle: String| {
            let client = json!({"caBundle": bundle, "service": {"namespace": "ops", "name": "roadstead"}});
            survey.with_hook("roadstead-schedules", json!({"clientConfig": client}))
        };
        let hooked = |survey: Survey| trusting(survey, certificate(2040));
        let unread = Survey { deployments: Err(Finding::skipped("no right")), ..Survey::empty() };
        let (ready, error) = ((Status::Ok, "2 ready endpoints"), |words| (Status::Error, words));
        let left_over = error("kubectl delete mutatingwebhookconfiguration/roadstead-schedules");
        let cases = [
            (Survey::empty(), Backing::Absent, vec![(Status::Skipped, "None is registered")]),
            (deployed("--webhooks=off"), Backing::Absent, vec![(Status::Ok, "off")]),
            (deployed("--observe"), Backing::Absent, vec![(Status::Ok, "off")]),
            (
                deployed("--components=queue"),
                Backing::Ready(2),
                vec![error("APIService `v1alpha1.live.roadstead.dev`")],
            ),
            (schedules(), Backing::Ready(2), vec![error("kubectl rollout restart deployment/main -n ops")]),
            (hooked(schedules()), Backing::Ready(2), vec![ready]),
            (hooked(schedules()), Backing::Ready(0), vec![error("no ready endpoint")]),
            (hooked(schedules()), Backing::Absent, vec![error("does not exist")]),
            (trusting(schedules(), certificate(2020)), Backing::Ready(2), vec![ready, error("expired")]),
            (trusting(schedules(), "anVuaw==".to_owned()), Backing::Ready(2), vec![ready, error("no certificate")]),
            (trusting(schedules(), String::new()), Backing::Ready(2), vec![ready]),
            (hooked(Survey::empty()), Backing::Absent, vec![left_over]),
            (hooked(deployed("--components=console")), Backing::Ready(2), vec![left_over]),
            (hooked(Survey::empty()), Backing::Ready(2), vec![ready]),
            (hooked(unread), Backing::Ready(0), vec![error("no ready endpoint")]),
        ];
        for (row, (survey, backing, expected)) in cases.into_iter().enumerate() {
            let ours: Vec<_> = survey.registrations.iter().flatten().collect();
            let backings = Backings::from([(ObjectKey::new("ops", "roadstead"), Ok(backing))]);
            assert_finds(&format!("row {row}"), &judge(&ours, &backings, &survey, &survey.installation()).0, &expected);
        }
    }
}
