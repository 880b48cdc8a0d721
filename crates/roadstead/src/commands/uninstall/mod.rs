//! `roadstead uninstall`: undoes what stopped controllers have left on the fleet, and keeps users' objects.
//!
//! | Step | Module | Comes here because |
//! |---|---|---|
//! | Wait for the controllers to stop | `leases` | they would put everything back |
//! | Remove webhooks, the live API and conversion | `registration` | with nobody to answer, they refuse writes |
//! | End live access | `access` | |
//! | Clean the members and targets, then the hub | `room`, `offload` | a pod must stop there before it starts here |
//! | Remove finalizers | `finalizers` | a deleted MemberCluster or Target is the way to its cluster |
//! | Say what nobody will finish | `leftovers` | |
//!
//! Each step is a pure function from an object to a change, and finds its objects afresh. So a second run finishes
//! what the first could not.

mod access;
mod cleaner;
mod finalizers;
mod leases;
mod leftovers;
mod offload;
mod registration;
mod remotes;
mod room;

use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use futures::{StreamExt as _, stream};
use roadstead_runtime::{ObjectKey, Resource, Rights, Trust};

use self::cleaner::{Cleaner, Report};
use self::offload::Offloaded;
use self::remotes::Remote;
use crate::component::Component;
use crate::component::labs::Reach;
use crate::component::offload::cluster_name;
use crate::controller::settings::period;
use crate::hub::HubArgs;

/// A hub is known by the UID of this namespace.
const IDENTITY_NAMESPACE: &str = "kube-system";

const REMOTES_AT_ONCE: usize = 32;
/// How long another cluster may take, beyond the wait for its pods.
const REMOTE_DEADLINE: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.help("Roadstead's own namespace").default_value("roadstead-system")))]
#[command(mut_arg("labs_run_terraform", |flag| flag.hide(true)))]
pub struct Args {
    /// Only what these components have left [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    components: Vec<Component>,
    /// Say what would change, and change nothing. The controllers may still run
    #[arg(long)]
    dry_run: bool,
    /// How long the controllers have to stop, and then how long offloaded pods have
    #[arg(long, value_name = "DURATION", default_value = "45s", value_parser = period)]
    timeout: Duration,
    /// What the controllers called this hub in targets [default: the UID of its kube-system]
    #[arg(long, env = "ROADSTEAD_CLUSTER_NAME", value_name = "NAME", value_parser = cluster_name)]
    cluster_name: Option<String>,
    /// Let members' kubeconfigs run credential plugins and read files
    #[arg(long, env = "ROADSTEAD_TRUST_MEMBER_KUBECONFIGS", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    trust_member_kubeconfigs: bool,
    #[command(flatten)]
    labs: Reach,
    #[command(flatten)]
    hub: HubArgs,
}

/// What is being uninstalled, and from where.
struct Removal {
    components: Vec<Component>,
    /// Those that go on running.
    staying: Vec<Component>,
    namespace: String,
    labs_namespace: String,
}

impl Removal {
    fn takes(&self, component: Component) -> bool {
        self.components.contains(&component)
    }

    /// The queue and offloading share the fleet and its ledger, which go with the last of them.
    fn takes_fleet(&self) -> bool {
        let has_fleet = |components: &[Component]| {
            components.iter().any(|component| matches!(component, Component::Queue | Component::Offload))
        };
        has_fleet(&self.components) && !has_fleet(&self.staying)
    }
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, report) = (args.hub.connect().await?, Report::new(args.dry_run));
    let mut removal = Removal {
        components: Component::chosen(&args.components),
        staying: Vec::new(),
        namespace: hub.namespace,
        labs_namespace: args.labs.labs_namespace.clone(),
    };
    let hub = Cleaner::of_hub(hub.connection, &report);
    registration::check_namespace(&hub, &removal).await?;
    let leases = leases::wait(&hub, &removal, args.timeout).await?;
    removal.staying.clone_from(&leases.staying);

    registration::remove(&hub, &removal).await;
    access::end(&hub, &removal).await;
    if removal.takes(Component::Queue) || removal.takes(Component::Offload) {
        hub.tolerate(clean_fleet(&hub, &removal, &args).await);
    }
    let leftovers = leftovers::find(&hub, &removal).await;
    finalizers::remove(&hub, &removal).await;
    leases.remove(&hub).await;
    leftovers.iter().for_each(crate::output::warn);
    report.conclude()
}

