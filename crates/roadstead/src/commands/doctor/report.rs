//! What the checks found, as people and programs read it.

use std::fmt;

use roadstead_runtime::ApiError;
use serde::Serialize;

use super::installation::{Installation, Source, names};
use crate::output::printable;
use crate::render::counted;

/// The most details of one finding that people are shown. Programs get them all.
const SHOWN_DETAILS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Nothing is known, either way.
    Skipped,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub status: Status,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// Every warning and error has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mend: Option<Mend>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mend {
    pub advice: String,
    /// For a POSIX shell, in order.
    pub commands: Vec<String>,
}

impl Mend {
    pub fn new(advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), commands: Vec::new() }
    }

    pub fn by(mut self, command: String) -> Self {
        self.commands.push(command);
        self
    }
}

impl Finding {
    pub fn ok(message: impl Into<String>) -> Self {
        Self { status: Status::Ok, message: message.into(), details: Vec::new(), mend: None }
    }

    pub fn skipped(message: impl Into<String>) -> Self {
        Self { status: Status::Skipped, ..Self::ok(message) }
    }

    pub fn warning(message: impl Into<String>, mend: Mend) -> Self {
        Self { status: Status::Warning, mend: Some(mend), ..Self::ok(message) }
    }

    pub fn error(message: impl Into<String>, mend: Mend) -> Self {
        Self { status: Status::Error, mend: Some(mend), ..Self::ok(message) }
    }

    /// A call to the hub failed. `action` follows "you may not".
    pub fn unable(action: &str, error: &ApiError) -> Self {
        if error.is_forbidden() {
            return Self::skipped(format!("You may not {action}"));
        }
        Self::error(format!("Cannot {action}: {error}"), Mend::new("Run this again once the hub answers"))
    }

    pub fn with_details(self, details: impl IntoIterator<Item = String>) -> Self {
        Self { details: details.into_iter().collect(), ..self }
    }

    /// Nothing, unless there are details.
    pub fn listing(self, details: Vec<String>) -> Option<Self> {
        (!details.is_empty()).then(|| self.with_details(details))
    }
}

/// `findings`, or the word that all is well if there are none.
pub fn or_ok(findings: Vec<Finding>, message: impl Into<String>) -> Vec<Finding> {
    if findings.is_empty() { vec![Finding::ok(message)] } else { findings }
}

#[derive(Serialize)]
pub struct Report {
    namespace: String,
    components: Vec<String>,
    #[serde(skip)]
    source: Source,
    observes: bool,
    pub errors: usize,
    warnings: usize,
    skipped: usize,
    findings: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

impl Report {
    pub fn new(installation: &Installation, checks: impl IntoIterator<Item = (&'static str, Vec<Finding>)>) -> Self {
        let mut findings = Vec::new();
        for (check, found) in checks {
            findings.extend(found.into_iter().map(|finding| Entry { check, finding }));
        }
        let count = |status: Status| findings.iter().filter(|entry| entry.finding.status == status).count();
        Self {
            namespace: installation.namespace.clone(),
            components: names(&installation.components),
            source: installation.source,
            observes: installation.observes,
            errors: count(Status::Error),
            warnings: count(Status::Warning),
            skipped: count(Status::Skipped),
            findings,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = match self.source {
            Source::Flag => "",
            Source::Deployments => " (by its Deployments)",
            Source::Webhooks => " (by its webhooks)",
            Source::Definitions => " (by the definitions that are installed)",
            Source::Nothing => " (the chart's default, since none was found; `--components` names others)",
        };
        writeln!(f, "Namespace:   {}", printable(&self.namespace))?;
        writeln!(f, "Components:  {}{source}", self.components.join(", "))?;
        if self.observes {
            writeln!(f, "Mode:        observe")?;
        }
        for entries in self.findings.chunk_by(|a, b| a.check == b.check) {
            let (first, rest) = entries.first().and_then(|it| it.check.split_at_checked(1)).unwrap_or_default();
            writeln!(f, "\n{}{rest}", first.to_uppercase())?;
            entries.iter().try_for_each(|entry| write!(f, "{}", entry.finding))?;
        }
        let (errors, warnings) = (counted(self.errors, "error"), counted(self.warnings, "warning"));
        writeln!(f, "\n{errors}, {warnings}, {} skipped", self.skipped)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, text: &str| writeln!(f, "  {label:<9}{}", printable(text));
        let status = match self.status {
            Status::Ok => "ok",
            Status::Skipped => "skipped",
            Status::Warning => "warning",
            Status::Error => "error",
        };
        line(status, &self.message)?;
        // To say that there is one more takes as many lines as to show it.
        let shown = if self.details.len() == SHOWN_DETAILS + 1 { SHOWN_DETAILS + 1 } else { SHOWN_DETAILS };
        self.details.iter().take(shown).try_for_each(|detail| line("", &format!("- {detail}")))?;
        if let more @ 1.. = self.details.len().saturating_sub(shown) {
            line("", &format!("- and {more} more, which `-o yaml` lists"))?;
        }
        let Some(Mend { advice, commands }) = &self.mend else { return Ok(()) };
        line("", &format!("mend: {advice}{}", if commands.is_empty() { "" } else { ":" }))?;
        commands.iter().try_for_each(|command| line("", &format!("  {command}")))
    }
}

/// Asserts that there is one finding for each row, in order, with that status, and whose text holds those words.
#[cfg(test)]
#[track_caller]
pub fn assert_finds(case: &str, findings: &[Finding], expected: &[(Status, &str)]) {
    let agrees = |(found, (status, words)): (&Finding, &(Status, &str))| {
        found.status == *status && found.to_string().contains(*words)
    };
    let text: String = findings.iter().map(ToString::to_string).collect();
    assert!(findings.len() == expected.len() && findings.iter().zip(expected).all(agrees), "{case}:\n{text}");
}

#[cfg(test)]
mod tests {
    use super::super::survey::Survey;
    use super::*;

    #[test]
    fn findings_are_grouped_counted_and_safe_to_print() {
        let refusal = ApiError::Status { code: 403, reason: String::new(), message: String::new() };
        let lacking = Finding::error("It lacks \u{1b}[2J", Mend::new("Grant them").by("kubectl apply".to_owned()));
        let checks = [
            ("rights", vec![lacking.with_details(["get on pods".to_owned()]), Finding::ok("It has all")]),
            ("members", Vec::new()),
            ("rivals", vec![Finding::unable("list Leases", &refusal)]),
        ];
        insta::assert_snapshot!(Report::new(&Survey::empty().installation(), checks).to_string(), @r"
        Namespace:   roadstead-system
        Components:  queue, console (the chart's default, since none was found; `--components` names others)

        Rights
          error    It lacks \u{1b}[2J
                   - get on pods
                   mend: Grant them:
                     kubectl apply
          ok       It has all

        Rivals
          skipped  You may not list Leases

        1 error, 0 warnings, 1 skipped
        ");
    }

    #[test]
    fn a_hub_that_fails_is_not_taken_for_a_lack_of_rights() {
        let timeout = ApiError::Timeout(std::time::Duration::from_secs(15));
        assert_finds("timeout", &[Finding::unable("list Leases", &timeout)], &[(Status::Error, "within 15s")]);
    }
}
