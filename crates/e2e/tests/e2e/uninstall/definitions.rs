//! `roadstead crds --apply` beside other projects' definitions, and those of other releases.

use anyhow::{Result, ensure};
use roadstead_e2e::{Scene, manifest};
use serde_json::json;

use super::{ADMISSION, EVERY_FEATURE, FIELDS, KUEUE, definition, hook, remove, says};

const VERSION: &str = "roadstead.dev/version";

pub async fn other_projects_keep_their_definitions(scene: &Scene) -> Result<()> {
    let (hub, hook) = (scene.hub(), hook(scene, "roadstead-crds", EVERY_FEATURE).await?);
    let absent = ["shoots.core.gardener.cloud", "bastions.operations.gardener.cloud", "cohorts.kueue.x-k8s.io"];
    let replaced = ["quotasubtrees.quota.codeflare.dev", "quotasubtrees.ibm.com"];
    let removed =
        Vec::from_iter(absent.iter().chain(&replaced).chain(&["sweeps.roadstead.dev"]).map(|it| definition(it)));
    remove(hub, &removed).await?;

    let nowhere = json!({"namespace": "default", "name": "absent"});
    let webhook = json!({"clientConfig": {"service": nowhere}, "conversionReviewVersions": ["v1"]});
    let compatible = manifest::definition("quota.codeflare.dev/v1alpha1", "QuotaSubtree")
        .spec(json!({"conversion": {"strategy": "Webhook", "webhook": webhook}}));
    let incompatible = manifest::definition("ibm.com/v1alpha1", "QuotaSubtree");
    let garden = [("core", "v1beta1"), ("operations", "v1alpha1")].map(|(group, version)| {
        let group = format!("{group}.gardener.cloud");
        manifest::object("apiregistration.k8s.io/v1", "APIService", &format!("{version}.{group}")).spec(json!({
            "group": group, "version": version, "service": nowhere, "groupPriorityMinimum": 1, "versionPriority": 1,
        }))
    });
    // The API server deletes the APIServices that it kept for our definitions a moment later, even if they are edited.
    for service in &garden {
        hub.until_gone(service).await?;
    }
    let rule = json!({"apiGroups": [KUEUE], "apiVersions": ["*"], "resources": ["workloads"], "operations": ["*"]});
    let kueue = manifest::object(ADMISSION, "MutatingWebhookConfiguration", "kueue").with(json!({"webhooks": [{
        "name": "workloads.example.com", "clientConfig": {"service": nowhere},
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule],
    }]}));
    let rivals = [garden[0].clone(), garden[1].clone(), kueue];
    hub.apply(rivals.iter().chain([&compatible, &incompatible]).cloned()).await?;
    let subtree = manifest::object("quota.codeflare.dev/v1alpha1", "QuotaSubtree", "tree").spec(json!({"parent": "p"}));
    let subtree = scene.submit(subtree).await?;

    let said = hook.roadstead(&["crds", "--apply"]).await?;
    says(&said, &["Created sweeps.roadstead.dev\n", "Definitions: 1 created, ", " unchanged, 9 left alone\n"])?;
    says(&said, &["Left cohorts.kueue.x-k8s.io alone: Kueue", "Left shoots.core.gardener.cloud alone: Gardener"])?;
    ensure!(hub.get(&definition("sweeps.roadstead.dev")).await?.is("Established"));
    for name in absent {
        assert_eq!(hub.find(&definition(name)).await?, None);
    }

    remove(hub, &rivals).await?;
    let said = hook.roadstead(&["crds", "--apply", "--components=queue", "--take-over=mcad.ibm.com"]).await?;
    says(&said, &["another project installed it; `--take-over quota.codeflare.dev` replaces it"])?;
    remove(hub, &[definition(absent[2])]).await?;
    let take_over = ["crds", "--apply", "--take-over=IBM.com,quota.codeflare.dev"];
    let refusal = hook.roadstead_error(&take_over).await?;
    says(&refusal, &["cannot replace `quotasubtrees.ibm.com`: objects may be stored as v1alpha1"])?;
    assert_eq!(hub.get(&compatible).await?.count("/metadata/generation"), 1);
    assert_eq!(hub.find(&definition(absent[0])).await?, None);

    remove(hub, &[incompatible]).await?;
    says(&hook.roadstead(&take_over).await?, &["Definitions: 4 created, 1 taken over, "])?;
    assert_eq!(hub.get(&compatible).await?["spec"]["conversion"], json!({"strategy": "None"}));
    assert_eq!(hub.get(&subtree).await?["spec"]["parent"], "p");
    let again = hook.roadstead(&["crds", "--apply"]).await?;
    ensure!(again.starts_with("Definitions: ") && !again.contains(','), "a second run said {again}");
    hub.delete(&subtree).await
}

/// Beside a running controller, one definition is an earlier release's and one a later's.
pub async fn upgrade_definitions(scene: &Scene) -> Result<()> {
    let (hub, hook) = (scene.hub(), hook(scene, "roadstead-crds", &["queue"]).await?);
    let mut originals = Vec::new();
    for (name, release) in [("localqueues.kueue.x-k8s.io", "0.0.1"), ("clusterqueues.kueue.x-k8s.io", "99.0.0")] {
        let original = hub.get(&definition(name)).await?;
        assert_eq!(original.text("/spec/conversion/strategy"), "Webhook");
        let changed =
            original.clone().with_at(&format!("/spec/versions/0{FIELDS}"), json!({"added": {"type": "string"}}));
        hub.patch(&original, json!({"metadata": {"annotations": {VERSION: release}}, "spec": changed["spec"]})).await?;
        originals.push(original);
    }
    let said = hook.roadstead(&["crds", "--apply", "--components=queue"]).await?;
    says(
        &said,
        &["Updated localqueues.kueue.x-k8s.io", "Left clusterqueues.kueue.x-k8s.io alone: it is from Roadstead 99"],
    )?;
    let upgraded = hub.get(&originals[0]).await?;
    assert_eq!(upgraded["spec"], originals[0]["spec"]);
    let writes = upgraded.count("/metadata/generation") - originals[0].count("/metadata/generation");
    assert_eq!(writes, 2, "v1beta1 was taken away and put back");
    Ok(())
}