/// What uninstalling `components` needs. The rights for several are those for each, together.
pub fn rights(components: &[Component], namespace: &str, labs: &Reach) -> Rights {
    components.iter().fold(leases::rights(namespace), |rights, &component| {
        let fleet = || {
            let identity = Rights::new().allow_named(&Resource::NAMESPACES, IDENTITY_NAMESPACE, &["get"]);
            identity.and(remotes::rights()).and(room::rights(namespace))
        };
        let own = match component {
            Component::Queue => fleet(),
            Component::Offload => fleet().and(offload::rights()),
            _ => Rights::new(),
        };
        rights
            .and(own)
            .and(registration::rights(component, namespace))
            .and(access::rights(component, namespace))
            .and(finalizers::rights(component, &labs.labs_namespace))
            .and(leftovers::rights(component, &labs.labs_namespace))
    })
}

async fn clean_fleet(hub: &Cleaner<'_>, removal: &Removal, args: &Args) -> Result<()> {
    let identity = hub.connection.get(&Resource::NAMESPACES, &ObjectKey::cluster(IDENTITY_NAMESPACE)).await;
    let hub_id = identity.context("cannot learn the hub's identity")?.uid().to_owned();
    let mut offloaded = None;
    if removal.takes(Component::Offload) {
        let name = args.cluster_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(&hub_id);
        offloaded = hub.tolerate(Offloaded::survey(hub, name, args.timeout).await).flatten();
    }
    let (hub_id, offloaded) = (hub_id.as_str(), offloaded.as_ref());

    let trust = if args.trust_member_kubeconfigs { Trust::Operator } else { Trust::Tenant };
    let remotes = remotes::find(hub, offloaded.is_some(), trust).await?;
    let clean = async |remote: &Remote| -> Result<bool> {
        if hub.is_dry() && remote.is_tenants() {
            remote.skip();
            return Ok(true);
        }
        let cleaner = remote.connect(hub).await?;
        if remote.is_member {
            room::release(&cleaner, removal, hub_id, cleaner.connection.default_namespace()).await?;
        }
        if let Some(offloaded) = offloaded {
            offloaded.withdraw(&cleaner, remote.namespace.as_deref()).await?;
        }
        Ok(!cleaner.has_failed())
    };
    let (clean, deadline) = (&clean, args.timeout.saturating_add(REMOTE_DEADLINE));
    let visits = remotes.iter().map(|remote| async move {
        let outcome = tokio::time::timeout(deadline, clean(remote)).await.context("it is too slow").flatten();
        outcome.inspect_err(|error| remote.give_up(error, offloaded.is_some())).unwrap_or(false)
    });
    let elsewhere = stream::iter(visits).buffer_unordered(REMOTES_AT_ONCE);
    let here = async {
        hub.tolerate(room::release(hub, removal, hub_id, &removal.namespace).await);
        if let Some(offloaded) = offloaded {
            hub.tolerate(offloaded.withdraw(hub, None).await);
        }
    };
    let (cleaned, ()) = tokio::join!(elsewhere.collect::<Vec<_>>(), here);
    if let Some(offloaded) = offloaded {
        offloaded.bring_home(hub, hub_id, !cleaned.contains(&false)).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rights_for_several_components_are_those_for_each() {
        let labs = Reach { labs_namespace: "labs".to_owned(), labs_run_terraform: false };
        let (all, uninstalling) = (Component::chosen(&[]), |components: &[Component]| rights(components, "own", &labs));
        let each = all.iter().fold(uninstalling(&[]), |sum, &component| sum.and(uninstalling(&[component])));
        assert_eq!(each, uninstalling(&all));

        let reads_secrets = |component| {
            let rules = uninstalling(&[component]).cluster;
            rules.iter().flat_map(|rule| rule.resources.iter().flatten()).any(|resource| resource == "secrets")
        };
        assert_eq!(
            Vec::from_iter(all.into_iter().filter(|it| reads_secrets(*it))),
            [Component::Queue, Component::Offload]
        );
    }
}
