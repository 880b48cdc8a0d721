//! `roadstead rbac`: the controllers' account and the least that it needs, for `kubectl apply --server-side -f -`.

#[cfg(test)]
mod chart;

use k8s_openapi::api::rbac::v1::Subject;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_offload::host;
use roadstead_runtime::Rights;
use serde_json::{Value, json};

use super::{crds, uninstall};
use crate::component::Component;
use crate::component::labs::{self, Part, Reach};
use crate::component::queue::LIVE_ROLE;
use crate::controller;
use crate::output::{self, DataFormat};

/// The name of the account, and of its roles.
pub const ACCOUNT: &str = "roadstead";

/// The same for a jump host that runs apart from the controllers.
const JUMP_HOST_ACCOUNT: &str = "roadstead-jump-host";

/// The same for the console, with the labs API that shares its listener.
const CONSOLE_ACCOUNT: &str = "roadstead-console";

/// The same for the parts of labs that can.
const LABS_ACCOUNTS: [(&str, Part); 2] = [("roadstead-labs-api", Part::Api), ("roadstead-labs-shell", Part::Shell)];

/// A ClusterRole with this label adds to what wrappers may create in the hub.
const AGGREGATION_LABEL: &str = "roadstead.dev/aggregate-to-hub";

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(clap::Args)]
pub struct Args {
    /// The namespace that the controllers run in
    #[arg(long, short, value_name = "NAME", default_value = "roadstead-system")]
    namespace: String,
    /// Only the rights that these components need [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    components: Vec<Component>,
    #[command(flatten)]
    labs: Reach,
    /// Print instead an account that can only read, for `run --observe`
    #[arg(long, conflicts_with_all = ["components", "hosted_member"])]
    observe: bool,
    /// Print instead the accounts under which `crds --apply` and `uninstall` can run as Jobs
    #[arg(long, conflicts_with_all = ["observe", "hosted_member"])]
    jobs: bool,
    /// Print instead what a member needs for the hub to serve its Admiralty Sources
    #[arg(long, conflicts_with_all = ["namespace", "components"])]
    hosted_member: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (components, namespace) = (Component::chosen(&args.components), &args.namespace);
    let objects = if args.hosted_member {
        for_hosted_member()
    } else if args.observe {
        let account = account_with(ACCOUNT, namespace, &controller::observer_rights(namespace));
        [vec![namespace_called(namespace)], account].concat()
    } else if args.jobs {
        let accounts = job_accounts(&components, namespace, &args.labs);
        accounts.iter().flat_map(|(name, rights)| account_with(name, namespace, rights)).collect()
    } else {
        objects(&components, namespace, &args.labs)
    };
    objects.iter().try_for_each(|object| output::print(DataFormat::Yaml.render(object)?))
}

/// Each account, and the least that it needs. The controllers' is first, and need not serve browsers or SSH.
pub fn accounts(components: &[Component], namespace: &str, labs: &Reach) -> Vec<(&'static str, Rights)> {
    let has = |component| components.contains(&component);
    let of_labs = |part| if has(Component::Labs) { labs::rights(part, labs) } else { Rights::new() };
    let controllers = Vec::from_iter(components.iter().copied().filter(|it| *it != Component::Console));
    let mut accounts = vec![(ACCOUNT, controller::rights(&controllers, namespace).and(of_labs(Part::Controllers)))];
    if has(Component::Labs) {
        accounts.extend(LABS_ACCOUNTS.map(|(name, part)| (name, of_labs(part))));
    }
    if has(Component::Bastion) {
        accounts.push((JUMP_HOST_ACCOUNT, roadstead_bastion::jump::rights(namespace)));
    }
    if has(Component::Console) {
        accounts.push((CONSOLE_ACCOUNT, roadstead_console::rights(namespace).and(of_labs(Part::Api))));
    }
    accounts
}

