//! `roadstead lab lint`, and the same check for the commands that go on to use a folder.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use roadstead_labs_content::folder::{Files, Folder, disk};
use roadstead_labs_content::{Finding, Linted};

use crate::error::UserError;
use crate::output::{self, DataFormat, printable};
use crate::render::counted;

#[derive(clap::Args)]
pub struct Args {
    /// Folders, each with a `scenario.yml` and a `content/`
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// Print the findings as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<DataFormat>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut findings = Vec::new();
    for folder in &args.folders {
        findings.extend(lint(folder, &read(folder)?).findings);
    }
    let errors = findings.iter().filter(|finding| finding.is_error()).count();
    let summary = format!("{} and {}", counted(errors, "error"), counted(findings.len() - errors, "warning"));
    // The exit status must tell of errors even if nobody reads them.
    output::confirm(match args.output {
        Some(format) => format.render(&findings)?,
        None => findings.iter().map(|finding| line(finding) + "\n").collect(),
    })?;
    if errors > 0 {
        bail!(UserError::new(format!("found {summary}")));
    }
    output::note(format_args!("Found {summary}."));
    Ok(())
}

pub fn read(folder: &Path) -> Result<Files> {
    disk::read(folder).context(UserError::new("cannot read the scenario"))
}

/// The scenario in `files`, unless it has errors. Every finding is shown, as being under `folder`.
pub fn checked(folder: &Path, files: &Files) -> Result<Folder> {
    let linted = lint(folder, files);
    linted.findings.iter().map(line).for_each(output::note);
    let errors = linted.errors();
    let refusal = || UserError::new(format!("`{}` has {}", folder.display(), counted(errors, "error")));
    linted.folder.filter(|_| errors == 0).with_context(refusal)
}

fn lint(folder: &Path, files: &Files) -> Linted {
    let mut linted = roadstead_labs_content::lint(files);
    linted.findings.iter_mut().for_each(|finding| finding.place = finding.place.under(folder));
    linted
}

fn line(finding: &Finding) -> String {
    printable(&finding.to_string()).into_owned()
}
