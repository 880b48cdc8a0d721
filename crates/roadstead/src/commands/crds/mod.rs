//! `roadstead crds`: prints the CustomResourceDefinitions, or installs them.
//!
//! Each names the release that it is from, so that an earlier release knows to leave it alone.

mod apply;
mod decision;
mod rivals;

use std::collections::BTreeMap;

use roadstead_api::CustomResourceDefinition;
use roadstead_runtime::{Resource, Rights};

use crate::component::Component;
use crate::hub::HubArgs;
use crate::output::{self, DataFormat};

/// On a definition: the version of Roadstead that it is from.
pub const VERSION_ANNOTATION: &str = "roadstead.dev/version";

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.hide(true)))]
pub struct Args {
    /// Only the definitions that these components need [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    components: Vec<Component>,
    /// Install or upgrade them in the hub, and wait until they are served
    #[arg(long)]
    apply: bool,
    /// Also replace those that another project installed, keeping their objects
    #[arg(long, requires = "apply")]
    take_over: bool,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let definitions = definitions(&Component::chosen(&args.components));
    if args.apply {
        return apply::run(&args.hub.connect().await?.connection, &definitions, args.take_over).await;
    }
    definitions.iter().try_for_each(|definition| output::print(DataFormat::Yaml.render(definition)?))
}

/// What `--apply` needs for `components`. Server-side apply names what it creates, so every write is limited by name.
pub fn rights(components: &[Component]) -> Rights {
    components.iter().fold(Rights::new(), |rights, &component| {
        let definitions = definitions(&[component]);
        let allow = |rights: Rights, definition| {
            rights.allow_named(&Resource::CUSTOM_RESOURCE_DEFINITIONS, name(definition), &["get", "create", "patch"])
        };
        definitions.iter().fold(rights, allow).and(rivals::rights(&definitions))
    })
}

/// Each once, in the order of their names.
fn definitions(components: &[Component]) -> Vec<CustomResourceDefinition> {
    let all = components.iter().flat_map(|component| (component.facts().crds)());
    let mut by_name: BTreeMap<_, _> = all.map(|definition| (name(&definition).to_owned(), definition)).collect();
    for definition in by_name.values_mut() {
        let annotations = definition.metadata.annotations.get_or_insert_default();
        annotations.insert(VERSION_ANNOTATION.to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    }
    by_name.into_values().collect()
}

fn name(definition: &CustomResourceDefinition) -> &str {
    definition.metadata.name.as_deref().unwrap_or_default()
}
