//! Members that come, change, fail and go while the fleet runs.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::rbac::v1::ClusterRole;
use roadstead_api::MemberCluster;
use roadstead_fleet::anchor::{Anchor, AnchorError};
use roadstead_fleet::enroll::{self, Removal, Removed};
use roadstead_fleet::{Fleet, FleetOptions, StaticMember};
use roadstead_runtime::{ApiError, Fence, Metrics, ObjectKey, Propagation, Resource, Shutdown, Watches};
use serde_json::{Value, json};

use crate::relay::Relay;
use crate::world::{HOME, World, eventually, options, spec};

async fn put_secret(world: &World, name: &str, data: Value) {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
    let key = ObjectKey::new(HOME, name);
    match world.hub.merge_patch(&Resource::SECRETS, &key, &secret).await {
        Err(error) if error.is_not_found() => world.hub.create(&Resource::SECRETS, HOME, secret).await.unwrap(),
        patched => patched.unwrap(),
    };
}

fn removal(force: bool, seconds: u64) -> Removal {
    Removal { name: "east".to_owned(), force, timeout: Duration::from_secs(seconds) }
}

pub async fn a_broken_member_says_why_and_stalls_nothing(world: &World) {
    let good = world.stored_kubeconfig().await;
    let with = |pointer: &str, value: Value| {
        let mut kubeconfig: Value = serde_json::from_str(&good).unwrap();
        *kubeconfig.pointer_mut(pointer).unwrap() = value;
        json!({"kubeconfig": kubeconfig.to_string()})
    };
    let dead = Relay::to(&world.member_plane.url()).await;
    dead.cut();
    let text_of = |path| json!({"kubeconfig": std::fs::read_to_string(path).unwrap()});
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "true"}});
    let cases = [
        ("no-secret", None, "SecretMissing", "`roadstead/no-secret`"),
        ("no-key", Some(json!({"config": good})), "KeyMissing", "`kubeconfig`"),
        ("garbled", Some(json!({"kubeconfig": "users: [hunter2"})), "BadKubeconfig", "cannot read the kubeconfig"),
        ("plugin", Some(with("/users/0/user", plugin)), "BadKubeconfig", "`exec`"),
        ("dead", Some(with("/clusters/0/cluster/server", dead.url().into())), "Unreachable", "127.0.0.1"),
        ("rejected", Some(with("/users/0/user/token", "hunter2".into())), "Unauthorized", "cluster add"),
        (
            "no-rights",
            Some(text_of(world.member_plane.kubeconfig_for("nobody", &[]).unwrap())),
            "Forbidden",
            "namespaces",
        ),
        ("a-second-hub", Some(text_of(world.hub_plane.kubeconfig().to_owned())), "Duplicate", "`hub`"),
        (
            "a-second-east",
            Some(json!({"kubeconfig": format!("\u{feff}{}", good.replace('\n', "\r\n"))})),
            "Duplicate",
            "`east`",
        ),
    ];
    let resource = Resource::of::<MemberCluster>();
    world.heard.take();
    for (name, data, ..) in &cases {
        if let Some(data) = data {
            put_secret(world, name, data.clone()).await;
        }
        let spec = serde_json::from_value(json!({"kubeconfigSecret": {"namespace": HOME, "name": name}})).unwrap();
        world.hub.create(&resource, "", MemberCluster::new(name, spec)).await.unwrap();
    }
    for (name, _, reason, words) in cases {
        let ready = world.condition(name, reason).await;
        assert!(ready.status == "False" && ready.message.contains(words), "{ready:?}");
        assert!(!ready.message.contains("hunter2"), "{ready:?}");
        let cluster = world.fleet.cluster(name).unwrap();
        assert!(!cluster.is_reachable() && cluster.connection().is_none(), "{name}");

        // It never had work, so nothing holds it.
        world.hub.delete(&resource, &ObjectKey::cluster(name), None, Propagation::Background).await.unwrap();
        assert_eq!(world.object(name).await, None);
        eventually("it has left", async || world.fleet.cluster(name).is_none()).await;
    }
    assert!(!world.heard.take().contains(&"changed east down".to_owned()));
}

pub async fn credentials_are_rotated_without_an_outage(world: &World) {
    let (old, good) = (world.east(), world.stored_kubeconfig().await);
    world.heard.take();
    put_secret(world, "member-east", json!({"kubeconfig": format!("{good}\n")})).await;
    eventually("it has reconnected", async || !Arc::ptr_eq(&world.east(), &old)).await;
    let heard = world.heard.take();
    assert!(heard.contains(&"joined east up".to_owned()) && !heard.concat().contains("down"), "{heard:?}");

    let secret = ObjectKey::new(HOME, "member-east");
    world.hub.delete(&Resource::SECRETS, &secret, None, Propagation::Background).await.unwrap();
    world.condition("east", "SecretMissing").await;
    assert!(world.east().connection().is_none());
    enroll::add(&world.hub, &world.member, &world.enrolment("east")).await.unwrap();
    world.condition("east", "Connected").await;
}

