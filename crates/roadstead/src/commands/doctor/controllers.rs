//! Whether Roadstead runs: its Deployments have ready pods, and a leader renews the Lease.

use jiff::Timestamp;
use roadstead_runtime::ObjectKey;

use super::installation::{Installation, USUAL_COMPONENTS, names};
use super::process::Deployment;
use super::report::{Finding, Mend};
use super::survey::{Lease, Survey, family};
use crate::component::Component;
use crate::render::{counted, length};

pub fn check(survey: &Survey, installation: &Installation) -> Vec<Finding> {
    let mut findings = Vec::from_iter(survey.deployments.as_ref().err().cloned());
    findings.extend(installation.checked_processes().map(|process| pods(&process.deployment, installation)));
    let leases = match &survey.leases {
        Ok(leases) => leases,
        Err(unread) => return [findings, vec![unread.clone()]].concat(),
    };
    for process in installation.checked_processes() {
        let Some(key) = process.lease() else { continue };
        let mend = logs("The controllers' log says why none of them leads", &process.deployment, installation);
        findings.push(leader(&key, leases.iter().find(|lease| lease.key == key), survey.now, mend));
    }
    if installation.processes.is_empty() {
        findings.extend(without_deployments(survey, leases, installation));
    } else {
        let runs = |component: &Component| installation.processes.iter().any(|it| it.components.contains(component));
        let absent = Vec::from_iter(installation.components.iter().copied().filter(|it| !runs(it)));
        let mend = Mend::new("Turn on `COMPONENT.enabled` in the chart's values, or add it to `run --components`");
        let finding = Finding::error("No Deployment runs these components", mend);
        findings.extend(finding.listing(names(&absent)));
    }
    findings
}

fn pods(deployment: &Deployment, installation: &Installation) -> Finding {
    let Deployment { key: ObjectKey { namespace, name }, wanted, ready, .. } = deployment;
    if *wanted == 0 {
        let scale = installation.tools.kubectl(&["scale", &deployment.reference(), "-n", namespace, "--replicas=2"]);
        return Finding::error(format!("Deployment `{name}` is scaled to 0"), Mend::new("Scale it up").by(scale));
    }
    let message = format!("Deployment `{name}` has {ready} of {} ready", counted(*wanted, "pod"));
    let events = installation.tools.kubectl(&["events", "-n", namespace, "--types=Warning"]);
    let mend = logs("Its log or its Events say why", deployment, installation).by(events);
    match ready {
        0 => Finding::error(message, mend),
        _ if ready < wanted => Finding::warning(message, mend),
        _ => Finding::ok(message),
    }
}

/// `advice`, and the command that shows a Deployment's log.
pub fn logs(advice: &str, deployment: &Deployment, installation: &Installation) -> Mend {
    let words = ["logs", &deployment.reference(), "-n", &deployment.key.namespace, "--all-pods", "--tail=20"];
    Mend::new(advice).by(installation.tools.kubectl(&words))
}

fn leader(key: &ObjectKey, lease: Option<&Lease>, now: Timestamp, mend: Mend) -> Finding {
    let name = &key.name;
    match lease {
        Some(lease) if lease.is_held(now) => Finding::ok(format!("Lease `{name}` is held by {}", lease.holder)),
        Some(Lease { holder, renewed: Some(renewed), .. }) if !holder.is_empty() => {
            let age = length(now.as_second() - renewed.as_second());
            Finding::error(format!("Lease `{name}` has lapsed: {holder} last renewed it {age} ago"), mend)
        }
        _ => Finding::error(format!("Nobody holds Lease `{name}`"), mend),
    }
}

