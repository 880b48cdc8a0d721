//! How a command fails: `error:`, a line for each cause, and a `hint:` where there is a way to mend it.
//!
//! The exit status is 1 when the user can mend the failure, and 2 when it was not expected.

use std::fmt::Write as _;
use std::process::ExitCode;

use roadstead_runtime::ApiError;

use crate::output::{self, ClosedPipe, printable};

/// A failure that the user can mend. It works as an error of its own, and as `anyhow` context for another.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct UserError {
    message: String,
    hint: Option<String>,
}

impl UserError {
    /// `message` says what is wrong.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None }
    }

    /// `hint` says how to mend it.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// Tells the user of a failure, and gives the exit status.
pub fn report(error: &anyhow::Error) -> ExitCode {
    // The reader has all that it wants, as with `roadstead jobs | head`.
    if error.is::<ClosedPipe>() {
        return ExitCode::SUCCESS;
    }
    output::note(render(error).trim_end());
    ExitCode::from(exit_status(error))
}

fn exit_status(error: &anyhow::Error) -> u8 {
    let is_refused = api_error(error)
        .is_some_and(|cause| cause.is_refusal() || cause.is_already_exists() || cause.is_unauthorized());
    if error.is::<UserError>() || is_refused { 1 } else { 2 }
}

/// The text of a failure.
pub fn render(error: &anyhow::Error) -> String {
    let mut text = String::new();
    let mut line = |label: &str, message: &str| {
        let lines: Vec<_> = message.lines().map(printable).collect();
        let _ = writeln!(text, "{label} {}", lines.join("\n    "));
    };
    line("error:", &error.to_string());
    for cause in error.chain().skip(1) {
        line("  Caused by:", &cause.to_string());
    }
    if let Some(hint) = hint(error) {
        line("hint:", hint);
    }
    text
}

fn hint(error: &anyhow::Error) -> Option<&str> {
    let given = error.downcast_ref::<UserError>().and_then(|error| error.hint.as_deref());
    given.or_else(|| match api_error(error)? {
        ApiError::Unreachable(_) | ApiError::Timeout(_) => {
            Some("check that the cluster is up, and that `KUBECONFIG` and `--context` name the right one")
        }
        cause => cause.is_unauthorized().then_some("the credentials in the kubeconfig are unknown or have expired"),
    })
}

/// Whether a call failed in a way that the same call may not, a moment later.
pub fn is_transient(error: &anyhow::Error) -> bool {
    api_error(error).is_some_and(|cause| !cause.is_refusal() && !matches!(cause, ApiError::Unreadable(_)))
}

fn api_error(error: &anyhow::Error) -> Option<&ApiError> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn causes_come_in_order_and_the_hint_last() {
        let error = anyhow!("bad \u{1b}[2J byte").context(UserError::new("cannot parse").with_hint("save it again"));
        let error = error.context("cannot read `job.yaml`");
        assert_eq!(exit_status(&error), 1);
        insta::assert_snapshot!(render(&error), @r"
        error: cannot read `job.yaml`
          Caused by: cannot parse
          Caused by: bad \u{1b}[2J byte
        hint: save it again
        ");
    }

    #[test]
    fn a_refusal_is_the_users_to_mend_and_a_fault_is_not() {
        for (code, status) in [(403, 1), (422, 1), (401, 1), (500, 2), (429, 2)] {
            let cause = ApiError::Status { code, reason: String::new(), message: String::new() };
            assert_eq!(exit_status(&anyhow!(cause).context("cannot create it")), status, "{code}");
        }
    }

    #[test]
    fn a_fault_may_pass_and_a_refusal_will_not() {
        let status = |code| ApiError::Status { code, reason: String::new(), message: String::new() };
        let reset = ApiError::Unreachable("connection reset".to_owned());
        for (cause, expected) in [(status(503), true), (reset, true), (status(403), false), (status(404), false)] {
            let error = anyhow!(cause).context(UserError::new("there is no key"));
            assert_eq!(is_transient(&error), expected, "{error:?}");
        }
        assert!(!is_transient(&anyhow!(UserError::new("cannot open the ssh listener"))));
    }
}
