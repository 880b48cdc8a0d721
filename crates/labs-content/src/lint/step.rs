//! The blocks and variables of one step.

use super::{Names, quiz};
use crate::finding::{closest, quoted, unknown};
use crate::folder::Page;
use crate::markdown::{self, Block, Kind, TAGS};
use crate::text::Lines;
use crate::{Finding, Place, variables};

const NOTE_TYPES: &[&str] = &["info", "warn", "caution", "task", "other"];

pub(super) fn check(page: &Page, names: &Names<'_>, findings: &mut Vec<Finding>) {
    if page.content.trim().is_empty() && page.quiz.is_empty() {
        findings.push(Place::new(&page.start.file, 1).warning("the step has no text"));
    }
    for block in markdown::blocks(&page.content) {
        let place = page.start.down(block.line);
        findings.extend(unclosed(&block, &place));
        findings.extend(check_info(&block, names, &place));
        if let Kind::Quiz { .. } = block.kind() {
            quiz::check(&block.body, &place, findings);
        }
    }

    let lines = Lines::of(&page.content);
    let fields: Vec<_> = variables::FIELDS.iter().map(|(name, _)| *name).collect();
    for variable in variables::find(&page.content).filter(|variable| !variable.is_session()) {
        let place = page.start.down(lines.before(variable.range.start));
        let Some((machine, field)) = variable.machine_field() else {
            findings.push(place.error("write the variable as `${vminfo:MACHINE:FIELD}`"));
            continue;
        };
        findings.extend(names.check_machine(machine, &place));
        findings.extend((!fields.contains(&field)).then(|| place.error(unknown("field", field, &fields))));
    }
}

fn unclosed(block: &Block, place: &Place) -> Option<Finding> {
    // A missing fence is hidden by the next block's, which closes this one.
    let opens_another =
        |line: &str| line.strip_prefix(&block.fence).is_some_and(|it| it.starts_with(char::is_alphabetic));
    let message = match block.body.lines().position(opens_another) {
        Some(index) => format!("this block is not closed before the one on line {}", place.line + index + 1),
        None if block.is_closed => return None,
        None => "this block is never closed".to_owned(),
    };
    Some(place.error(message))
}

fn check_info(block: &Block, names: &Names<'_>, place: &Place) -> Option<Finding> {
    let is_count = |text: &str| text.is_empty() || text.parse::<u32>().is_ok();
    let shape = |shape: &str| Some(place.error(format!("write {} as `{shape}`", quoted(&block.info))));
    match block.kind() {
        Kind::Run { machine, clicks } if machine.is_empty() || !is_count(clicks) => shape("ctr:MACHINE[:CLICKS]"),
        Kind::File { path: "", .. } | Kind::File { machine: "", .. } => shape("file:LANGUAGE:PATH:MACHINE"),
        Kind::Verify { machine: "", .. } | Kind::Verify { task: "", .. } => shape("verifyTask:MACHINE:TASK"),
        Kind::Run { machine, .. } | Kind::File { machine, .. } => names.check_machine(machine, place),
        Kind::Verify { machine, task } => {
            names.check_machine(machine, place).or_else(|| names.check_task(machine, task, place))
        }
        // The UI shows it as `info`.
        Kind::Note { sort } if !sort.is_empty() && !NOTE_TYPES.contains(&sort) => {
            Some(place.warning(unknown("note type", sort, NOTE_TYPES)))
        }
        Kind::Quiz { numbers, shuffle }
            if !numbers.into_iter().all(is_count) || !["", "true", "false"].contains(&shuffle) =>
        {
            shape("quiz:TITLE[:ATTEMPTS[:COUNT[:true|false]]]")
        }
        Kind::Code { language } if block.info.contains(':') && language != "node" => {
            let meant = closest(language, TAGS).filter(|meant| *meant != language)?;
            Some(place.warning(format!("{} is shown as plain code; did you mean `{meant}`?", quoted(language))))
        }
        _ => None,
    }
}
