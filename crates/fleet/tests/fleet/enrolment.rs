//! Adding a member, and what its account may do.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::ClusterRole;
use roadstead_fleet::enroll::{self, AGGREGATION_LABEL, DEFAULT_ACCOUNT_NAMESPACE, Enrolment};
use roadstead_runtime::{ClientOptions, Connection, ObjectKey, Resource, Trust};
use serde_json::{Value, json};

use crate::world::{World, eventually};

pub async fn mistakes_are_refused_before_anything_is_made(world: &World) {
    let east = || world.enrolment("east");
    let settings = json!({"preference": "first"}).as_object().unwrap().clone();
    let cases = [
        (&world.member, world.enrolment("hub"), "names the hub itself"),
        (&world.member, world.enrolment("East Coast"), "cannot name a cluster"),
        (&world.member, Enrolment { server: Some("10.0.0.1".to_owned()), ..east() }, "not a server's address"),
        (&world.member, Enrolment { settings, ..east() }, "spec.preference"),
        (&world.hub, east(), "leads to the hub"),
    ];
    for (member, enrolment, expected) in cases {
        let error = format!("{:#}", enroll::add(&world.hub, member, &enrolment).await.unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
    let namespace = ObjectKey::cluster(DEFAULT_ACCOUNT_NAMESPACE);
    assert!(world.member.get_opt(&Resource::NAMESPACES, &namespace).await.unwrap().is_none());
    assert!(!world.fleet.has_members());
}

pub async fn the_account_can_do_what_it_needs_and_no_more(world: &World) {
    let enrolled = enroll::add(&world.hub, &world.member, &world.enrolment("east")).await.unwrap();
    assert!(enrolled.is_new);
    assert_eq!(world.condition("east", "Connected").await.status, "True");
    assert_eq!(world.object("east").await.unwrap().status.unwrap().version, Some(enrolled.version));
    assert!(world.fleet.has_members() && world.east().settings().takes_work());
    assert!(!world.stored_kubeconfig().await.contains("client-"), "the administrator's credentials were stored");

    let east = world.east();
    let cases = [
        ("watch", "", "nodes", "", true),
        ("list", "", "resourcequotas", "", true),
        ("get", "", "pods", "log", true),
        ("delete", "", "pods", "", true),
        ("create", "batch", "jobs", "", true),
        ("patch", "batch", "jobs", "status", true),
        ("create", "ray.io", "rayclusters", "", true),
        ("get", "", "secrets", "", true),
        ("patch", "", "nodes", "", true),
        ("create", "", "pods", "eviction", true),
        ("create", "", "pods", "exec", true),
        ("create", "", "persistentvolumeclaims", "", true),
        ("watch", "", "persistentvolumes", "", true),
        ("create", "", "serviceaccounts", "", false),
        ("create", "networking.k8s.io", "networkpolicies", "", true),
        ("delete", "networking.k8s.io", "networkpolicies", "", false),
        ("list", "", "secrets", "", false),
        ("watch", "", "secrets", "", false),
        ("delete", "", "nodes", "", false),
        ("create", "", "namespaces", "", false),
        ("create", "", "serviceaccounts", "token", false),
        ("create", "apps", "daemonsets", "", false),
        ("create", "rbac.authorization.k8s.io", "rolebindings", "", false),
    ];
    for (verb, group, resource, subresource, expected) in cases {
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let review: Value = east.connection().unwrap().post_json(path, review).await.unwrap();
        assert_eq!(review["status"]["allowed"], expected, "{attributes}");
    }
    // Ray's kinds are allowed but not served, and DaemonSets the other way round. What labs need is not for jobs.
    let expected = "ConfigMap Deployment.apps EndpointSlice.discovery.k8s.io Ingress.networking.k8s.io Job.batch Pod \
                    ReplicaSet.apps Secret Service StatefulSet.apps";
    assert_eq!(Vec::from_iter(east.kinds().iter().cloned()).join(" "), expected);
}

pub async fn running_it_again_updates(world: &World) {
    let before = world.stored_kubeconfig().await;
    let again = Enrolment {
        labels: [("gpu".to_owned(), "a100".to_owned())].into(),
        settings: json!({"preference": 5}).as_object().unwrap().clone(),
        ..world.enrolment("east")
    };
    assert!(!enroll::add(&world.hub, &world.member, &again).await.unwrap().is_new);
    eventually("the settings arrive", async || world.east().settings().preference == 5).await;
    assert_eq!(world.east().settings().labels["gpu"], "a100");
    assert!(world.stored_kubeconfig().await == before);

    let error = enroll::add(&world.hub, &world.member, &world.enrolment("west")).await.unwrap_err();
    assert!(error.to_string().contains("added as `east`"), "{error}");
}

pub async fn the_shell_can_only_open_streams_in_its_namespace(world: &World) {
    for (name, member, expected) in
        [("west", &world.member, "there is no member `west`"), ("east", &world.hub, "leads to another cluster")]
    {
        let error = enroll::add_shell(&world.hub, member, name, "labs").await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    let access = enroll::add_shell(&world.hub, &world.member, "east", "labs").await.unwrap();
    assert_eq!(access.secret, ObjectKey::new("labs", "roadstead-shell-east"));
    assert_eq!(enroll::add_shell(&world.hub, &world.member, "east", "labs").await.unwrap(), access);

    let secret: Secret = world.hub.get(&Resource::SECRETS, &access.secret).await.unwrap().parse().unwrap();
    let kubeconfig = String::from_utf8(secret.data.unwrap().remove("kubeconfig").unwrap().0).unwrap();
    let shell = Connection::from_kubeconfig(&kubeconfig, Trust::Tenant, ClientOptions::default()).await.unwrap();
    for (namespace, verb, resource, subresource, expected) in [
        ("labs", "get", "pods", "exec", true),
        ("labs", "create", "pods", "portforward", true),
        ("labs", "create", "pods", "", false),
        ("labs", "get", "secrets", "", false),
        ("default", "create", "pods", "exec", false),
    ] {
        let attributes =
            json!({"namespace": namespace, "verb": verb, "resource": resource, "subresource": subresource});
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let review: Value = shell.post_json(path, json!({"spec": {"resourceAttributes": attributes}})).await.unwrap();
        assert_eq!(review["status"]["allowed"], expected, "{attributes}");
    }
}

pub async fn an_administrator_can_add_kinds(world: &World) {
    let rule = json!({"apiGroups": ["batch"], "resources": ["cronjobs"], "verbs": ["create"]});
    let role = json!({"metadata": {"name": "cronjobs", "labels": {AGGREGATION_LABEL: "true"}}, "rules": [rule]});
    world.member.create(&Resource::of::<ClusterRole>(), "", role).await.unwrap();
    eventually("CronJobs can be created", async || world.east().can_create("batch", "CronJob")).await;
}
