//! Clicks on each block in turn, and reports as it goes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use roadstead_api::hobbyfarm::{Task, VirtualMachine};
use roadstead_labs_content::play::{Action, Deed, Scene};
use roadstead_labs_content::terminal::{self, Terminal};
use roadstead_labs_content::variables::Values;
use roadstead_labs_shell::{MachineError, Machines};

use crate::error::UserError;
use crate::output::{self, printable};
use crate::render::{counted, length};

/// How long our own commands may take.
const ERRAND_TIME: Duration = Duration::from_secs(30);
/// How much of the end of a failure's output is shown.
const LINES_SHOWN: usize = 30;

pub struct Player<'a> {
    machines: &'a Machines,
    values: Values,
    folder: &'a Path,
    block_time: Duration,
    terminals: BTreeMap<String, Terminal>,
}

/// Why an action did not do what the scenario expects.
struct Failure {
    reason: String,
    output: String,
}

impl<'a> Player<'a> {
    pub fn new(machines: &'a Machines, values: Values, folder: &'a Path, block_time: Duration) -> Self {
        Self { machines, values, folder, block_time, terminals: BTreeMap::new() }
    }

    /// A task that fails is noted. A block that fails ends the test, since the rest builds on it.
    pub async fn play(mut self, scenes: &[Scene]) -> Result<()> {
        let (mut passed, mut skipped, mut failed) = (0, 0, Vec::new());
        'scenes: for scene in scenes {
            say(&scene.heading)?;
            for action in &scene.actions {
                let place = action.place.under(self.folder);
                let report =
                    |verdict: &str| say(&format!("  {verdict:<4}  {place}  {}: {}", action.machine, action.summary));
                let failure = match &action.deed {
                    Deed::Type(text) => self.enter(action, text).await,
                    Deed::Check(task) => self.check(action, task).await,
                    Deed::Skip => {
                        skipped += 1;
                        report("skip")?;
                        continue;
                    }
                };
                let Some(Failure { reason, output }) = failure.with_context(|| format!("cannot play {place}"))? else {
                    passed += 1;
                    report("ok")?;
                    continue;
                };
                report("FAIL")?;
                let lines: Vec<_> = output.lines().collect();
                let last = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
                last.iter().try_for_each(|line| say(&format!("        | {}", line.replace('\t', "    "))))?;
                say(&format!("        {reason}"))?;
                failed.push(format!("{place}: {reason}"));
                if matches!(action.deed, Deed::Type(_)) {
                    break 'scenes;
                }
            }
        }
        let all: usize = scenes.iter().map(|scene| scene.actions.len()).sum();
        say(&format!("{passed} passed, {} failed, {} not run", failed.len(), all - passed - failed.len()))?;
        if !failed.is_empty() {
            bail!(UserError::new(format!("the test has {}\n{}", counted(failed.len(), "failure"), failed.join("\n"))));
        }
        if all == skipped {
            output::warn("the scenario has no block or task to run");
        }
        Ok(())
    }

    fn machine(&self, action: &Action) -> Result<&VirtualMachine> {
        self.values.machines.get(&action.machine).with_context(|| format!("there is no machine `{}`", action.machine))
    }

    async fn terminal(&mut self, action: &Action) -> Result<Terminal> {
        if let Some(terminal) = self.terminals.get(&action.machine) {
            return Ok(terminal.clone());
        }
        let opened = self.machines.run(self.machine(action)?, terminal::OPEN, ERRAND_TIME).await?;
        let terminal = Terminal::opened(&opened.output).filter(|_| opened.code == 0).with_context(|| {
            UserError::new(format!("cannot start a shell on `{}`: {}", action.machine, opened.output.trim()))
                .with_hint("the machine needs `sh`, `mktemp`, `mkfifo`, `rm` and `tail`, and a `/tmp` to write in")
        })?;
        self.terminals.insert(action.machine.clone(), terminal.clone());
        Ok(terminal)
    }

    async fn enter(&mut self, action: &Action, text: &str) -> Result<Option<Failure>> {
        let (terminal, machine) = (self.terminal(action).await?, self.machine(action)?);
        Ok(match self.machines.run(machine, &terminal.enter(&self.values.fill(text)), self.block_time).await {
            Ok(ran) if ran.code == 0 => None,
            Ok(ran) => Some(Failure { reason: format!("a command exited with {}", ran.code), output: ran.output }),
            Err(MachineError::TimedOut(limit)) => {
                let so_far = self.machines.run(machine, &terminal.output(), ERRAND_TIME).await;
                let reason = format!("it did not end within {}; see `--block-timeout`", length(limit.as_secs() as i64));
                Some(Failure { reason, output: so_far.map(|ran| ran.output).unwrap_or_default() })
            }
            Err(error) => return Err(error.into()),
        })
    }

    async fn check(&self, action: &Action, task: &Task) -> Result<Option<Failure>> {
        let verdict = match self.machines.check(self.machine(action)?, task).await {
            Err(error @ (MachineError::TimedOut(_) | MachineError::BadTask(_))) => {
                return Ok(Some(Failure { reason: error.to_string(), output: String::new() }));
            }
            verdict => verdict?,
        };
        let (code, text) = (task.expected_return_code, &task.expected_output_value);
        let expected = match task.return_type.as_str() {
            "Return_Code" => format!("exit code {code}"),
            "Return_Text" => format!("the output {text:?}"),
            "Match_Regex" => format!("output that matches `{text}`"),
            _ => format!("exit code {code} and the output {text:?}"),
        };
        let reason = format!("task `{}` expects {expected}; its command exited with {}", task.name, verdict.code);
        Ok((!verdict.success).then_some(Failure { reason, output: verdict.output }))
    }
}

/// The test goes on, and its exit status counts, even if nobody reads the report.
fn say(line: &str) -> Result<()> {
    output::confirm(format!("{}\n", printable(line)))
}
