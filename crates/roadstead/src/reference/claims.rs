//! Checks what the pages name: commands, flags, metrics, the chart's values, make's targets, paths and links.

use std::fs;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{CommandFactory as _, Parser as _, value_parser};
use serde_json::Value;

use super::page::{Page, Piece};
use super::{cli, root, shell};
use crate::Command;

/// The flags of other programs that the pages name by themselves.
const FOREIGN_FLAGS: &[&str] = &[
    "--bastion-port",
    "--db-host",
    "--db-path",
    "--disable-controllers",
    "--kubelet-certificate-authority",
    "--process-max",
    "--set",
    "--start-fast",
];

/// A word that begins so is a path from the top of the repository.
const FOLDERS: [&str; 8] = [".fuzz/", ".github/", "crates/", "deploy/", "docs/", "examples/", "scripts/", "web/"];

/// What a build makes in those folders.
const BUILT: [&str; 1] = ["web/dist"];

/// These look like metrics.
const LOG_TARGETS: [&str; 1] = ["roadstead_audit"];

/// Nothing, or what is wrong.
type Verdict = Result<(), String>;

#[test]
#[cfg_attr(not(feature = "sandbox"), ignore)]
fn all_that_the_pages_name_exists() {
    let truth = Truth::load();
    let faults = Vec::from_iter(truth.pages.iter().flat_map(|page| truth.faults(page)));
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn the_index_has_every_page() {
    let (pages, docs) = (Page::all(), Path::new("docs"));
    let index = pages.iter().find(|page| page.path == docs.join("README.md")).unwrap();
    for page in pages.iter().filter(|page| page.path.starts_with(docs) && page.path != index.path) {
        let leads_there = |(_, piece): &(_, Piece)| matches!(piece, Piece::Link(to) if docs.join(to) == page.path);
        assert!(index.pieces.iter().any(leads_there), "docs/README.md has no link to {}", page.path.display());
    }
}

#[test]
fn the_alerts_and_the_dashboard_use_metrics_that_exist() {
    let truth = Truth::load();
    for file in ["alerts.yaml", "dashboard.json"] {
        let text = fs::read_to_string(root().join("deploy/chart/files").join(file)).unwrap();
        let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
        let metrics = Vec::from_iter(words.filter(|word| word.starts_with("roadstead_")));
        assert!(!metrics.is_empty(), "{file} names no metric");
        for metric in metrics {
            let family = ["_bucket", "_count", "_sum"].iter().find_map(|series| metric.strip_suffix(series));
            assert_eq!(truth.name(family.unwrap_or(metric)), Ok(()), "in {file}");
        }
    }
}

#[test]
fn each_sort_of_mistake_is_found() {
    let truth = Truth::load();
    for (source, mistake) in [
        ("`roadstead jbos`", "jbos"),
        ("`roadstead why JOB --verbose`", "--verbose"),
        ("`roadstead run --components queue,lab`", "lab"),
        ("```sh\ntrue | roadstead why\n```", "required"),
        ("```console\n$ roadstead compat mcad -preemptoin\n```", "preemptoin"),
        ("```yaml\napiVersion: config.admiralty.io/v1alpha3\nkind: Agent\ntarget: []\n```", "target"),
        ("`--start-timeuot 1m`", "--start-timeuot"),
        ("`roadstead_admission_total`", "roadstead_admission_total"),
        ("`helm install roadstead deploy/chart --set queue.enable=true`", "queue.enable"),
        ("```yaml\nqueue: {enable: true}\n```", "queue.enable"),
        ("```yaml\nflags: {fair-share: true}\n```", "--fair-share"),
        ("`make tests`", "tests"),
        ("`kubectl apply -f examples/qouta.yaml`", "qouta"),
        ("[quota](qouta.md)", "qouta"),
        ("[quota](quota.md#odrer)", "odrer"),
    ] {
        let faults = truth.faults(&Page::parse(Path::new("docs/jobs.md"), source));
        assert!(matches!(&faults[..], [fault] if fault.contains(mistake)), "{source}: {faults:?}");
    }
}

/// What the pages are held against.
struct Truth {
    pages: Vec<Page>,
    flags: Vec<String>,
    metrics: String,
    values: Value,
    makefile: String,
}

impl Truth {
    fn load() -> Self {
        let read = |path: &str| fs::read_to_string(root().join(path)).unwrap();
        let mut flags = Vec::from_iter(FOREIGN_FLAGS.iter().map(|flag| flag.to_string()));
        for command in cli::leaves(&cli::definition()) {
            flags.extend(command.get_arguments().filter_map(|it| it.get_long()).map(|name| format!("--{name}")));
        }
        // Only their help has the flags that these take over.
        for program in ["admiralty", "gargantua", "mcad"] {
            let help = parse(&["roadstead", "compat", program, "--help"].map(str::to_owned)).unwrap_err().to_string();
            flags.extend(help.split_whitespace().filter_map(flag).map(str::to_owned));
        }
        Self {
            pages: Page::all(),
            flags,
            metrics: read("docs/reference/metrics.md"),
            values: serde_saphyr::from_str(&read("deploy/chart/values.yaml")).unwrap(),
            makefile: read("Makefile"),
        }
    }

    fn faults(&self, page: &Page) -> Vec<String> {
        let mut faults = Vec::new();
        for (line, piece) in &page.pieces {
            let verdicts = match piece {
                Piece::Link(target) => vec![self.link(page, target)],
                Piece::Span(code) => [self.script(code, false), vec![self.name(code)]].concat(),
                Piece::Block { language, text } if language == "yaml" => vec![self.yaml(text)],
                Piece::Block { language, text } => self.script(&shell::script(language, text), true),
            };
            let found = verdicts.into_iter().filter_map(Result::err);
            faults.extend(found.map(|fault| format!("{}:{line}: {fault}", page.path.display())));
        }
        faults
    }

    /// A command in a block must be whole. One in a sentence may lack arguments.
    fn script(&self, script: &str, is_whole: bool) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for words in shell::commands(script) {
            verdicts.extend(words.iter().map(|word| path(word)));
            match words[0].as_str() {
                "make" => verdicts.extend(words[1..].iter().map(|word| self.target(word))),
                "helm" => {
                    let settings = words.windows(2).filter(|pair| pair[0].starts_with("--set"));
                    let keys = settings.flat_map(|pair| pair[1].split(',')).filter_map(|it| it.split_once('='));
                    verdicts.extend(keys.map(|(key, _)| self.value(key)));
                }
                name if name == "roadstead" || (name.ends_with("/roadstead") && is_whole) => {
                    verdicts.push(command(&words, is_whole));
                }
                _ => {}
            }
        }
        verdicts
    }

    /// A flag, a metric or a switch of the chart that a sentence names by itself.
    fn name(&self, code: &str) -> Verdict {
        let word = code.split([' ', '=', '{']).next().unwrap_or_default();
        if let Some(flag) = flag(word) {
            return require(self.flags.iter().any(|known| known == flag), format!("no command has `{flag}`"));
        }
        if word.starts_with("roadstead_") && !word.ends_with(['_', '*']) && !LOG_TARGETS.contains(&word) {
            return require(self.metrics.contains(&format!("`{word}`")), format!("there is no metric `{word}`"));
        }
        let is_value = word.split_once('.').is_some_and(|(top, _)| self.values[top].is_object());
        if is_value && word.ends_with(".enabled") { self.value(word) } else { Ok(()) }
    }

    /// Manifests are left to the e2e test, which has an API server.
    fn yaml(&self, text: &str) -> Verdict {
        if text.starts_with("apiVersion: config.admiralty.io/") {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, text).unwrap();
            let words = ["roadstead", "compat", "admiralty", "--config", file.path().to_str().unwrap()];
            return command(&words.map(str::to_owned), true);
        }
        let documents: Vec<Value> = serde_saphyr::from_multiple(text).map_err(|error| error.to_string())?;
        let mut tops = documents.iter().filter_map(Value::as_object).flatten();
        if !tops.clone().all(|(top, _)| self.values.get(top).is_some()) {
            return Ok(());
        }
        tops.try_for_each(|(top, value)| self.values_below(top, value))
    }

    fn values_below(&self, key: &str, value: &Value) -> Verdict {
        self.value(key)?;
        let mut below = value.as_object().into_iter().flatten();
        below.try_for_each(|(name, value)| self.values_below(&format!("{key}.{name}"), value))
    }

    /// A list, or a map that is empty by default, may hold anything. Under `flags` are those of `run`.
    fn value(&self, key: &str) -> Verdict {
        if let Some(name) = key.strip_prefix("flags.") {
            return self.name(&format!("--{name}"));
        }
        let found = key.split(['.', '[']).try_fold(&self.values, |value, name| match value.as_object() {
            Some(known) if !known.is_empty() => known.get(name),
            _ => Some(value),
        });
        require(found.is_some(), format!("the chart has no value `{key}`"))
    }

    fn target(&self, word: &str) -> Verdict {
        let is_target = !word.starts_with('-') && !word.contains('=');
        require(!is_target || self.makefile.contains(&format!("\n{word}:")), format!("make has no target `{word}`"))
    }

    fn link(&self, page: &Page, target: &str) -> Verdict {
        if target.contains(':') {
            return Ok(());
        }
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let here = root().join(&page.path);
        let there = if file.is_empty() { here } else { here.parent().unwrap().join(file) };
        let there = there.canonicalize().map_err(|_| format!("`{target}` leads to no file"))?;
        let has_it = |page: &Page| page.anchors.iter().any(|it| it == anchor) && root().join(&page.path) == there;
        require(anchor.is_empty() || self.pages.iter().any(has_it), format!("`{target}` leads to no heading"))
    }
}

