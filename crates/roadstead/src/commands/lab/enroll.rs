//! `roadstead lab enroll`: readies a member for pod machines.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use roadstead_fleet::enroll;
use roadstead_runtime::{ApiError, ClientOptions, Connection};

use super::LabsArgs;
use crate::error::UserError;
use crate::output;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("way-in").required(true).multiple(true)))]
pub struct Args {
    /// A cluster that `roadstead cluster add` has added
    member: String,
    /// The kubeconfig file for the member [default: the same as for the hub]
    #[arg(long, value_name = "FILE", group = "way-in")]
    member_kubeconfig: Option<PathBuf>,
    /// The kubeconfig context of the member [default: that file's current one]
    #[arg(long, value_name = "NAME", group = "way-in")]
    member_context: Option<String>,
    #[command(flatten)]
    labs: LabsArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (name, records) = (&args.member, args.labs.connect().await?);
    let file = args.member_kubeconfig.as_deref().or(args.labs.hub.kubeconfig.as_deref());
    let options = ClientOptions { cluster: name.clone(), ..ClientOptions::default() };
    let member = Connection::infer(file, args.member_context.as_deref(), options).await.context(
        UserError::new(format!("cannot find the cluster `{name}`"))
            .with_hint("check `--member-kubeconfig` and `--member-context`"),
    )?;
    let access = enroll::add_shell(&records.hub, &member, name, &records.namespace).await.map_err(|error| {
        let message = format!("cannot ready `{name}` for labs");
        let is_from_a_call = error.chain().any(|cause| cause.is::<ApiError>());
        if is_from_a_call { error.context(message) } else { error.context(UserError::new(message)) }
    })?;
    output::note(output::printable(&format!("The shell server will reach `{name}` as {}.", access.account)));
    output::confirm(format!("secret/{} written\n", access.secret.name))
}
