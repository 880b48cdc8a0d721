//! `roadstead doctor`: what is wrong with an installation, and how to mend it.
//!
//! The hub is read once into a [`Survey`], from which the [`Installation`] is worked out. Each check then asks for what
//! else it needs, and judges in pure code. Nothing is stored: the only writes are reviews and dry runs.

mod controllers;
mod definitions;
mod expiry;
mod installation;
mod kubernetes;
mod members;
mod process;
mod queues;
mod report;
mod rights;
mod rivals;
mod survey;
mod tools;
mod webhooks;

use std::time::Duration;

use anyhow::{Context as _, bail};
use serde_json::Value;

use self::installation::{Asked, Installation};
use self::report::Report;
use self::survey::Survey;
use self::tools::Tools;
use crate::component::Component;
use crate::error::UserError;
use crate::hub::HubArgs;
use crate::output::{self, DataFormat};
use crate::render::counted;

/// Longer than the 10 s that the API server waits for a webhook, so that its own words about that one arrive.
const CALL_DEADLINE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Roadstead's own namespace [default: as found, else roadstead-system]")))]
pub struct Args {
    /// The components to check [default: those that are found running or installed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    components: Vec<Component>,
    /// Where the objects of labs are [default: as found, else hobbyfarm]
    #[arg(long, value_name = "NAME")]
    labs_namespace: Option<String>,
    /// Check for `run --observe`, even though no Deployment says that it runs so
    #[arg(long)]
    observe: bool,
    /// Print data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<DataFormat>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let hub = args.hub.connect().await?.connection.with_deadline(CALL_DEADLINE);
    let version: Value = hub.get_json("/version").await.context(UserError::new("cannot ask the hub"))?;
    let survey = Survey::take(&hub).await;
    let tools = Tools::new(&args.hub);
    let asked = Asked {
        namespace: args.hub.namespace.filter(|namespace| !namespace.is_empty()),
        components: args.components,
        labs_namespace: args.labs_namespace,
        observes: args.observe,
    };
    let installation = Installation::find(&survey, asked, tools);

    let (definitions, rights, webhooks, members, queues) = tokio::join!(
        definitions::check(&hub, &survey, &installation),
        rights::check(&hub, &installation),
        webhooks::check(&hub, &survey, &installation),
        members::check(&hub, &survey, &installation),
        queues::check(&hub, &survey, &installation),
    );
    let checks = [
        ("kubernetes", vec![kubernetes::check(&version)]),
        ("definitions", definitions),
        ("rights", rights),
        ("controllers", controllers::check(&survey, &installation)),
        ("webhooks", webhooks),
        ("members", members),
        ("queues", queues),
        ("rivals", rivals::check(&survey, &installation)),
    ];
    let report = Report::new(&installation, checks);
    output::confirm(match args.output {
        Some(format) => format.render(&report)?,
        None => report.to_string(),
    })?;
    match report.errors {
        0 => Ok(()),
        errors => bail!(UserError::new(format!("found {}", counted(errors, "error")))),
    }
}
