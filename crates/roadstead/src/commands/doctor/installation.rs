//! Which Roadstead is to be checked: its namespace, components and settings, from the flags or from what is in the hub.

use std::collections::BTreeSet;

use clap::ValueEnum as _;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_runtime::ObjectKey;

use super::process::Process;
use super::report::Mend;
use super::survey::{Fields as _, Registration, Survey, family};
use super::tools::Tools;
use crate::commands::rbac::ACCOUNT;
use crate::component::Component;
use crate::component::labs::Reach;

const USUAL_NAMESPACE: &str = "roadstead-system";
const USUAL_LABS_NAMESPACE: &str = "hobbyfarm";
/// What the chart installs by default.
pub const USUAL_COMPONENTS: [Component; 2] = [Component::Queue, Component::Console];

/// For each component, a definition that no other has.
const TELLING_DEFINITIONS: [(Component, &str); 6] = [
    (Component::Queue, "sweeps.roadstead.dev"),
    (Component::Offload, "podchaperons.multicluster.admiralty.io"),
    (Component::Schedules, "schedules.roadstead.dev"),
    (Component::Bastion, "bastionpolicies.roadstead.dev"),
    (Component::Labs, "virtualmachines.hobbyfarm.io"),
    (Component::Console, "consolesessions.roadstead.dev"),
];

/// What the flags say. It outranks what is found.
#[derive(Default)]
pub struct Asked {
    pub namespace: Option<String>,
    pub components: Vec<Component>,
    pub labs_namespace: Option<String>,
    pub observes: bool,
}

/// How the components are known, from the surest way to the least sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Flag,
    Deployments,
    Webhooks,
    Definitions,
    Nothing,
}

pub struct Installation {
    pub namespace: String,
    pub components: Vec<Component>,
    pub source: Source,
    /// There are none where Roadstead runs outside the cluster, or not at all.
    pub processes: Vec<Process>,
    /// The processes that keep to other namespaces.
    pub strangers: Vec<Process>,
    pub labs: Reach,
    pub observes: bool,
    /// Whether Gardener has the kinds of Bastions, which then need neither our definitions nor our webhook.
    pub is_beside_gardener: bool,
    pub tools: Tools,
}

impl Installation {
    pub fn find(survey: &Survey, asked: Asked, tools: Tools) -> Self {
        let mut all = Vec::new();
        for deployment in survey.deployments.iter().flatten() {
            all.extend(deployment.containers.iter().filter_map(|container| Process::of(deployment, container)));
        }
        let namespace = asked.namespace.unwrap_or_else(|| home(survey, &all));
        let (processes, strangers): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.namespace == namespace);
        let observes = asked.observes || (processes.iter().any(|it| it.observes) && !any_controls(&processes));

        let sources = [
            (Source::Flag, if asked.observes { vec![Component::Queue] } else { asked.components }),
            (Source::Deployments, processes.iter().flat_map(|it| it.components.iter().copied()).collect()),
            (Source::Webhooks, by_webhooks(survey, &namespace)),
            (Source::Definitions, by_definitions(survey)),
        ];
        let found = sources.into_iter().find(|(_, components)| !components.is_empty());
        let (source, components) = found.unwrap_or((Source::Nothing, USUAL_COMPONENTS.to_vec()));

