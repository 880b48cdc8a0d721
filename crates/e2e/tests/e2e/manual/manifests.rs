//! Sends each manifest to the hub as a dry run, with strict field validation and the webhooks on.
//!
//! A fragment is first set into an object of the kind that it is part of.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use roadstead_e2e::{Object, Scene, eventually, manifest};
use serde_json::{Value, json};

use super::repository;

pub async fn the_hub_accepts_every_manifest(scene: &Scene) -> Result<()> {
    let controller = scene.testbed.run(&[]).await?;
    let misspelt = send(scene, &manifest::job("misspelt").spec(json!({"paralelism": 2}))).await;
    ensure!(misspelt.is_err_and(|error| format!("{error:#}").contains("paralelism")), "validation is not strict");
    // The API server learns of the webhooks a moment after they are registered.
    let queued = scene.plain_job("queued").in_queue("main");
    eventually("the webhooks are called", async || {
        ensure!(send(scene, &queued).await?["spec"]["suspend"] == true, "a queued Job is not suspended");
        Ok(())
    })
    .await?;

    let chart = Object::from_yaml(&fs::read_to_string(repository("deploy/chart/values.yaml"))?)?.remove(0);
    let mut faults = Vec::new();
    for place in ["README.md", "docs", "examples"] {
        for file in files(&repository(place))? {
            for text in yaml_in(&file)? {
                if let Err(error) = check(scene, &text, &chart).await {
                    faults.push(format!("{}: {error:#}", file.canonicalize()?.display()));
                }
            }
        }
    }
    ensure!(faults.is_empty(), "\n{}", faults.join("\n"));
    controller.stop().await
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let below = fs::read_dir(path)?.map(|entry| files(&entry?.path())).collect::<Result<Vec<_>>>()?;
    Ok(below.concat())
}

/// All of a manifest file, or the blocks of a page that are marked as YAML.
fn yaml_in(file: &Path) -> Result<Vec<String>> {
    Ok(match file.extension().and_then(|extension| extension.to_str()) {
        Some("yaml") => vec![fs::read_to_string(file)?],
        Some("md") => {
            let page = fs::read_to_string(file)?;
            page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).map(str::to_owned).collect()
        }
        _ => Vec::new(),
    })
}

async fn check(scene: &Scene, text: &str, chart: &Object) -> Result<()> {
    for document in Object::from_yaml(text)? {
        if let Some(manifest) = made_whole(document, chart)? {
            send(scene, &manifest).await.with_context(|| format!("{manifest} is refused"))?;
        }
    }
    Ok(())
}

/// The manifest that a document is, or is part of. The chart's values and Admiralty's file are checked with no cluster.
fn made_whole(document: Object, chart: &Object) -> Result<Option<Object>> {
    let keys = Vec::from_iter(document.as_object().context("a document is not a map")?.keys());
    let part = document.0.clone();
    Ok(Some(match () {
        () if document.kind() == "Agent" || keys.iter().all(|key| chart.get(key.as_str()).is_some()) => {
            return Ok(None);
        }
        () if !document.kind().is_empty() => Object(part),
        () if keys == ["volumes"] => manifest::job("fragment").in_queue("default").pod_spec(part),
        () if part["spec"]["maintenance"].is_object() => {
            manifest::object("roadstead.dev/v1alpha1", "Reservation", "fragment").with(part)
        }
        () if part["webinterfaces"].is_string() => {
            serde_json::from_str::<Vec<Value>>(document.text("/webinterfaces")).context("`webinterfaces`")?;
            let template = manifest::object("hobbyfarm.io/v1", "VirtualMachineTemplate", "fragment");
            template.spec(json!({"name": "Fragment", "image": "busybox", "config_map": part}))
        }
        () => bail!("say in `made_whole` what a fragment with the keys {keys:?} is part of"),
    }))
}

/// The object as the hub would store it. A manifest whose name is taken gets another.
async fn send(scene: &Scene, manifest: &Object) -> Result<Object> {
    let hub = scene.hub();
    let resource = hub.resource(manifest.text("/apiVersion"), manifest.kind()).await?;
    let namespace = match manifest.namespace() {
        _ if !resource.namespaced => "",
        "" => &scene.namespace,
        named => hub.create_namespace(named).await.map(|()| named)?,
    };
    let path = resource.collection_path(namespace)? + "?dryRun=All&fieldValidation=Strict";
    match hub.connection.post_json(&path, manifest).await {
        Err(error) if error.is_already_exists() => {
            let renamed = manifest.clone().with(json!({"metadata": {"name": format!("{}-again", manifest.name())}}));
            Ok(hub.connection.post_json(&path, renamed).await?)
        }
        answer => Ok(answer?),
    }
}
