//! The tutorial, played from its own text: each command is given to a shell, and must print what the page shows.
//!
//! A line of `...` stands for any lines. Dates, ages and figures with a decimal point stand for any of their kind,
//! except that a figure must not be zero.

use std::path::Path;
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context as _, Result, bail, ensure};
use roadstead_e2e::{PATIENCE, Scenario, Scene, binary, eventually, scenarios};
use tokio::process::Command;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tutorial.md");

/// These change nothing, so they are repeated while the hub catches up, as a reader who types more slowly need not.
const QUESTIONS: [&str; 4] = ["jobs", "logs", "why", "usage"];

pub fn simulated() -> Vec<Scenario> {
    scenarios![]
}

pub fn alone() -> Vec<Scenario> {
    scenarios![]
}

pub fn real() -> Vec<Scenario> {
    scenarios![the_tutorial_does_what_it_says]
}

async fn the_tutorial_does_what_it_says(scene: &Scene) -> Result<()> {
    let (page, ada) = (fs::read_to_string(PAGE)?, scene.testbed.sandbox.kubeconfig_for("ada", &[])?);
    let steps = steps(&page)?;
    ensure!(steps.last().is_some_and(|step| step.verb() == "usage"), "the page does not end in a usage report");
    for step in steps {
        let kubeconfig = if step.person == "ada" { &ada } else { &scene.hub().kubeconfig };
        let outcome = match QUESTIONS.contains(&step.verb()) {
            true => eventually("it prints what the page shows", async || step.play(kubeconfig).await).await,
            false => step.play(kubeconfig).await,
        };
        outcome.with_context(|| format!("{}$ {}", step.person, step.command))?;
    }
    Ok(())
}

struct Step<'a> {
    person: &'a str,
    command: String,
    shown: Vec<&'a str>,
}

fn steps(page: &str) -> Result<Vec<Step<'_>>> {
    let mut steps = Vec::<Step>::new();
    for block in page.split("```").skip(1).step_by(2) {
        for line in block.strip_prefix("console").context("a block is not marked `console`")?.trim().lines() {
            match (line.split_once("$ "), steps.last_mut()) {
                (Some((person @ ("admin" | "ada"), command)), _) => {
                    steps.push(Step { person, command: command.to_owned(), shown: Vec::new() });
                }
                (_, Some(step)) if step.command.ends_with('\\') => step.command.extend(["\n", line]),
                (_, Some(step)) => step.shown.push(line),
                (_, None) => bail!("`{line}` follows no command"),
            }
        }
    }
    Ok(steps)
}

impl Step<'_> {
    fn verb(&self) -> &str {
        self.command.split(' ').nth(1).unwrap_or_default()
    }

    async fn play(&self, kubeconfig: &Path) -> Result<()> {
        let folder = binary()?.with_file_name("");
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("exec 2>&1; {}", self.command)).stdin(Stdio::null()).kill_on_drop(true);
        shell.env("PATH", format!("{}:{}", folder.display(), env::var("PATH")?)).env("KUBECONFIG", kubeconfig);
        let output = tokio::time::timeout(2 * PATIENCE, shell.output()).await.context("it did not end")??;
        let printed = String::from_utf8(output.stdout)?;
        let is_as_shown = matches(&self.shown, &Vec::from_iter(printed.lines()));
        ensure!(output.status.success() && is_as_shown, "it ended with {}, and printed:\n{printed}", output.status);
        Ok(())
    }
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        (["...", rest @ ..], _) => (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..])),
        ([one, shown @ ..], [other, printed @ ..]) => blurred(one) == blurred(other) && matches(shown, printed),
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn blurred(line: &str) -> Vec<&str> {
    let words = line.split([' ', ',']).filter(|word| !word.is_empty());
    words
        .map(|word| match word {
            _ if word.parse::<jiff::civil::Date>().is_ok() => "a date",
            _ if word.ends_with(['s', 'm']) && roadstead_api::duration::parse(word).is_ok() => "an age",
            _ if word.contains('.') && word.parse::<f64>().is_ok_and(|figure| figure > 0.0) => "a figure",
            _ => word,
        })
        .collect()
}