        let setting = |flag: &str| processes.iter().find_map(|it| it.container.setting(flag));
        let found = setting("labs-namespace").or_else(|| labs_namespace(survey)).unwrap_or(USUAL_LABS_NAMESPACE);
        let labs = Reach {
            labs_namespace: asked.labs_namespace.unwrap_or_else(|| found.to_owned()),
            labs_run_terraform: processes.iter().any(|it| it.container.switch("labs-run-terraform") == Some(true)),
        };
        let is_beside_gardener = survey.is_garden || matches!(setting("bastion-mode"), Some("garden" | "extension"));
        let components = Component::chosen(&components);
        Self { namespace, components, source, processes, strangers, labs, observes, is_beside_gardener, tools }
    }

    pub fn has(&self, component: Component) -> bool {
        self.components.contains(&component)
    }

    /// Those of `components` that are to be checked.
    pub fn among(&self, components: &[Component]) -> Vec<Component> {
        components.iter().copied().filter(|it| self.has(*it)).collect()
    }

    /// Its processes that run something which is to be checked.
    pub fn checked_processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|process| !self.among(&process.components).is_empty())
    }

    /// Whether all that runs does so in place of other programs.
    pub fn only_replaces(&self) -> bool {
        !self.processes.is_empty() && self.processes.iter().all(|process| process.replaces.is_some())
    }

    /// Whether the status of members and queues is Roadstead's to write.
    pub fn writes_status(&self) -> bool {
        !self.observes && (self.has(Component::Queue) || self.has(Component::Offload))
    }

    /// The first Deployment with controllers.
    pub fn controllers(&self) -> Option<&Process> {
        self.checked_processes().find(|process| !process.controlled.is_empty())
    }

    /// `advice` is to restart the controllers. The command is known only where they are a Deployment.
    pub fn restart(&self, advice: &str) -> Mend {
        let Some(Process { deployment, .. }) = self.controllers() else { return Mend::new(advice) };
        let words = ["rollout", "restart", &deployment.reference(), "-n", &deployment.key.namespace];
        Mend::new(advice).by(self.tools.kubectl(&words))
    }

    /// Puts back the objects of the Helm release, if there is one.
    pub fn reapply(&self) -> Option<String> {
        let deployment = &self.processes.iter().find(|it| it.deployment.release.is_some())?.deployment;
        let (release, namespace) = (deployment.release.as_deref()?, deployment.key.namespace.as_str());
        let manifest = self.tools.helm(&["get", "manifest", release, "-n", namespace]);
        let apply = ["apply", "--server-side", "--force-conflicts", "--field-manager=helm", "-f", "-"];
        Some(format!("{manifest} | {}", self.tools.kubectl(&apply)))
    }
}

/// As `--components` spells them.
pub fn names(components: &[Component]) -> Vec<String> {
    components.iter().filter_map(|it| Some(it.to_possible_value()?.get_name().to_owned())).collect()
}

fn any_controls(processes: &[Process]) -> bool {
    processes.iter().any(|process| !process.controlled.is_empty())
}

fn ours(survey: &Survey) -> impl Iterator<Item = &Registration> {
    survey.registrations.iter().flatten().filter(|registration| !registration.family().is_empty())
}

/// The namespace with the most signs. Any tenant can make a Deployment, a Lease or an account that looks like
/// Roadstead's, so among equals the one wins that the API server calls, and then the usual one.
fn home(survey: &Survey, processes: &[Process]) -> String {
    let called: BTreeSet<_> = ours(survey).filter_map(|it| Some(it.service()?.namespace)).collect();
    let leading = survey.held_leases().filter(|lease| !family(&lease.key.name).is_empty());
    let running = processes.iter().map(|it| it.namespace.clone()).chain(leading.map(|it| it.key.namespace.clone()));
    let prepared = survey.accounts.iter().filter(|key| key.name == ACCOUNT).map(|key| key.namespace.clone());
    let signs = [called.clone(), running.collect(), prepared.collect()];
    let rank = |namespace: &&String| {
        let lacking = signs.iter().filter(|sign| !sign.contains(*namespace)).count();
        (lacking, !called.contains(*namespace), *namespace != USUAL_NAMESPACE)
    };
    signs.iter().flatten().min_by_key(rank).map_or(USUAL_NAMESPACE, String::as_str).to_owned()
}

/// The queue and offload share their configurations, and are told apart by their hooks' names.
fn by_webhooks(survey: &Survey, namespace: &str) -> Vec<Component> {
    let mut components = Vec::new();
    for registration in ours(survey) {
        let candidates = registration.family();
        let is_shared = candidates.len() > 1;
        components.extend(candidates.into_iter().filter(|component| {
            let suffix = format!(".{}.roadstead.dev", names(&[*component]).concat());
            !is_shared || registration.hooks().iter().any(|hook| hook.text("/name").ends_with(&suffix))
        }));
    }
    // The console has no webhook.
    let has_console = survey.accounts.contains(&ObjectKey::new(namespace, Component::Console.facts().family));
    if !components.is_empty() && has_console {
        components.push(Component::Console);
    }
    components
}

