//! Deployments, and what those that run Roadstead say of their settings.

use std::collections::BTreeMap;

use clap::ValueEnum;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_runtime::ObjectKey;
use serde_json::Value;

use super::survey::Fields as _;
use crate::component::{Component, bastion, labs};

const PROGRAM: &str = "roadstead";

/// The programs of `roadstead compat`, and the component that each is.
const REPLACED: [(&str, Component); 5] = [
    ("admiralty", Component::Offload),
    ("gardener-bastion", Component::Bastion),
    ("gargantua", Component::Labs),
    ("mcad", Component::Queue),
    ("pgo-scheduler", Component::Schedules),
];

#[derive(Clone)]
pub struct Deployment {
    pub key: ObjectKey,
    pub wanted: u64,
    pub ready: u64,
    pub account: String,
    /// The Helm release that it is part of.
    pub release: Option<String>,
    pub containers: Vec<Container>,
    has_our_label: bool,
}

#[derive(Clone)]
pub struct Container {
    pub name: String,
    /// Without its tag or digest.
    pub image: String,
    /// The command, and then the arguments.
    words: Vec<String>,
    /// Only Roadstead's, and only those that are given in place.
    variables: BTreeMap<String, String>,
}

impl Deployment {
    pub fn read(object: &Value) -> Self {
        let (metadata, pod) = (&object["metadata"], &object["spec"]["template"]["spec"]);
        Self {
            key: object.key(),
            wanted: object["spec"]["replicas"].as_u64().unwrap_or(1),
            ready: object["status"]["readyReplicas"].as_u64().unwrap_or(0),
            account: pod["serviceAccountName"].as_str().unwrap_or("default").to_owned(),
            release: metadata["annotations"]["meta.helm.sh/release-name"].as_str().map(str::to_owned),
            containers: pod.items("/containers").iter().map(Container::read).collect(),
            has_our_label: metadata["labels"][PART_OF_LABEL] == PART_OF_VALUE,
        }
    }

    /// As kubectl takes it.
    pub fn reference(&self) -> String {
        format!("deployment/{}", self.key.name)
    }
}

impl Container {
    fn read(container: &Value) -> Self {
        let image = container.text("/image").split('@').next().unwrap_or_default();
        let image = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
        let words = container.items("/command").iter().chain(container.items("/args"));
        let variables = container.items("/env").iter().filter(|it| it.text("/name").starts_with("ROADSTEAD_"));
        let variables =
            variables.filter_map(|it| Some((it.text("/name").to_owned(), it["value"].as_str()?.to_owned())));
        Self {
            name: container.text("/name").to_owned(),
            image: image.to_owned(),
            words: words.filter_map(Value::as_str).map(str::to_owned).collect(),
            variables: variables.collect(),
        }
    }

    /// The value of a flag of `run`, or else of its variable. A flag that stands alone is `true`.
    pub fn setting(&self, flag: &str) -> Option<&str> {
        let (long, mut words) = (format!("--{flag}"), self.words.iter().map(String::as_str));
        while let Some(word) = words.next() {
            if word == long || (word == "-n" && flag == "namespace") {
                return Some(words.next().filter(|next| !next.starts_with('-')).unwrap_or("true"));
            }
            if let Some(value) = word.strip_prefix(long.as_str()).and_then(|rest| rest.strip_prefix('=')) {
                return Some(value);
            }
        }
        self.variables.get(&format!("ROADSTEAD_{}", flag.replace('-', "_").to_uppercase())).map(String::as_str)
    }

    pub fn switch(&self, flag: &str) -> Option<bool> {
        self.setting(flag).map(|value| ["y", "yes", "t", "true", "on", "1"].contains(&value.to_lowercase().as_str()))
    }

    /// Without the flag, every value.
    fn choices<T: ValueEnum>(&self, flag: &str) -> Vec<T> {
        let Some(list) = self.setting(flag) else { return T::value_variants().to_vec() };
        list.split(',').filter_map(|word| T::from_str(word, false).ok()).collect()
    }
}

/// A container that runs Roadstead.
pub struct Process {
    pub deployment: Deployment,
    pub container: Container,
    /// Where its Lease and keys are.
    pub namespace: String,
    pub components: Vec<Component>,
    /// Those whose controllers it runs. Of the others it only serves browsers or SSH.
    pub controlled: Vec<Component>,
    pub labs_parts: Vec<labs::Part>,
    pub has_jump_host: bool,
    pub observes: bool,
    /// The program that it runs in place of, with that one's account, definitions, Lease and webhooks.
    pub replaces: Option<&'static str>,
}

