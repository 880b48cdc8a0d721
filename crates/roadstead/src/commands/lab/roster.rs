//! `roadstead lab roster import`: an account and the class's code for each learner in a file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail};
use jiff::Timestamp;
use roadstead_labs_content::roster::{self, Learner, Roster};
use roadstead_labs_content::sheet;
use roadstead_labs_core::accounts::{self, Passwords};
use roadstead_labs_core::{Records, codes, ids};

use super::{LabsArgs, create_user, find_event, open, open_accounts};
use crate::error::UserError;
use crate::output::{self, printable};
use crate::render::counted;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read a CSV file with a column `email`, and perhaps `password`. Passwords that are made up are printed as CSV
    Import(Args),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("class").required(true))]
pub struct Args {
    /// The file, or - for standard input
    file: PathBuf,
    /// The event, by its name or its title
    #[arg(long, value_name = "NAME", group = "class")]
    event: Option<String>,
    /// The event's access code
    #[arg(long, group = "class")]
    code: Option<String>,
    /// Check the file and say what would be done, but write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    labs: LabsArgs,
}

pub async fn import(args: Args) -> Result<()> {
    let refused = || UserError::new(format!("cannot import `{}`, so nothing was written", args.file.display()));
    let Roster { learners, warnings } = read(&args.file).with_context(refused)?;
    warnings.iter().for_each(output::warn);
    let records = args.labs.connect().await?;
    let code = code_of(&records, &args).await?;
    open_accounts(&records).await?;

    let (mut new, mut joining) = (Vec::new(), Vec::new());
    for learner in &learners {
        match accounts::cached_by_email(&records, &learner.email) {
            None => new.push(learner),
            Some(user) if codes::holds(&user, &code) => {}
            Some(user) if user.spec.access_codes.len() < codes::MOST_CODES => joining.push((learner, user)),
            Some(_) => return Err(anyhow!("line {}: {}", learner.line, codes::CodeError::TooMany).context(refused())),
        }
    }
    let (created, added) = (counted(new.len(), "account"), counted(joining.len(), "user"));
    let rest = format!("{} had it already", learners.len() - new.len() - joining.len());
    if args.dry_run {
        let plan = new.iter().map(|it| ("create", *it)).chain(joining.iter().map(|(it, _)| ("give the code to", *it)));
        plan.for_each(|(verb, it)| {
            output::note(format_args!("line {}: would {verb} {}", it.line, printable(&it.email)))
        });
        output::note(format_args!("Would create {created}, and give the code to {added}; {rest}."));
        return Ok(());
    }

    let stopped = |learner: &Learner| format!("stopped at line {}; import the file again to go on", learner.line);
    if new.iter().any(|learner| learner.password.is_none()) {
        hand_over(["email", "password"])?;
    }
    for learner in &new {
        create(&records, learner, &code).await.with_context(|| stopped(learner))?;
    }
    for (learner, user) in &joining {
        codes::add(&records, user, &code, Timestamp::now())
            .await
            .map_err(unwrap_api)
            .with_context(|| stopped(learner))?;
    }
    output::note(format_args!("Created {created}, and gave the code to {added}; {rest}."));
    if learners.iter().filter(|it| it.password.is_some()).count()
        > new.iter().filter(|it| it.password.is_some()).count()
    {
        output::note("Those who had an account keep their own password, not the file's.");
    }
    Ok(())
}

fn read(file: &Path) -> Result<Roster> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(roster::MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(roster::parse(&bytes)?)
}

/// A code that leads nowhere is refused, or a slip would give a whole class the wrong one.
async fn code_of(records: &Records, args: &Args) -> Result<String> {
    let normalize = |code: &str| codes::normalize(code).context(UserError::new("cannot use the access code"));
    if let Some(event) = &args.event {
        return normalize(&find_event(records, event).await?.spec.access_code);
    }
    let code = normalize(args.code.as_deref().unwrap_or_default())?;
    open(records, &records.events).await?;
    if records.events.keyed(&code).is_empty() && records.access_codes.fresh(&code).await?.is_none() {
        bail!(UserError::new(format!("no event in namespace `{}` has this access code", records.namespace)));
    }
    Ok(code)
}

async fn create(records: &Records, learner: &Learner, code: &str) -> Result<()> {
    let password = learner.password.clone().unwrap_or_else(|| [(); 4].map(|()| ids::random(4)).join("-"));
    let mut user = accounts::new_user(&learner.email, Passwords::default().hash(&password).await?);
    user.spec.access_codes.push(code.to_owned());
    // Printed first, so that whenever we are stopped, no account has a password that nobody knows.
    if learner.password.is_none() {
        hand_over([&learner.email, &password])?;
    }
    let created = create_user(records, user).await;
    created.with_context(|| format!("cannot create {}, whose new password may be void", learner.email))?;
    Ok(())
}

/// A reader that has left is a failure here, unlike in other commands.
fn hand_over(cells: [&str; 2]) -> Result<()> {
    output::print(sheet::row(cells))
        .map_err(|error| UserError::new(format!("cannot print passwords: {error:#}")).into())
}

/// The exit status goes by the hub's answer, which a transparent error hides from the chain.
fn unwrap_api(error: codes::CodeError) -> anyhow::Error {
    match error {
        codes::CodeError::Api(error) => error.into(),
        other => UserError::new(other.to_string()).into(),
    }
}
