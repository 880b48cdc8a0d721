//! `roadstead lab apply` and `export`: between a folder and a Scenario.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use roadstead_api::hobbyfarm::Scenario;
use roadstead_labs_content::folder::disk::Export;
use roadstead_labs_content::folder::{self, Files};
use roadstead_labs_core::{Meta as _, Records};

use super::{LabsArgs, failure, lint, open};
use crate::commands::label_value;
use crate::error::UserError;
use crate::output::{self, printable};
use crate::render::counted;

/// hfcli's mark on a Scenario that comes from a folder. We use the same, so that either tool can follow the other.
const MANAGED: (&str, &str) = ("managedBy", "hfcli");

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct ApplyArgs {
    /// The Scenario's name [default: the folder's]
    #[arg(value_parser = scenario_name)]
    name: Option<String>,
    /// The folder, with a `scenario.yml` and a `content/`
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Overwrite a Scenario that did not come from a folder
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    labs: LabsArgs,
}

#[derive(clap::Args)]
pub struct ExportArgs {
    /// The Scenario
    name: String,
    /// The folder. It is made if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Replace the files that differ, and remove the steps that the Scenario does not have
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    labs: LabsArgs,
}

pub async fn apply(args: ApplyArgs) -> Result<()> {
    let folder = lint::checked(&args.folder, &lint::read(&args.folder)?)?;
    let name = args.name.map_or_else(|| name_of(&args.folder), Ok)?;
    let spec = folder.spec(&name);
    let edit = |scenario: &mut Scenario| {
        scenario.spec = spec.clone();
        scenario.set_annotation(MANAGED.0, MANAGED.1);
    };

    let Records { scenarios, .. } = args.labs.connect().await?;
    let failed = |error| failure(error, format!("cannot apply scenario `{name}`"));
    let (stored, outcome) = loop {
        match scenarios.fresh(&name).await.map_err(failed)? {
            None => {
                let mut new = Scenario::new(&name, spec.clone());
                edit(&mut new);
                match scenarios.create(&new).await {
                    // Somebody has made it since it was read.
                    Err(error) if error.is_already_exists() => {}
                    created => break (created.map_err(failed)?, "created"),
                }
            }
            Some(old) if old.annotation(MANAGED.0) != MANAGED.1 && !args.force => bail!(
                UserError::new(format!("scenario `{name}` exists, and did not come from a folder"))
                    .with_hint("`roadstead lab export` keeps a copy of it, and `--force` overwrites it")
            ),
            Some(old) => {
                let new = scenarios.update(&old, edit).await.map_err(failed)?.context("it was deleted meanwhile")?;
                let outcome = if new == old { "unchanged" } else { "configured" };
                break (new, outcome);
            }
        }
    };
    if stored.spec != spec {
        output::warn("the hub dropped tasks or quizzes, which its Scenario CRD predates; `roadstead crds` has them");
    }
    output::confirm(format!("scenario/{name} {outcome}\n"))
}

pub async fn export(ExportArgs { name, folder, force, labs }: ExportArgs) -> Result<()> {
    let files = fetch(&labs.connect().await?, &name).await?;
    let refused = || UserError::new(format!("cannot export to `{}`", folder.display()));
    let export = Export::plan(&folder, &files).with_context(refused)?;
    let losses = |replace: &str, remove: &str| {
        let replaced = export.replaced.iter().map(|file| (replace, file));
        let all = replaced.chain(export.removed.iter().map(|file| (remove, file)));
        Vec::from_iter(all.map(|(verb, file)| format!("{verb} {}", folder.join(file).display())))
    };
    let lost = losses("replace", "remove");
    if !force && !lost.is_empty() {
        bail!(
            UserError::new(format!(
                "`{}` has other files, and the export would\n{}",
                folder.display(),
                lost.join("\n")
            ))
            .with_hint("pass `--force` to do that, or name an empty folder")
        );
    }
    export.write().with_context(refused)?;
    losses("replaced", "removed").iter().for_each(|loss| output::note(printable(loss)));

    let linted = roadstead_labs_content::lint(&files);
    let strangers = linted.folder.as_ref().map(|it| it.settings.course_machines.join(", ")).unwrap_or_default();
    if !strangers.is_empty() {
        output::warn(format_args!("it names machines that it lacks, now listed in `course_machines`: {strangers}"));
    }
    if linted.errors() > 0 {
        output::warn(format_args!("it has {}, which `roadstead lab lint` shows", counted(linted.errors(), "error")));
    }
    output::confirm(format!("scenario/{name} exported, with {}\n", counted(files.len() - 1, "step")))
}

/// A stored Scenario, as the files of a folder.
pub async fn fetch(records: &Records, name: &str) -> Result<Files> {
    let found = records.scenarios.fresh(name).await;
    let Some(scenario) = found.map_err(|error| failure(error, format!("cannot read scenario `{name}`")))? else {
        open(records, &records.scenarios).await?;
        let names = Vec::from_iter(records.scenarios.all().iter().take(10).map(|it| format!("`{}`", it.name())));
        let hint = if names.is_empty() { "none; `-n` names another namespace".to_owned() } else { names.join(", ") };
        let missing = format!("namespace `{}` has no scenario `{name}`", records.namespace);
        bail!(UserError::new(missing).with_hint(format!("it has {hint}")));
    };
    folder::render(&scenario.spec).with_context(|| UserError::new(format!("cannot read scenario `{name}`")))
}

/// The name is also the value of labels.
fn scenario_name(text: &str) -> Result<String, &'static str> {
    let name = label_value(text).ok().filter(|name| !name.contains(|it: char| it == '_' || it.is_ascii_uppercase()));
    name.ok_or("a name has up to 63 lower-case letters, digits, `-` and `.`")
}

fn name_of(folder: &Path) -> Result<String> {
    let whole = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let name = folder.file_name().or(whole.file_name()).unwrap_or_default().to_string_lossy();
    scenario_name(&name.to_lowercase().replace([' ', '_'], "-")).map_err(|rule| {
        let hint = "give one: `roadstead lab apply NAME DIR`";
        UserError::new(format!("`{name}` cannot be a scenario's name: {rule}")).with_hint(hint).into()
    })
}