fn command(words: &[String], is_whole: bool) -> Verdict {
    // In a synopsis, brackets mark what is optional and dots what repeats.
    let bare = words.iter().map(|word| word.trim_end_matches("...").trim_matches(['[', ']']));
    let bare = Vec::from_iter(bare.filter(|word| !word.is_empty()).map(str::to_owned));
    let outcome = match bare.iter().skip(1).position(|word| is_placeholder(word)) {
        Some(0) => Ok(()),
        Some(_) => with_any_values(Command::command()).try_get_matches_from(&bare).map(drop),
        None => parse(&bare),
    };
    let Err(error) = outcome else { return Ok(()) };
    let is_partial = matches!(
        error.kind(),
        ErrorKind::MissingRequiredArgument
            | ErrorKind::MissingSubcommand
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    ) || error.to_string().contains("a value is required");
    require(!error.use_stderr() || (is_partial && !is_whole), format!("`{}`: {error}", words.join(" ")))
}

fn parse(words: &[String]) -> Result<(), clap::Error> {
    match Command::try_parse_from(words)? {
        Command::Compat(command) => command.check(),
        _ => Ok(()),
    }
}

/// Whether it stands for something that the reader, the shell or ssh fills in, as `NAME`, `$HOME` and `%p` do.
fn is_placeholder(word: &str) -> bool {
    let is_capitals = |part: &str| part.starts_with(char::is_uppercase) && !part.contains(char::is_lowercase);
    word.split('/').any(is_capitals) || word.starts_with(['$', '%'])
}

fn with_any_values(command: clap::Command) -> clap::Command {
    let loosen = |argument: clap::Arg| match argument.get_action().takes_values() {
        true => argument.value_parser(value_parser!(String)),
        false => argument,
    };
    command.mut_args(loosen).mut_subcommands(with_any_values)
}

/// The long flag that a word begins with.
fn flag(word: &str) -> Option<&str> {
    let flag = word.split(|character: char| !character.is_alphanumeric() && character != '-').next()?;
    flag.strip_prefix("--")?.starts_with(char::is_alphabetic).then_some(flag)
}

fn path(word: &str) -> Verdict {
    let is_ours = FOLDERS.iter().any(|folder| word.starts_with(folder)) && !BUILT.contains(&word);
    let is_pattern = word.contains(['*', '{']) || is_placeholder(word);
    require(!is_ours || is_pattern || root().join(word).exists(), format!("there is no `{word}`"))
}

fn require(holds: bool, fault: String) -> Verdict {
    if holds { Ok(()) } else { Err(fault) }
}
