//! `roadstead crds`: prints the CustomResourceDefinitions, or installs them.
//!
//! Each names the release that it is from, so that an earlier release knows to leave it alone.

mod apply;
mod decision;
mod rivals;

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::CustomResourceDefinition;
use roadstead_runtime::{Resource, Rights};

pub use self::decision::obstacle;
use crate::component::Component;
use crate::error::UserError;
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
    /// Also replace those that another project installed in these API groups, keeping their objects
    #[arg(long, value_name = "GROUPS", value_delimiter = ',', requires = "apply")]
    take_over: Vec<String>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let definitions = definitions(&Component::chosen(&args.components));
    if args.apply {
        let taken_over = groups_among(&definitions, &args.take_over)?;
        return apply::run(&args.hub.connect().await?.connection, &definitions, &taken_over).await;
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

/// The API groups of `definitions` that `names` name, in any case.
fn groups_among(definitions: &[CustomResourceDefinition], names: &[String]) -> Result<BTreeSet<String>, UserError> {
    let known: BTreeSet<_> = definitions.iter().map(|definition| definition.spec.group.as_str()).collect();
    let named: BTreeSet<_> = names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    if let Some(unknown) = named.iter().find(|name| !known.contains(name.as_str())) {
        let error = UserError::new(format!("none of the chosen definitions is in the API group `{unknown}`"));
        return Err(error.with_hint(format!("their groups are {}", Vec::from_iter(known).join(", "))));
    }
    Ok(named)
}

fn name(definition: &CustomResourceDefinition) -> &str {
    definition.metadata.name.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_group_of_the_chosen_definitions_is_taken_over() {
        let among = |name: &str| groups_among(&definitions(&[Component::Queue]), &[name.to_owned()]);
        assert_eq!(Vec::from_iter(among("Kueue.X-K8s.io").unwrap()), ["kueue.x-k8s.io"]);
        for name in ["hobbyfarm.io", "true", ""] {
            let text = crate::error::render(&among(name).unwrap_err().into());
            assert!(text.contains(&format!("group `{name}`")) && text.contains("kueue.x-k8s.io, "), "{text}");
        }
    }
}