/// Roadstead runs outside the cluster, or not at all. Which Lease it takes is not known, so any of its own will do.
fn without_deployments(survey: &Survey, leases: &[Lease], installation: &Installation) -> Vec<Finding> {
    let namespace = &installation.namespace;
    if installation.observes || installation.components == [Component::Console] {
        return vec![Finding::skipped("It takes no Lease and has no Deployment, so it cannot be seen to run")];
    }
    let is_ours = |lease: &&Lease| lease.key.namespace == *namespace && !family(&lease.key.name).is_empty();
    let mut ours: Vec<_> = leases.iter().filter(is_ours).collect();
    if ours.iter().any(|lease| lease.is_held(survey.now)) {
        ours.retain(|lease| lease.is_held(survey.now));
    }
    if !ours.is_empty() {
        let mend = Mend::new("Start `roadstead run` again, or install the chart");
        return ours.into_iter().map(|lease| leader(&lease.key, Some(lease), survey.now, mend.clone())).collect();
    }
    let mut words = vec!["install", "roadstead", "deploy/chart", "-n", namespace.as_str(), "--create-namespace"];
    let switches = switches(installation);
    if !switches.is_empty() {
        words.extend(["--set", switches.as_str()]);
    }
    let mend = Mend::new("Start `roadstead run`, or install the chart").by(installation.tools.helm(&words));
    vec![Finding::error(format!("Roadstead does not run in `{namespace}`: it has no Lease there"), mend)]
}

/// The chart's values that choose the components.
fn switches(installation: &Installation) -> String {
    let all = Component::chosen(&[]);
    let switch = |(component, name): (&Component, String)| {
        let (is_wanted, is_default) = (installation.has(*component), USUAL_COMPONENTS.contains(component));
        (is_wanted != is_default).then(|| format!("{name}.enabled={is_wanted}"))
    };
    all.iter().zip(names(&all)).filter_map(switch).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::super::installation::Asked;
    use super::super::report::Status::{self, Error, Ok, Skipped, Warning};
    use super::super::report::assert_finds;
    use super::super::tools::Tools;
    use super::*;

    #[test]
    fn pods_and_the_lease_say_whether_it_runs() {
        let deployed = |flags: &str| Survey::empty().with_deployment("ops", "main", &format!("roadstead run {flags}"));
        let led = |age| deployed("--components=queue").with_lease("ops", "roadstead", age);
        let outside = |age| Survey::empty().with_lease("roadstead-system", "roadstead-labs", age);
        let cases: [(Survey, &[(Status, &str)]); 11] = [
            (led(2), &[(Ok, "2 of 2 pods"), (Ok, "held by pod-a")]),
            (led(2).with_replicas(1, 2), &[(Warning, "1 of 2 pods"), (Ok, "held")]),
            (led(90).with_replicas(0, 2), &[(Error, "kubectl logs deployment/main -n ops"), (Error, "1m30s ago")]),
            (led(90).with_replicas(0, 0), &[(Error, "kubectl scale deployment/main -n ops"), (Error, "lapsed")]),
            (deployed("--components=schedules"), &[(Ok, "pods"), (Error, "Nobody holds Lease `roadstead-schedules`")]),
            (deployed("--observe"), &[(Ok, "pods")]),
            (deployed("--components=console"), &[(Ok, "pods")]),
            (outside(2).with_lease("roadstead-system", "roadstead", 9999), &[(Ok, "`roadstead-labs` is held")]),
            (outside(15), &[(Error, "lapsed")]),
            (Survey::empty(), &[(Error, "deploy/chart -n roadstead-system --create-namespace\n")]),
            (Survey { leases: Err(Finding::skipped("no right")), ..Survey::empty() }, &[(Skipped, "no right")]),
        ];
        for (row, (survey, expected)) in cases.into_iter().enumerate() {
            assert_finds(&format!("row {row}"), &check(&survey, &survey.installation()), expected);
        }
    }

    #[test]
    fn a_component_that_is_asked_for_must_run() {
        let findings = |survey: Survey| {
            let asked = Asked { components: vec![Component::Queue, Component::Labs], ..Asked::default() };
            check(&survey, &Installation::find(&survey, asked, Tools::default()))
        };
        assert_finds("new", &findings(Survey::empty()), &[(Error, "--set labs.enabled=true,console.enabled=false")]);
        let partial = Survey::empty().with_deployment("ops", "main", "roadstead run --components=schedules");
        assert_finds("partial", &findings(partial), &[(Error, "- labs")]);
    }
}
