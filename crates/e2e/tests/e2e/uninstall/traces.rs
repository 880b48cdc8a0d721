//! What is left of Roadstead in a cluster.

use std::collections::BTreeSet;

use anyhow::Result;
use roadstead_e2e::{Cluster, Object, Scene};
use serde_json::{Value, json};

use super::{ADMISSION, KUEUE, THEIRS, definition};

/// Nothing calls Roadstead or waits for it, and what is somebody else's is still there.
pub async fn is_clean(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let theirs = ["Bastion providers extensions.gardener.cloud/bastion".to_owned(), format!("Secret web {THEIRS}")];
    assert_eq!(finalizers(hub).await?, BTreeSet::from(theirs));
    assert_eq!(finalizers(scene.member(1)).await?, BTreeSet::new());
    for (api_version, kind) in [
        (ADMISSION, "MutatingWebhookConfiguration"),
        (ADMISSION, "ValidatingWebhookConfiguration"),
        ("apiregistration.k8s.io/v1", "APIService"),
        ("coordination.k8s.io/v1", "Lease"),
        ("v1", "Service"),
        ("v1", "Node"),
    ] {
        let mut found = hub.list(&hub.resource(api_version, kind).await?, "", "").await?;
        // A virtual node's Lease is the garbage collector's to delete, and a CRD's APIService is Kubernetes' own.
        found.retain(|it| it.namespace() != "kube-node-lease" && it.name() != "v1alpha1.roadstead.dev");
        let ours = |name: &&str| name.contains("roadstead") || name.starts_with("admiralty");
        assert_eq!(Vec::from_iter(found.iter().map(Object::name).filter(ours)), [""; 0], "{kind}");
    }
    let queues = hub.get(&definition("localqueues.kueue.x-k8s.io")).await?;
    assert_eq!((queues.items("/spec/versions").len(), queues.text("/spec/conversion/strategy")), (1, "None"));
    Ok(())
}

/// Every finalizer that is not Kubernetes' own, on any kind that a cluster serves, as `KIND NAME FINALIZER`.
pub async fn finalizers(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let get = async |path: &str| cluster.connection.get_json::<Object>(path).await;
    let mut roots = vec!["/api/v1".to_owned()];
    for group in get("/apis").await?.items("/groups") {
        roots.extend(group["preferredVersion"]["groupVersion"].as_str().map(|version| format!("/apis/{version}")));
        // A group's older version may have kinds that its newer one lacks. Kueue's needs a webhook, and has none such.
        let versions = group["versions"].as_array().into_iter().flatten().filter(|_| group["name"] != KUEUE);
        roots.extend(versions.filter_map(|it| it["groupVersion"].as_str()).map(|version| format!("/apis/{version}")));
    }
    let mut found = BTreeSet::new();
    // The live API stores nothing, and may be on its way out of discovery.
    for root in BTreeSet::from_iter(roots).into_iter().filter(|root| !root.contains("live.roadstead.dev")) {
        for resource in get(&root).await?.items("/resources").iter().cloned().map(Object) {
            if !["list", "patch"].iter().all(|verb| resource.items("/verbs").contains(&json!(verb))) {
                continue;
            }
            for object in get(&format!("{root}/{}", resource.text("/name"))).await?.items("/items") {
                let object = Object(object.clone());
                let names = object.items("/metadata/finalizers").iter().filter_map(Value::as_str);
                let foreign = names.filter(|name| !name.contains("k8s.io/") && !name.contains("kubernetes.io/"));
                found.extend(foreign.map(|name| format!("{} {} {name}", resource.kind(), object.name())));
            }
        }
    }
    Ok(found)
}
