//! The values in `scenario.yml`.

use std::collections::{BTreeMap, BTreeSet};

use regex::RegexBuilder;
use roadstead_api::duration;
use roadstead_api::hobbyfarm::Task;

use super::Names;
use crate::finding::{quoted, unknown};
use crate::folder::Folder;
use crate::{Finding, Place};

/// What a task's `return_type` can be.
pub const RETURN_TYPES: &[&str] = &["Return_Code", "Return_Text", "Return_Code_And_Text", "Match_Regex"];

pub(super) fn check(Folder { settings, outline, .. }: &Folder, names: &Names<'_>, findings: &mut Vec<Finding>) {
    let durations =
        [("keepalive_duration", &settings.keepalive_duration), ("pause_duration", &settings.pause_duration)];
    for (key, text) in durations {
        match text.as_deref().filter(|text| !text.is_empty()).map(duration::parse) {
            Some(Err(error)) => findings.push(outline.place(key).error(format!("`{key}`: {error}"))),
            Some(Ok(length)) if length.is_zero() => findings.push(outline.place(key).error(format!("`{key}` is zero"))),
            _ => {}
        }
    }

    let mut seen = BTreeSet::new();
    for (index, group) in settings.virtualmachines.iter().enumerate() {
        for (name, place) in outline.keys(&format!("virtualmachines/{index}")) {
            if !seen.insert(name.to_lowercase()) {
                findings.push(place.error(format!("there is another machine called {}", quoted(name))));
            }
            if group.get(name).is_some_and(|template| template.trim().is_empty()) {
                findings.push(place.error(format!("the machine {} has no template", quoted(name))));
            }
        }
    }

    let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
    for (index, machine) in settings.vm_tasks.iter().enumerate() {
        findings.extend(names.check_machine(&machine.vm_name, &outline.place(&format!("vm_tasks/{index}/vm_name"))));
        let seen = seen.entry(machine.vm_name.to_lowercase()).or_default();
        for (number, task) in machine.tasks.iter().enumerate() {
            let at = |key: &str| outline.place(&format!("vm_tasks/{index}/tasks/{number}/{key}"));
            if !seen.insert(&task.name) {
                findings.push(at("name").error(format!("the machine has another task called {}", quoted(&task.name))));
            }
            check_task(task, at, findings);
        }
    }
}

fn check_task(task: &Task, at: impl Fn(&str) -> Place, findings: &mut Vec<Finding>) {
    for (key, value) in [("name", &task.name), ("command", &task.command)] {
        if value.trim().is_empty() {
            findings.push(at(key).error(format!("the task has no `{key}`")));
        }
    }
    if !(0..=255).contains(&task.expected_return_code) {
        findings.push(at("expected_return_code").error("an exit code is from 0 to 255"));
    }
    let (expected, place) = (&task.expected_output_value, at("expected_output_value"));
    findings.extend(match task.return_type.as_str() {
        "" => Some(at("return_type").error("the task has no `return_type`, such as `Return_Code`")),
        other if !RETURN_TYPES.contains(&other) => {
            Some(at("return_type").error(unknown("return type", other, RETURN_TYPES)))
        }
        "Return_Code" if !expected.is_empty() => Some(place.warning("`Return_Code` does not compare the output")),
        "Match_Regex" => {
            check_pattern(expected).err().map(|cause| place.error(format!("bad regular expression: {cause}")))
        }
        _ if expected.ends_with('\n') => Some(place.warning("output is compared without its last newline; write `|-`")),
        _ => None,
    });
}

/// Whether a task's output can be matched against `pattern`, within the limits that hold when a learner is checked.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    if pattern.len() > Task::LONGEST_PATTERN {
        return Err(format!("it is longer than {} bytes", Task::LONGEST_PATTERN));
    }
    RegexBuilder::new(pattern).size_limit(Task::LARGEST_REGEX).build().map(drop).map_err(|error| {
        // The lines above the last draw the pattern.
        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}
