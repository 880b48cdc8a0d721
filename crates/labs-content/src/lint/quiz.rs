//! The questions of a `quiz` block, which the browser marks.

use crate::finding::unknown;
use crate::{Finding, Place};

const KEYS: &[&str] = &["title", "info", "type", "validation", "successMsg", "errorMsg", "shuffle"];
const TYPES: &[&str] = &["checkbox", "radio"];
const VALIDATIONS: &[&str] = &["standard", "none", "detailed"];

/// `fence` is where the block opens.
pub(super) fn check(body: &str, fence: &Place, findings: &mut Vec<Finding>) {
    let lines: Vec<_> = body.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).collect();
    if lines.is_empty() {
        findings.push(fence.error("the quiz has no questions"));
    }
    lines.split(|(line, _)| *line == "---").for_each(|question| check_question(question, fence, findings));
}

fn check_question(lines: &[(&str, usize)], fence: &Place, findings: &mut Vec<Finding>) {
    let Some((_, first)) = lines.first() else { return };
    let (mut is_radio, mut is_marked, mut answers, mut right) = (false, true, 0, 0);
    for (line, number) in lines {
        let place = fence.down(*number);
        if let Some((key, value)) = line.strip_prefix("-$").and_then(|rest| rest.split_once("-:")) {
            let value = value.trim();
            is_radio |= (key, value) == ("type", "radio");
            is_marked &= (key, value) != ("validation", "none");
            findings.extend(match key {
                "type" if !TYPES.contains(&value) => Some(place.error(unknown("question type", value, TYPES))),
                "validation" if !VALIDATIONS.contains(&value) => {
                    Some(place.error(unknown("validation", value, VALIDATIONS)))
                }
                _ => (!KEYS.contains(&key)).then(|| place.warning(unknown("key", key, KEYS))),
            });
        } else if line.starts_with("- ") {
            answers += 1;
            // As in the UI, even a space after the mark makes the answer wrong.
            match line.split(":(").nth(1) {
                Some("x)" | "X)") => right += 1,
                Some(")") => {}
                _ => findings.push(place.warning("this answer counts as wrong; end its line with `:(x)` or `:()`")),
            }
        }
    }
    let problem = match right {
        _ if answers == 0 => "the question has no answers",
        0 if is_marked => "the question has no right answer; end one with `:(x)`",
        2.. if is_marked && is_radio => "a `radio` question takes one answer, and this has several right ones",
        _ => return,
    };
    findings.push(fence.down(*first).error(problem));
}
