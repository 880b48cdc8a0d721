//! `roadstead crds`: the CustomResourceDefinitions, for `kubectl apply --server-side -f -`.

use std::collections::BTreeMap;

use crate::component::Component;
use crate::output::{self, DataFormat};

#[derive(clap::Args)]
pub struct Args {
    /// Only the definitions that these components need [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    components: Vec<Component>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let definitions: BTreeMap<_, _> = Component::chosen(&args.components)
        .iter()
        .flat_map(|component| (component.facts().crds)())
        .map(|definition| (definition.metadata.name.clone(), definition))
        .collect();
    definitions.values().try_for_each(|definition| output::print(DataFormat::Yaml.render(definition)?))
}