impl Process {
    pub fn of(deployment: &Deployment, container: &Container) -> Option<Self> {
        let is_program = |path: &str| path.rsplit('/').next() == Some(PROGRAM);
        let (is_named, words) = match container.words.split_first() {
            Some((first, rest)) if is_program(first) => (true, rest),
            _ => (deployment.has_our_label || is_program(&container.image), container.words.as_slice()),
        };
        let (replaces, components) = match words {
            [command, ..] if is_named && command == "run" => {
                (None, Component::chosen(&container.choices::<Component>("components")))
            }
            [command, program, ..] if command == "compat" => {
                let (program, component) = REPLACED.into_iter().find(|(name, _)| *name == program.as_str())?;
                (Some(program), vec![component])
            }
            _ => return None,
        };
        let labs_parts = container.choices::<labs::Part>("labs-parts");
        let bastion_parts = container.choices::<bastion::Part>("bastion-parts");
        let controls = |component: &Component| match component {
            Component::Console => false,
            Component::Labs => labs_parts.contains(&labs::Part::Controllers),
            Component::Bastion => bastion_parts.contains(&bastion::Part::Controller),
            Component::Queue | Component::Offload | Component::Schedules => true,
        };
        let observes = container.switch("observe").unwrap_or(false);
        let components = if observes { vec![Component::Queue] } else { components };
        let controlled = components.iter().copied().filter(|it| !observes && controls(it)).collect();
        // Kubernetes fills in `$(NAME)`, which is how a pod is told its own namespace.
        let namespace = container.setting("namespace").filter(|name| !name.starts_with('$'));
        Some(Self {
            namespace: namespace.unwrap_or(&deployment.key.namespace).to_owned(),
            deployment: deployment.clone(),
            container: container.clone(),
            components,
            controlled,
            labs_parts,
            has_jump_host: bastion_parts.contains(&bastion::Part::JumpHost),
            observes,
            replaces,
        })
    }

    /// The Lease that it stands for, unless it has no controllers, elects no leader or takes another program's.
    pub fn lease(&self) -> Option<ObjectKey> {
        let first = self.components.first().filter(|_| self.has("leader-elect"))?;
        Some(ObjectKey::new(&self.namespace, first.facts().family))
    }

    /// Whether it registers webhooks for the components that it controls.
    pub fn has_webhooks(&self) -> bool {
        self.has("webhooks")
    }

    fn has(&self, flag: &str) -> bool {
        self.replaces.is_none() && !self.controlled.is_empty() && self.container.switch(flag).unwrap_or(true)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::installation::names;
    use super::*;

    #[test]
    fn a_container_is_read_as_run_would_read_it() {
        let run = |args: &[&str]| json!({"image": "example.org:5000/roadstead:1@sha256:ab", "args": args});
        let with_variable = |name: &str, value: &str, mut container: Value| {
            container["env"] = json!([{"name": name, "value": value}]);
            container
        };
        let cases = [
            (run(&["run", "--components", "labs,schedules"]), Some("schedules,labs home/roadstead-schedules true")),
            (with_variable("ROADSTEAD_COMPONENTS", "offload", run(&["run"])), Some("offload home/roadstead true")),
            (
                with_variable("ROADSTEAD_WEBHOOKS", "on", run(&["run", "--components=queue", "--webhooks=off"])),
                Some("queue home/roadstead false"),
            ),
            (run(&["run", "-n", "ops", "--leader-elect", "--components=queue"]), Some("queue ops/roadstead true")),
            (run(&["run", "--components=queue", "--leader-elect", "false"]), Some("queue  true")),
            (with_variable("ROADSTEAD_OBSERVE", "true", run(&["run"])), Some("queue  false")),
            (run(&["run", "--components=console,labs", "--labs-parts=api"]), Some("labs,console  false")),
            (run(&["run", "--components=bastion", "--bastion-parts=jump-host"]), Some("bastion  false")),
            (json!({"image": "mine", "command": ["/bin/roadstead", "compat", "mcad"]}), Some("queue  false")),
            (run(&["crds", "--apply"]), None),
            (json!({"image": "other", "args": ["run"]}), None),
            (json!({"image": 7, "args": "run"}), None),
        ];
        for (container, expected) in cases {
            let spec = json!({"template": {"spec": {"containers": [&container]}}});
            let deployment = Deployment::read(&json!({"metadata": {"namespace": "home"}, "spec": spec}));
            let found = Process::of(&deployment, &deployment.containers[0]).map(|process| {
                let lease = process.lease().unwrap_or_default();
                format!("{} {lease} {}", names(&process.components).join(","), process.has_webhooks())
            });
            assert_eq!(found.as_deref(), expected, "{container}");
        }
    }
}
