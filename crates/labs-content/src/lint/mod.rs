//! Finds what a learner would stumble on, before one does.

mod quiz;
mod settings;
mod step;

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::hobbyfarm::ScenarioSpec;

pub use self::settings::{RETURN_TYPES, check_pattern};
use crate::finding::{quoted, unknown};
use crate::folder::{CONTENT, Files, Folder, MOST_BYTES, MOST_STEPS, Page, RenderError, render};
use crate::{Finding, Place, Severity};

/// A folder, and what is wrong with it.
#[derive(Debug)]
pub struct Linted {
    /// What could be read. If there are errors, steps may be missing from it.
    pub folder: Option<Folder>,
    /// In order of file and line.
    pub findings: Vec<Finding>,
}

impl Linted {
    /// How many of the findings are errors.
    pub fn errors(&self) -> usize {
        self.findings.iter().filter(|finding| finding.is_error()).count()
    }
}

/// Reads and checks a scenario's files.
pub fn lint(files: &Files) -> Linted {
    let mut findings = Vec::new();
    let folder = Folder::parse(files, &mut findings);
    if let Some(folder) = &folder {
        let names = Names::of(folder);
        settings::check(folder, &names, &mut findings);
        folder.pages.iter().for_each(|page| step::check(page, &names, &mut findings));
        findings.extend(folder.pages.array_windows().filter_map(|[first, second]| misordered(first, second)));
        findings.extend(oversized(files, folder));
        if !files.keys().any(|path| path.starts_with(CONTENT)) {
            findings.push(folder.outline.place("").error("there are no steps; write a file for each in `content/`"));
        }
    }
    findings.sort();
    findings.dedup();
    Linted { folder, findings }
}

/// A finding in a scenario that has no files.
#[derive(Debug, PartialEq)]
pub struct Remark {
    /// The step from 0, and the line of its text from 1. `None` for the settings.
    pub place: Option<(usize, usize)>,
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
}

/// Checks a scenario as an editor has it. One with no machines of its own may name any, since a course brings them.
pub fn lint_spec(spec: &ScenarioSpec) -> Result<Vec<Remark>, RenderError> {
    if spec.steps.len() > MOST_STEPS {
        let message = format!("the scenario has {} steps, and the most is {MOST_STEPS}", spec.steps.len());
        return Ok(vec![Remark { place: None, severity: Severity::Error, message }]);
    }
    let mut findings = Vec::new();
    let mut folder = Folder::parse(&render(spec)?, &mut findings);
    if let Some(folder) = &mut folder {
        if folder.settings.machines().next().is_some() {
            folder.settings.course_machines.clear();
        }
        let names = Names::of(folder);
        settings::check(folder, &names, &mut findings);
        folder.pages.iter().for_each(|page| step::check(page, &names, &mut findings));
    }
    let pages = folder.map(|folder| folder.pages).unwrap_or_default();
    let starts: BTreeMap<_, _> =
        pages.iter().zip(0..).map(|(it, step)| (&it.start.file, (step, it.start.line))).collect();
    let remark = |Finding { place, severity, message }| {
        let place = starts.get(&place.file).map(|&(step, start)| (step, place.line.saturating_sub(start) + 1));
        Remark { place, severity, message }
    };
    let mut remarks: Vec<_> = findings.into_iter().map(remark).collect();
    remarks.sort_by_key(|remark| remark.place);
    remarks.dedup();
    Ok(remarks)
}

/// What the text may name.
struct Names<'a> {
    /// The first of the machines, to suggest.
    shown: Vec<&'a str>,
    /// All of them, in lower case.
    machines: BTreeSet<String>,
    /// The tasks of each machine, which is in lower case.
    tasks: BTreeMap<String, BTreeSet<&'a str>>,
}

impl<'a> Names<'a> {
    const MOST_SHOWN: usize = 20;

    fn of(Folder { settings, .. }: &'a Folder) -> Self {
        let machines = || settings.machines().chain(settings.course_machines.iter().map(String::as_str));
        let mut tasks = BTreeMap::<_, BTreeSet<_>>::new();
        for machine in &settings.vm_tasks {
            let names = machine.tasks.iter().map(|task| task.name.as_str());
            tasks.entry(machine.vm_name.to_lowercase()).or_default().extend(names);
        }
        Self {
            shown: machines().take(Self::MOST_SHOWN).collect(),
            machines: machines().map(str::to_lowercase).collect(),
            tasks,
        }
    }

    fn check_machine(&self, name: &str, place: &Place) -> Option<Finding> {
        let help = "add it to `virtualmachines`, or to `course_machines` if a course brings it";
        match self.machines.contains(&name.to_lowercase()) {
            true => None,
            false if self.shown.is_empty() => Some(place.error(format!("unknown machine {}; {help}", quoted(name)))),
            false => Some(place.error(unknown("machine", name, &self.shown))),
        }
    }

    fn check_task(&self, machine: &str, task: &str, place: &Place) -> Option<Finding> {
        let on_machine = self.tasks.get(&machine.to_lowercase());
        let known: Vec<_> = on_machine.into_iter().flatten().take(Self::MOST_SHOWN).copied().collect();
        (!on_machine.is_some_and(|tasks| tasks.contains(task))).then(|| place.error(unknown("task", task, &known)))
    }
}

/// Among equal weights the names decide, letter by letter, which puts `step-10` before `step-2`.
fn misordered(first: &Page, second: &Page) -> Option<Finding> {
    let stem_and_number = |page: &Page| {
        let name = page.start.file.to_string_lossy();
        let (stem, rest) = name.split_at(name.find(|it: char| it.is_ascii_digit())?);
        Some((stem.to_owned(), rest.split(|it: char| !it.is_ascii_digit()).next()?.parse::<u64>().ok()?))
    };
    let (one, other) = (stem_and_number(first)?, stem_and_number(second)?);
    (first.weight == second.weight && one.0 == other.0 && one.1 > other.1).then(|| {
        let message = format!("this step comes before `{}`; give each a `weight`", second.start.file.display());
        Place::new(&first.start.file, 1).warning(message)
    })
}

fn oversized(files: &Files, folder: &Folder) -> Option<Finding> {
    let place = folder.outline.place("");
    let steps: usize = folder.pages.iter().map(|page| page.title.len() + page.content.len()).sum();
    let size = steps + files.get(&place.file).map_or(0, Vec::len);
    let message = format!("the scenario has {} KiB of text, and the most is {}", size.div_ceil(1024), MOST_BYTES >> 10);
    (size > MOST_BYTES).then(|| place.error(message))
}
