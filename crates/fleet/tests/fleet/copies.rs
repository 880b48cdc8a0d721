//! Anchors, and the ConfigMaps and Secrets that they hold on a member.

use futures::future::join_all;
use roadstead_fleet::anchor::{Anchor, AnchorError};
use roadstead_fleet::follow::{FollowError, References, follow};
use roadstead_runtime::{Connection, ObjectKey, Propagation, Resource};
use serde_json::{Value, json};

use crate::world::{World, eventually, spec};

async fn create(cluster: &Connection, resource: &Resource, name: &str, mut object: Value) {
    object["metadata"]["name"] = name.into();
    cluster.create(resource, "team", object).await.unwrap();
}

async fn on_member(world: &World, resource: &Resource, name: &str) -> Option<Value> {
    world.member.get_opt(resource, &ObjectKey::new("team", name)).await.unwrap().map(|object| object.parse().unwrap())
}

async fn take_along(world: &World, anchor: &Anchor, volumes: Value) -> Result<(), FollowError> {
    follow(&world.fleet, &world.east(), anchor, &References::of_pod_specs([&json!({"volumes": volumes})])).await
}

pub async fn configuration_follows_and_goes_with_the_last_anchor(world: &World) {
    let (maps, secrets) = (&Resource::CONFIG_MAPS, &Resource::SECRETS);
    create(&world.hub, maps, "settings", json!({"data": {"rate": "1"}, "immutable": true})).await;
    create(&world.hub, maps, "site", json!({"data": {"name": "hub"}})).await;
    create(&world.member, maps, "site", json!({"data": {"name": "east"}})).await;
    create(&world.hub, secrets, "login", json!({"stringData": {"password": "one"}})).await;
    let volumes = json!([
        {"configMap": {"name": "settings"}},
        {"configMap": {"name": "site"}},
        {"configMap": {"name": "absent", "optional": true}},
        {"secret": {"secretName": "login"}},
    ]);
    let (east, site) = (world.east(), on_member(world, maps, "site").await);
    world.heard.take();

    let first = world.anchor("first").await;
    assert_eq!(world.anchor("first").await, first);
    assert_eq!((east.anchors_of("first"), east.anchors_of("fir")), (vec![first.clone()], vec![]));
    assert!(world.heard.take().contains(&"anchor first".to_owned()));
    take_along(world, &first, volumes.clone()).await.unwrap();
    assert_eq!(on_member(world, maps, "settings").await.unwrap()["data"]["rate"], "1");

    // Both are made anew on the hub, the Secret with a type that its copy cannot be changed to.
    for (resource, name) in [(maps, "settings"), (secrets, "login")] {
        world.hub.delete(resource, &ObjectKey::new("team", name), None, Propagation::Background).await.unwrap();
    }
    create(&world.hub, maps, "settings", json!({"data": {"rate": "2"}})).await;
    create(
        &world.hub,
        secrets,
        "login",
        json!({"type": "kubernetes.io/basic-auth", "stringData": {"password": "two"}}),
    )
    .await;
    let at_once = (0..12).map(async |job| {
        let anchor = world.anchor(&format!("job-{job}")).await;
        take_along(world, &anchor, volumes.clone()).await.unwrap();
        anchor
    });
    let others = join_all(at_once).await;
    let login = on_member(world, secrets, "login").await.unwrap();
    assert_eq!(
        (&login["data"]["password"], login["metadata"]["ownerReferences"].as_array().unwrap().len()),
        (&json!("dHdv"), 13)
    );
    assert_eq!(on_member(world, maps, "settings").await.unwrap()["data"]["rate"], "2");

    // What an anchor owns holds it up.
    let held = json!({"metadata": {"ownerReferences": [first.owner_reference()], "finalizers": ["example.com/hold"]}});
    create(&world.member, maps, "held", held).await;
    for anchor in &others {
        anchor.delete(&east).await.unwrap();
    }
    eventually("one anchor is left", async || east.anchors().len() == 1).await;
    assert!(on_member(world, secrets, "login").await.is_some());
    first.delete(&east).await.unwrap();
    assert!(matches!(Anchor::ensure(&east, "team", spec("first")).await, Err(AnchorError::Deleting { .. })));
    let are_gone =
        async || on_member(world, secrets, "login").await.or(on_member(world, maps, "settings").await).is_none();
    eventually("the copies are gone", are_gone).await;
    assert!(east.anchors()[0].is_deleting);

    let release = json!({"metadata": {"finalizers": null}});
    world.member.merge_patch(maps, &ObjectKey::new("team", "held"), release).await.unwrap();
    eventually("the anchor is gone", async || east.anchors().is_empty()).await;
    first.delete(&east).await.unwrap();
    assert_eq!(on_member(world, maps, "site").await, site);
}

pub async fn what_cannot_follow_is_named(world: &World) {
    let annotations = json!({"kubernetes.io/service-account.name": "robot"});
    let token = json!({"metadata": {"annotations": annotations}, "type": "kubernetes.io/service-account-token"});
    create(&world.hub, &Resource::SECRETS, "robot", token).await;
    let (east, anchor) = (world.east(), world.anchor("needy").await);
    let cases = [
        (json!({"configMap": {"name": "absent"}}), "ConfigMap `team/absent` exists neither on the hub nor on `east`"),
        (json!({"secret": {"secretName": "robot"}}), "Secret `team/robot` is a service account's token"),
        (json!({"secret": {"secretName": "a/b"}}), "cannot copy Secret `team/a/b`"),
    ];
    for (volume, expected) in cases {
        let error = take_along(world, &anchor, json!([volume])).await.unwrap_err();
        assert!(error.is_refusal() && error.to_string().starts_with(expected), "{error}");
    }
    assert!(on_member(world, &Resource::SECRETS, "robot").await.is_none());

    create(&world.member, &Resource::CONFIG_MAPS, "roadstead-taken-1", json!({})).await;
    assert!(matches!(Anchor::ensure(&east, "team", spec("taken")).await, Err(AnchorError::NameTaken { .. })));
    assert!(Anchor::ensure(&east, "no-such-namespace", spec("lost")).await.unwrap_err().is_refusal());
    anchor.delete(&east).await.unwrap();
    eventually("the anchor is gone", async || east.anchors().is_empty()).await;
}