/// The Secret can be watched all along and does not change again, so no event tells of the right's return.
pub async fn a_refused_secret_is_asked_for_again(world: &World) {
    let (roles, role) = (Resource::of::<ClusterRole>(), ObjectKey::cluster("fleet"));
    let granted = world.hub.get(&roles, &role).await.unwrap().parse::<ClusterRole>().unwrap().rules.unwrap();
    let lesser = Vec::from_iter(granted.iter().filter(|rule| rule.resources != Some(vec!["secrets".to_owned()])));
    world.hub.merge_patch(&roles, &role, json!({"rules": lesser})).await.unwrap();
    let secret = ObjectKey::new(HOME, "member-east");
    let is_refused = async || world.fleet.hub_connection().get(&Resource::SECRETS, &secret).await.is_err();
    eventually("the right is gone", is_refused).await;

    put_secret(world, "member-east", json!({"note": "changed"})).await;
    world.condition("east", "KubeconfigUnreadable").await;
    world.hub.merge_patch(&roles, &role, json!({"rules": granted})).await.unwrap();
    world.condition("east", "Connected").await;
}

pub async fn an_outage_is_noticed_and_so_is_its_end(world: &World) {
    let (east, anchor) = (world.east(), world.anchor("survivor").await);
    world.relay.cut();
    world.condition("east", "Unreachable").await;
    assert!(east.unreachable_since().is_some() && east.connection().is_some());

    let key = ObjectKey::new("team", &anchor.name);
    world.member.delete(&Resource::CONFIG_MAPS, &key, None, Propagation::Background).await.unwrap();
    assert_eq!((east.anchors(), east.anchors_are_synced()), (vec![anchor], false));
    world.relay.heal();
    world.condition("east", "Connected").await;
    assert!(Arc::ptr_eq(&world.east(), &east) && east.problem().is_none());
    eventually("the watch has caught up", async || east.anchors_are_synced()).await;
    assert_eq!(east.anchors(), []);
}

pub async fn a_follower_connects_but_does_not_write(world: &World) {
    let member = |name: &str, kubeconfig| StaticMember { name: name.to_owned(), kubeconfig };
    let missing = world.member_plane.kubeconfig().with_extension("missing");
    let static_members = vec![member("agent", world.member_plane.kubeconfig().to_owned()), member("lost", missing)];
    let (shutdown, options) = (Shutdown::new(), FleetOptions { static_members, members_only: true, ..options() });
    let fleet =
        Fleet::start(Watches::new(world.hub.clone()), Fence::closed(), &Metrics::new("test"), &shutdown, options).await;
    let fleet = fleet.unwrap();
    assert_eq!(fleet.hub_id(), world.fleet.hub_id());
    assert!(world.fleet.hub().settings().takes_work() && !fleet.hub().settings().takes_work());

    let problem = |name| fleet.cluster(name).and_then(|cluster| cluster.problem()).unwrap_or_default();
    eventually("the static member is connected", async || problem("agent").is_empty()).await;
    eventually("the missing file is named", async || problem("lost").contains("kubeconfig.missing")).await;
    eventually("`east` is its duplicate", async || problem("east").contains("same cluster as `agent`")).await;
    let error = Anchor::ensure(&fleet.cluster("agent").unwrap(), "team", spec("fenced")).await.unwrap_err();
    assert!(matches!(error, AnchorError::Api { source: ApiError::Fenced, .. }), "{error}");
    assert!(shutdown.drain(Duration::from_secs(30)).await);
    assert_eq!(world.object("east").await.unwrap().status.unwrap().conditions[0].reason, "Connected");
}

pub async fn removal_waits_for_the_work_to_be_withdrawn(world: &World) {
    let (east, anchor) = (world.east(), world.anchor("last").await);
    let error = enroll::remove(&world.hub, Some(&world.hub), &removal(false, 0)).await.unwrap_err();
    assert!(error.to_string().contains("a different cluster"), "{error}");

    enroll::remove(&world.hub, None, &removal(false, 0)).await.unwrap_err();
    assert!(world.condition("east", "Leaving").await.message.ends_with("1 to go"));
    let error = enroll::remove(&world.hub, None, &removal(false, 0)).await.unwrap_err();
    assert!(error.to_string().contains("1 to go"), "{error}");
    assert!(east.is_leaving() && !east.settings().takes_work());
    assert!(matches!(Anchor::ensure(&east, "team", spec("late")).await, Err(AnchorError::Leaving { .. })));

    anchor.delete(&east).await.unwrap();
    let removed = enroll::remove(&world.hub, Some(&world.member), &removal(false, 60)).await.unwrap();
    assert_eq!(removed, Removed { secret_deleted: true, account_deleted: true });
    eventually("it has left", async || !world.fleet.has_members()).await;
    assert_eq!(world.heard.take().pop().unwrap(), "left east");
    let nodes = async || east.connection().unwrap().get_json::<Value>("/api/v1/nodes").await;
    eventually("the account is gone", async || nodes().await.is_err_and(|it| matches!(it.code(), Some(401 | 403))))
        .await;

    let error = enroll::remove(&world.hub, None, &removal(false, 0)).await.unwrap_err();
    assert!(error.to_string().contains("no member `east`"), "{error}");
}

pub async fn force_removes_a_dead_member(world: &World) {
    enroll::add(&world.hub, &world.member, &world.enrolment("east")).await.unwrap();
    world.condition("east", "Connected").await;
    world.relay.cut();
    world.condition("east", "Unreachable").await;
    enroll::remove(&world.hub, None, &removal(false, 0)).await.unwrap_err();
    assert!(world.condition("east", "Leaving").await.message.contains("--force"));

    let removed = enroll::remove(&world.hub, None, &removal(true, 60)).await.unwrap();
    assert_eq!(removed, Removed { secret_deleted: true, account_deleted: false });
    eventually("it has left", async || !world.fleet.has_members()).await;
}
