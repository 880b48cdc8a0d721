//! What a learner who clicks on everything does, in order.

use std::collections::BTreeMap;

use roadstead_api::hobbyfarm::Task;

use crate::Place;
use crate::folder::Folder;
use crate::markdown::{self, Kind};

/// What is done under one heading.
#[derive(Debug, PartialEq)]
pub struct Scene {
    /// The step's number and title.
    pub heading: String,
    /// In order.
    pub actions: Vec<Action>,
}

/// One click.
#[derive(Debug, PartialEq)]
pub struct Action {
    /// Where the block or the task is written.
    pub place: Place,
    /// The machine, in lower case.
    pub machine: String,
    /// A few words that say which it is.
    pub summary: String,
    /// What is done.
    pub deed: Deed,
}

/// What a click does.
#[derive(Debug, PartialEq)]
pub enum Deed {
    /// Types this text, once its variables are filled in.
    Type(String),
    /// Checks a task.
    Check(Task),
    /// Nothing, since the author has left it out of tests.
    Skip,
}

/// The steps, and then the tasks that no step checks. A task is checked where its button is: a later step may undo it.
pub fn scenes(folder: &Folder) -> Vec<Scene> {
    let mut tasks = Vec::new();
    for (index, machine) in folder.settings.vm_tasks.iter().enumerate() {
        for (number, task) in machine.tasks.iter().enumerate() {
            let place = folder.outline.place(&format!("vm_tasks/{index}/tasks/{number}"));
            tasks.push((place, machine.vm_name.to_lowercase(), task));
        }
    }
    let mut by_name: BTreeMap<_, _> =
        tasks.iter().map(|(_, machine, task)| ((machine.clone(), task.name.clone()), (*task, false))).collect();

    let mut scenes = Vec::new();
    for (page, number) in folder.pages.iter().zip(1..) {
        let mut actions = Vec::new();
        for block in markdown::blocks(&page.content) {
            let machine = block.kind().machine().unwrap_or_default().to_lowercase();
            let (summary, deed) = match block.kind() {
                Kind::Run { .. } => (first_line(&block.body), Deed::Type(block.body.clone())),
                Kind::File { path, .. } => (format!("write {path}"), Deed::Type(here_document(path, &block.body))),
                Kind::Verify { task, .. } => {
                    let Some((task, has_button)) = by_name.get_mut(&(machine.clone(), task.to_owned())) else {
                        continue;
                    };
                    *has_button = true;
                    check(task)
                }
                _ => continue,
            };
            let deed = if block.is_skipped { Deed::Skip } else { deed };
            actions.push(Action { place: page.start.down(block.line), machine, summary, deed });
        }
        scenes.push(Scene { heading: format!("Step {number}: {}", page.title.trim()), actions });
    }

    tasks.retain(|(_, machine, task)| !by_name[&(machine.clone(), task.name.clone())].1);
    let action = |(place, machine, task)| {
        let (summary, deed) = check(task);
        Action { place, machine, summary, deed }
    };
    let actions: Vec<_> = tasks.into_iter().map(action).collect();
    scenes.extend((!actions.is_empty()).then(|| Scene { heading: "Other tasks".to_owned(), actions }));
    scenes
}

fn check(task: &Task) -> (String, Deed) {
    (format!("task {}", task.name), Deed::Check(task.clone()))
}

fn first_line(body: &str) -> String {
    let line = body.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
    let start: String = line.chars().take(60).collect();
    if start == body.trim() { start } else { start + " ..." }
}

/// The delimiter is unquoted, as the UI's is, so the shell expands `$` here as it will for the learner.
fn here_document(path: &str, body: &str) -> String {
    let mut end = "END_OF_FILE".to_owned();
    while body.contains(&end) {
        end = end.repeat(2);
    }
    format!("cat << {end} > {path}\n{body}\n{end}")
}
