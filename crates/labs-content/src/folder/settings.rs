//! `scenario.yml`: a Scenario's spec, in plain text and without its steps.

use std::path::Path;

use roadstead_api::hobbyfarm::{MachineGroup, MachineTasks};
use serde::{Deserialize, Deserializer, Serialize};
use serde_saphyr::UserMessageFormatter;

use super::Outline;
use crate::finding::unknown;
use crate::{Finding, Place, text};

const KEYS: &[&str] = &[
    "name",
    "description",
    "categories",
    "tags",
    "virtualmachines",
    "course_machines",
    "keepalive_duration",
    "pause_duration",
    "pauseable",
    "vm_tasks",
];
/// `hfcli get` writes these, with nothing in them.
const RELICS: &[&str] = &["id", "steps"];
const MACHINE_KEYS: &[&str] = &["vm_name", "tasks"];
const TASK_KEYS: &[&str] =
    &["name", "description", "command", "return_type", "expected_output_value", "expected_return_code"];

/// What `scenario.yml` says. An empty text is a value like any other, and only what is absent gets a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The title.
    pub name: Option<String>,
    /// A summary.
    pub description: Option<String>,
    /// What a course's queries match.
    #[serde(deserialize_with = "list")]
    pub categories: Vec<String>,
    /// Words for people.
    #[serde(deserialize_with = "list")]
    pub tags: Vec<String>,
    /// The machines.
    #[serde(deserialize_with = "list")]
    pub virtualmachines: Vec<MachineGroup>,
    /// Machines that the text may name because a course brings them. This is for the lint, and is not stored.
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub course_machines: Vec<String>,
    /// How long a session lasts after the learner was last heard from.
    pub keepalive_duration: Option<String>,
    /// How long a pause lasts.
    pub pause_duration: Option<String>,
    /// Whether a learner may pause.
    pub pauseable: Option<bool>,
    /// The checks of the learner's work.
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub vm_tasks: Vec<MachineTasks>,
}

impl Settings {
    pub(super) fn parse(file: &Path, text: &str, findings: &mut Vec<Finding>) -> Option<(Self, Outline)> {
        let text = text::with_newlines(text);
        let options = || serde_saphyr::options! { with_snippet: false };
        let read = || -> Result<(Option<Self>, Option<_>), _> {
            let outline = serde_saphyr::from_str_with_options(&text, options())?;
            Ok((serde_saphyr::from_str_with_options(&text, options())?, outline))
        };
        let (settings, root) = read().map_err(|error| findings.push(syntax_error(file, &text, &error))).ok()?;
        let (settings, outline) = (settings.unwrap_or_default(), Outline::new(file, root.unwrap_or_default()));

        if let Some((_, place)) = outline.keys("").find(|(key, _)| *key == "spec") {
            findings.push(place.error("this is a manifest; apply it with kubectl, and `lab export` makes a folder"));
            return None;
        }
        if outline.keys("steps").next().is_some() {
            findings.push(outline.place("steps").warning("`steps` is ignored: the steps are the files in `content/`"));
        }
        let mut check_keys = |path: &str, known: &[&str]| {
            let strangers = outline.keys(path).filter(|(key, _)| !known.contains(key) && !RELICS.contains(key));
            findings.extend(strangers.map(|(key, place)| place.warning(unknown("key", key, known))));
        };
        check_keys("", KEYS);
        for (index, machine) in settings.vm_tasks.iter().enumerate() {
            check_keys(&format!("vm_tasks/{index}"), MACHINE_KEYS);
            (0..machine.tasks.len()).for_each(|task| check_keys(&format!("vm_tasks/{index}/tasks/{task}"), TASK_KEYS));
        }
        Some((settings, outline))
    }

    pub(super) fn render(&self) -> Result<String, serde_saphyr::SerializeError> {
        serde_saphyr::to_string(self)
    }

    /// The names of the scenario's own machines.
    pub fn machines(&self) -> impl Iterator<Item = &str> {
        self.virtualmachines.iter().flat_map(|group| group.keys()).map(String::as_str)
    }

    /// Whether `name`, in any case of letters, is one of the scenario's own machines.
    pub fn has(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        self.machines().any(|machine| machine.to_lowercase() == name)
    }
}

/// Go writes `null` for an empty list.
fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn syntax_error(file: &Path, text: &str, error: &serde_saphyr::Error) -> Finding {
    let mut message = error.render_with_formatter(&UserMessageFormatter);
    // Text copied from a web page may have these, and no editor shows them.
    if let Some(index) = text.lines().position(|line| line.contains('\u{a0}')) {
        message += &format!("; line {} has a non-breaking space, which is not a space to YAML", index + 1);
    }
    let line = error.location().map_or(1, |location| location.line() as usize);
    Place::new(file, line).error(format!("bad YAML: {message}"))
}