/// The same for the commands that come before and after the controllers.
fn job_accounts(components: &[Component], namespace: &str, labs: &Reach) -> [(&'static str, Rights); 2] {
    [
        ("roadstead-crds", crds::rights(components)),
        ("roadstead-uninstall", uninstall::rights(components, namespace, labs)),
    ]
}

/// The namespace, the accounts, their roles, the roles of users, and the PriorityClass of placeholders.
pub fn objects(components: &[Component], namespace: &str, labs: &Reach) -> Vec<Value> {
    let (account, mut objects) = (subject(ACCOUNT, namespace), vec![namespace_called(namespace)]);
    if components.contains(&Component::Labs) && labs.labs_namespace != namespace {
        objects.push(namespace_called(&labs.labs_namespace));
    }
    let accounts = accounts(components, namespace, labs);
    // One process may run every part, under the first account.
    let all = accounts.iter().fold(controller::rights(components, namespace), |all, (_, it)| all.and(it.clone()));
    for (name, rights) in &accounts {
        objects.extend(account_with(name, namespace, if *name == ACCOUNT { &all } else { rights }));
    }
    let added = json!({"clusterRoleSelectors": [{"matchLabels": {AGGREGATION_LABEL: "true"}}]});
    objects.extend(bound_role(&format!("{ACCOUNT}-added"), None, ("aggregationRule", added), &account));
    let live = json!(roadstead_queue::live::user_rights().cluster);
    objects.extend(bound_role(LIVE_ROLE, None, ("rules", live), &json!(every_user())));
    objects.extend(user_roles(components));
    if components.contains(&Component::Offload) {
        objects.extend(source_roles());
    }
    objects.push(roadstead_fleet::hold::priority_class());
    objects
}

fn namespace_called(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A ServiceAccount, and the roles of the same name that give it `rights`.
fn account_with(name: &str, namespace: &str, rights: &Rights) -> Vec<Value> {
    let account = subject(name, namespace);
    let mut objects =
        vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(name, Some(namespace))})];
    objects.extend(bound_role(name, None, ("rules", json!(rights.cluster)), &account));
    for (namespace, rules) in &rights.namespaced {
        objects.extend(bound_role(name, Some(namespace), ("rules", json!(rules)), &account));
    }
    objects
}

fn subject(account: &str, namespace: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": account, "namespace": namespace})
}

/// The group of all authenticated users.
pub fn every_user() -> Subject {
    Subject {
        api_group: Some(RBAC.to_owned()),
        kind: "Group".to_owned(),
        name: "system:authenticated".to_owned(),
        namespace: None,
    }
}

/// Whoever may view or edit a namespace's Jobs by the built-in roles may do the same to our kinds there.
fn user_rights(components: &[Component]) -> [(&'static str, Rights); 2] {
    let facts = || components.iter().map(|component| component.facts());
    let view = facts().fold(Rights::new(), |rights, facts| rights.and((facts.viewers)()));
    let edit = facts().fold(Rights::new(), |rights, facts| rights.and((facts.editors)()));
    [("view", view), ("edit", edit)]
}

fn user_roles(components: &[Component]) -> [Value; 2] {
    user_rights(components).map(|(level, rights)| {
        let mut role = cluster_role(&format!("{ACCOUNT}-{level}"), &rights);
        role["metadata"]["labels"][format!("{RBAC}/aggregate-to-{level}")] = "true".into();
        role
    })
}

/// The roles that Sources and ClusterSources are bound to.
fn source_roles() -> [Value; 2] {
    host::roles().map(|(name, rights)| cluster_role(name, &rights))
}

/// Those, and what is added to the rights of the hub's account in the member.
fn for_hosted_member() -> Vec<Value> {
    let mut added = cluster_role(&format!("{ACCOUNT}-host"), &host::rights());
    added["metadata"]["labels"][roadstead_fleet::enroll::AGGREGATION_LABEL] = "true".into();
    source_roles().into_iter().chain([added]).collect()
}

fn cluster_role(name: &str, rights: &Rights) -> Value {
    let mut role = rbac_object("ClusterRole", name, None);
    role["rules"] = json!(rights.cluster);
    role
}

fn bound_role(name: &str, namespace: Option<&str>, (field, content): (&str, Value), subject: &Value) -> [Value; 2] {
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let (mut role, mut binding) =
        (rbac_object(kind, name, namespace), rbac_object(&format!("{kind}Binding"), name, namespace));
    role[field] = content;
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": kind, "name": name});
    binding["subjects"] = json!([subject]);
    [role, binding]
}

fn rbac_object(kind: &str, name: &str, namespace: Option<&str>) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata(name, namespace)})
}

fn metadata(name: &str, namespace: Option<&str>) -> Value {
    let mut metadata = json!({"name": name, "labels": {PART_OF_LABEL: PART_OF_VALUE}});
    if let Some(namespace) = namespace {
        metadata["namespace"] = namespace.into();
    }
    metadata
}