fn by_definitions(survey: &Survey) -> Vec<Component> {
    let is_ours = |name: &str| {
        let installed = survey.definitions.as_ref().ok().and_then(|definitions| definitions.get(name));
        installed.is_some_and(|it| it["metadata"]["labels"][PART_OF_LABEL] == PART_OF_VALUE)
    };
    TELLING_DEFINITIONS.into_iter().filter(|(_, name)| is_ours(name)).map(|(component, _)| component).collect()
}

/// The webhook of labs is called for that namespace alone.
fn labs_namespace(survey: &Survey) -> Option<&str> {
    let hook = ours(survey).find(|it| it.family() == [Component::Labs])?.hooks().first()?;
    hook["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"].as_str()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_telling_definition_is_one_components_alone() {
        for (component, name) in TELLING_DEFINITIONS {
            let has = |it: &Component| (it.facts().crds)().iter().any(|it| it.metadata.name.as_deref() == Some(name));
            assert_eq!(Vec::from_iter(Component::chosen(&[]).into_iter().filter(has)), [component], "{name}");
        }
    }

    #[test]
    fn the_surest_sign_names_the_namespace_and_the_components() {
        let hook = |name: &str| json!({"name": name, "clientConfig": {"service": {"namespace": "ops", "name": "x"}}});
        let defined = |labels: serde_json::Value| {
            let definition = ("schedules.roadstead.dev".to_owned(), json!({"metadata": {"labels": labels}}));
            Survey { definitions: Ok([definition].into()), ..Survey::empty() }
        };
        let ours = || defined(json!({PART_OF_LABEL: PART_OF_VALUE}));
        let cases = [
            (Survey::empty(), "roadstead-system queue,console Nothing"),
            (defined(json!({})), "roadstead-system queue,console Nothing"),
            (Survey { accounts: vec![ObjectKey::new("ops", ACCOUNT)], ..ours() }, "ops schedules Definitions"),
            (ours().with_lease("ops", "roadstead-schedules", 1), "ops schedules Definitions"),
            (ours().with_lease("ops", "roadstead-schedules", 99), "roadstead-system schedules Definitions"),
            (ours().with_hook("roadstead", hook("pods.offload.roadstead.dev")), "ops offload Webhooks"),
            (
                ours().with_deployment("ops", "a", "roadstead run --components=queue").with_deployment(
                    "ops",
                    "b",
                    "roadstead run --components=console",
                ),
                "ops queue,console Deployments",
            ),
            (
                ours()
                    .with_deployment("a-tenant", "a", "roadstead run --components=labs")
                    .with_deployment("ops", "a", "roadstead run --components=queue")
                    .with_hook("roadstead", hook("jobs.queue.roadstead.dev")),
                "ops queue Deployments",
            ),
            (
                Survey { accounts: vec![ObjectKey::new("ops", ACCOUNT)], ..ours() }
                    .with_deployment("a-tenant", "a", "roadstead run --components=labs")
                    .with_hook("roadstead", hook("jobs.queue.roadstead.dev")),
                "ops queue Webhooks",
            ),
        ];
        for (survey, expected) in cases {
            let Installation { namespace, components, source, .. } = survey.installation();
            assert_eq!(format!("{namespace} {} {source:?}", names(&components).join(",")), expected);
        }
    }

    #[test]
    fn flags_outrank_what_is_found() {
        let survey = Survey::empty().with_deployment("ops", "a", "roadstead run --labs-namespace=classes");
        assert_eq!(survey.installation().labs.labs_namespace, "classes");
        let asked = Asked { namespace: Some("new".to_owned()), components: vec![Component::Labs], ..Asked::default() };
        let found = Installation::find(&survey, asked, Tools::default());
        assert_eq!((found.components, found.processes.len(), found.strangers.len()), (vec![Component::Labs], 0, 1));
    }
}
