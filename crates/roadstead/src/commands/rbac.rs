//! `roadstead rbac`: the controllers' account and the least that it needs, for `kubectl apply --server-side -f -`.

use k8s_openapi::api::rbac::v1::Subject;
use roadstead_api::names::{PART_OF_LABEL, PART_OF_VALUE};
use roadstead_offload::host;
use roadstead_runtime::Rights;
use serde_json::{Value, json};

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
    /// Print instead what a member needs for the hub to serve its Admiralty Sources
    #[arg(long, conflicts_with_all = ["namespace", "components"])]
    hosted_member: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let objects = if args.hosted_member {
        for_hosted_member()
    } else {
        objects(&Component::chosen(&args.components), &args.namespace, &args.labs)
    };
    objects.iter().try_for_each(|object| output::print(DataFormat::Yaml.render(object)?))
}

/// The namespace, the account, its roles, the roles of users, and the PriorityClass of placeholders.
pub fn objects(components: &[Component], namespace: &str, labs: &Reach) -> Vec<Value> {
    let account = subject(ACCOUNT, namespace);
    let namespace_called = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let (mut objects, mut rights) = (vec![namespace_called(namespace)], controller::rights(components, namespace));
    if components.contains(&Component::Labs) {
        objects.extend((labs.labs_namespace != namespace).then(|| namespace_called(&labs.labs_namespace)));
        rights = rights.and(labs::rights(Part::Controllers, labs));
        for (name, part) in LABS_ACCOUNTS {
            objects.extend(account_with(name, namespace, &labs::rights(part, labs)));
            rights = rights.and(labs::rights(part, labs));
        }
    }
    objects.extend(account_with(ACCOUNT, namespace, &rights));
    if components.contains(&Component::Bastion) {
        objects.extend(account_with(JUMP_HOST_ACCOUNT, namespace, &roadstead_bastion::jump::rights(namespace)));
    }
    if components.contains(&Component::Console) {
        let labs_api = components.contains(&Component::Labs).then(|| labs::rights(Part::Api, labs));
        let rights = roadstead_console::rights(namespace).and(labs_api.unwrap_or_default());
        objects.extend(account_with(CONSOLE_ACCOUNT, namespace, &rights));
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
fn user_roles(components: &[Component]) -> [Value; 2] {
    let facts = || components.iter().map(|component| component.facts());
    let view = facts().fold(Rights::new(), |rights, facts| rights.and((facts.viewers)()));
    let edit = facts().fold(Rights::new(), |rights, facts| rights.and((facts.editors)()));
    [("view", view), ("edit", edit)].map(|(level, rights)| {
        let mut role = rbac_object("ClusterRole", &format!("{ACCOUNT}-{level}"), None);
        role["metadata"]["labels"][format!("{RBAC}/aggregate-to-{level}")] = "true".into();
        role["rules"] = json!(rights.cluster);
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
