//! The options that a schedule may pass to pgBackRest. Pure.
//!
//! pgBackRest has options that run any program and read any file, and PGO v4 pastes them into a shell. So both the
//! names and the characters of the values are on allow-lists.

use roadstead_api::schedule::{BackupType, Retention};

/// Each may also be written with `no-` before it.
const ALLOWED: [&str; 28] = [
    "annotation",
    "archive-check",
    "archive-copy",
    "archive-mode-check",
    "archive-timeout",
    "backup-standby",
    "buffer-size",
    "checksum-page",
    "compress",
    "compress-level",
    "compress-level-network",
    "compress-type",
    "db-timeout",
    "delta",
    "exclude",
    "expire-auto",
    "force",
    "io-timeout",
    "log-level-console",
    "log-level-file",
    "log-level-stderr",
    "log-subprocess",
    "manifest-save-threshold",
    "process-max",
    "protocol-timeout",
    "resume",
    "start-fast",
    "stop-auto",
];

/// These follow `repo1-` and the like.
const ALLOWED_FOR_A_REPO: [&str; 8] = [
    "block",
    "bundle",
    "retention-archive",
    "retention-archive-type",
    "retention-diff",
    "retention-full",
    "retention-full-type",
    "retention-history",
];

/// Checks options that are written as on a command line, and returns each as `--name` or `--name=value`. The names in
/// `also` are allowed too.
pub(crate) fn check(text: &str, also: &[&str]) -> Result<Vec<String>, String> {
    let mut words = text.split_whitespace().peekable();
    let mut options = Vec::new();
    while let Some(word) = words.next() {
        let option =
            word.strip_prefix("--").ok_or_else(|| format!("`{word:.64}` is not an option such as `--start-fast`"))?;
        let (name, value) = match option.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (option, words.next_if(|next| !next.starts_with('-'))),
        };
        if !is_allowed(name) && !also.contains(&name) {
            return Err(format!("the option `--{name:.64}` is not allowed; set it in pgBackRest's own configuration"));
        }
        options.push(match value {
            Some(value) if !is_plain(value) => {
                return Err(format!("the value of `--{name}` may have only letters, digits and `. _ - / : =`"));
            }
            Some(value) => format!("--{name}={value}"),
            None => format!("--{name}"),
        });
    }
    Ok(options)
}

/// Whether it means the same to a shell as to a program, and cannot be taken for an option.
pub(crate) fn is_plain(value: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "._-/:=".contains(character);
    !value.is_empty() && !value.starts_with('-') && value.chars().all(is_plain)
}

fn is_allowed(name: &str) -> bool {
    let name = name.strip_prefix("no-").unwrap_or(name);
    let of_repo = name
        .strip_prefix("repo")
        .and_then(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix('-'));
    ALLOWED.contains(&name) || of_repo.is_some_and(|name| ALLOWED_FOR_A_REPO.contains(&name))
}

/// `--type`, the retention, and then the user's own.
pub(crate) fn assemble(
    kind: BackupType,
    repo: u16,
    retention: Retention,
    own: &[String],
) -> Result<Vec<String>, String> {
    let kept = [("full", retention.full), ("diff", retention.differential), ("archive", retention.archive)];
    let kept = kept.into_iter().filter_map(|(name, count)| Some(format!("--repo{repo}-retention-{name}={}", count?)));
    Ok([format!("--type={}", type_name(kind))].into_iter().chain(kept).chain(check(&own.join(" "), &[])?).collect())
}

/// Only full backups are warned of, since the others expire with them.
pub(crate) fn lacks_retention(kind: BackupType, options: &[String]) -> bool {
    kind == BackupType::Full && !options.iter().any(|option| option.contains("-retention-"))
}

pub(crate) fn type_name(kind: BackupType) -> &'static str {
    match kind {
        BackupType::Full => "full",
        BackupType::Differential => "diff",
        BackupType::Incremental => "incr",
    }
}

pub(crate) fn type_named(name: &str) -> Option<BackupType> {
    [BackupType::Full, BackupType::Differential, BackupType::Incremental].into_iter().find(|it| type_name(*it) == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_respelled_one_a_word() {
        let found = check(" --repo1-retention-full 21\t--no-resume --annotation=by=cron\r\n", &[]).unwrap();
        assert_eq!(found, ["--repo1-retention-full=21", "--no-resume", "--annotation=by=cron"]);
        let retention = Retention { full: Some(2), differential: Some(3), archive: None };
        let found = assemble(BackupType::Differential, 2, retention, &["--start-fast".to_owned()]).unwrap();
        assert_eq!(found, ["--type=diff", "--repo2-retention-full=2", "--repo2-retention-diff=3", "--start-fast"]);
    }

    #[test]
    fn what_could_run_a_program_or_reach_a_file_is_refused() {
        for (text, words) in [
            ("--cmd-ssh=/bin/sh", "`--cmd-ssh` is not allowed"),
            ("--repo1-path=/tmp", "`--repo1-path` is not allowed"),
            ("--stanza=other", "`--stanza` is not allowed"),
            ("--start-fast; id", "`--start-fast;` is not allowed"),
            ("--exclude=$(id)", "may have only"),
            ("--exclude a|b", "may have only"),
            ("--exclude=", "may have only"),
            ("--process-max=2 && id", "`&&` is not an option"),
        ] {
            let error = check(text, &[]).unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
