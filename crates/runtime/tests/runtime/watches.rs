use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use roadstead_runtime::{ObjectKey, Propagation, Raw, Resource, Rights, Scope, Store, Subscriber, Watch, Watches};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::scene::{LinkState, Scene, eventually, soon};

/// Deliveries, as `name=value` and `-name`.
#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl Subscriber for Log {
    fn apply(&self, object: &Raw) {
        let json: Value = object.parse().unwrap();
        self.0.lock().push(format!("{}={}", object.name(), json["data"]["v"].as_str().unwrap_or("?")));
    }

    fn delete(&self, key: &ObjectKey) {
        self.0.lock().push(format!("-{}", key.name));
    }
}

impl Log {
    async fn subscribe(watches: &Watches, scope: Scope) -> (Arc<Self>, Watch) {
        let log = Arc::new(Self::default());
        let watch = watches.subscribe(scope, log.clone());
        soon("the watch syncs", watch.synced()).await;
        (log, watch)
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    async fn take_through(&self, last: &str) -> Vec<String> {
        eventually(last, async || self.0.lock().iter().any(|entry| entry == last)).await;
        self.take()
    }
}

#[tokio::test]
async fn after_a_gap_subscribers_hear_exactly_what_changed() {
    let scene = Scene::new("gap").await;
    for name in ["changed", "deleted", "replaced", "same"] {
        scene.put(name, "1").await;
    }
    let (connection, link) = scene.linked().await;
    let watches = Watches::new(connection);
    let (log, watch) = Log::subscribe(&watches, scene.config_maps()).await;
    assert_eq!(log.take(), ["changed=1", "deleted=1", "replaced=1", "same=1"]);

    link.set(LinkState::Cut);
    eventually("the break is noticed", async || !watch.is_fresh()).await;
    assert!(watch.is_synced() && watch.failure().is_some());
    scene.put("changed", "2").await;
    scene.remove("deleted").await;
    scene.remove("replaced").await;
    scene.put("replaced", "2").await;

    link.set(LinkState::Up);
    watches.restart();
    soon("the watch catches up", watch.fresh()).await;
    assert_eq!(log.take(), ["changed=2", "-replaced", "replaced=2", "-deleted"]);
    assert_eq!(watch.failure(), None);
}

#[tokio::test]
async fn a_response_that_outlives_its_timeout_is_taken_for_dead() {
    let scene = Scene::new("silent").await;
    let watches = Watches::new(scene.connect(&scene.kubeconfig()).await.unwrap());
    let (log, watch) = Log::subscribe(&watches, scene.config_maps()).await;
    scene.put("a", "1").await;
    log.take_through("a=1").await;

    // A minute passes for the client alone, so the server's end of the response seems never to come.
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(60)).await;
    tokio::time::resume();
    eventually("it lists again", async || scene.requests(r#"verb="GET""#).await == 2).await;
    soon("the watch catches up", watch.fresh()).await;
    assert_eq!(log.take(), [""; 0]);
}

#[tokio::test]
async fn an_assumed_write_shows_at_once_and_only_once() {
    let scene = Scene::new("assumed").await;
    let (connection, link) = scene.linked().await;
    let (log, watch) = Log::subscribe(&Watches::new(connection), scene.config_maps()).await;
    link.set(LinkState::Cut);
    eventually("the break is noticed", async || !watch.is_fresh()).await;

    let (first, second) = (scene.put("a", "1").await, scene.put("a", "2").await);
    watch.assume(&second);
    watch.assume(&first);
    assert_eq!(log.take(), ["a=2"]);

    link.set(LinkState::Up);
    soon("the watch catches up", watch.fresh()).await;
    let third = scene.put("a", "3").await;
    watch.assume(&third);
    scene.remove("a").await;
    assert_eq!(log.take_through("-a").await, ["a=3", "-a"]);
    watch.assume(&third);
    assert_eq!(log.take(), [""; 0]);
}

#[tokio::test]
async fn a_late_subscriber_gets_every_page_and_shares_the_stream() {
    let scene = Scene::new("shared").await;
    let names: Vec<_> = (0..300).map(|number| format!("m{number}")).collect();
    join_all(names.iter().map(|name| scene.put(name, "1"))).await;
    assert_eq!(scene.admin.list(&scene.config_maps()).await.unwrap().len(), 300);

    let watches = Watches::new(scene.admin.clone());
    let (early, early_watch) = Log::subscribe(&watches, scene.config_maps()).await;
    let (late, _late_watch) = Log::subscribe(&watches, scene.config_maps()).await;
    assert_eq!((early.take().len(), late.take().len()), (300, 300));

    early_watch.assume(&scene.put("m0", "2").await);
    assert_eq!((early.take(), late.take()), (vec!["m0=2".to_owned()], vec!["m0=2".to_owned()]));

    drop(early_watch);
    // An event this large arrives in several pieces.
    let large = "x".repeat(900_000);
    scene.put("m1", &large).await;
    scene.remove("m2").await;
    assert!(late.take_through("-m2").await == [format!("m1={large}"), "-m2".to_owned()]);
    assert_eq!(early.take(), [""; 0]);
}

#[tokio::test]
async fn a_scope_may_select_by_label_and_ask_for_metadata_alone() {
    let scene = Scene::new("selected").await;
    let label = async |name, value: Value| {
        let patch = json!({"metadata": {"labels": {"example.com/in": value}}});
        scene.admin.merge_patch(&Resource::CONFIG_MAPS, &scene.key(name), patch).await.unwrap();
    };
    scene.put("a", "1").await;
    scene.put("b", "1").await;
    label("a", json!("yes")).await;
    let scope = scene.config_maps().with_labels("example.com/in in (yes)").metadata_only();
    let (log, _watch) = Log::subscribe(&Watches::new(scene.admin.clone()), scope).await;
    label("b", json!("yes")).await;
    label("a", Value::Null).await;
    assert_eq!(log.take_through("-a").await, ["a=?", "b=?", "-a"]);
}

#[tokio::test]
async fn a_kind_may_come_and_go_and_an_unreadable_object_disturbs_no_other() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Widget {
        size: u32,
    }
    let scene = Scene::new("widgets").await;
    let (admin, definitions) = (&scene.admin, &Resource::CUSTOM_RESOURCE_DEFINITIONS);
    let widgets = Resource::namespaced("test.example", "v1", "widgets", "Widget");
    let store = Store::<Widget>::new(|_| {});
    let watch = Watches::new(admin.clone()).subscribe(Scope::all(widgets.clone()), store.clone());
    soon("an absent kind counts as synced", watch.synced()).await;
    assert!(!watch.is_served() && admin.resolve("test.example/v1", "Widget").await.unwrap().is_none());

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "widgets.test.example"}, "spec": {
        "group": "test.example", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    let definition = admin.create(definitions, "", definition).await.unwrap();
    eventually("discovery finds it", async || admin.resolve("test.example/v1", "Widget").await.unwrap().is_some())
        .await;
    for (name, size) in [("bad", json!(-1)), ("good", json!(3))] {
        let widget =
            json!({"apiVersion": "test.example/v1", "kind": "Widget", "metadata": {"name": name}, "size": size});
        admin.create(&widgets, scene.namespace, widget).await.unwrap();
    }
    eventually("the kind is picked up", async || watch.is_served() && store.get(&scene.key("good")).is_some()).await;
    assert_eq!(store.objects(), [(scene.key("good"), Arc::new(Widget { size: 3 }))]);
    assert!(store.unreadable()[0].1.to_string().starts_with("`size`: invalid value"));

    admin.delete(definitions, definition.key(), None, Propagation::Background).await.unwrap();
    eventually("the kind is gone", async || !watch.is_served()).await;
    assert!(store.objects().is_empty() && store.unreadable().is_empty());
}

#[tokio::test]
async fn a_missing_right_is_named_and_never_passes_for_an_empty_list() {
    let scene = Scene::new("forbidden").await;
    let watches = Watches::new(scene.user_with(Rights::new()).await);
    let watch = watches.subscribe(scene.config_maps(), Arc::new(Log::default()));
    eventually("the watch fails", async || watch.failure().is_some()).await;
    assert!(watch.failure().unwrap().contains(r#"cannot list resource "configmaps""#) && !watch.is_synced());
}
