//! What the chart renders, with no cluster.

use std::{collections::BTreeSet, fs};

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{
    NAMESPACE, Object, Output, binary,
    ssh::{run, succeed},
};
use roadstead_sandbox::Program;
use serde_json::json;
use tokio::process::Command;

use super::release::{CHART, ROOT};

const COMPONENTS: [&str; 6] = ["queue", "offload", "schedules", "bastion", "labs", "console"];

async fn try_render(settings: &str) -> Result<Output> {
    let mut helm = Command::new(Program::Helm.fetch().await?);
    helm.args(["template", "roadstead", CHART, "--namespace", NAMESPACE, "--set=bastion.advertise=jump.example.org"]);
    run(helm.args(["--set", settings])).await
}

async fn render(settings: &str) -> Result<Vec<Object>> {
    let output = try_render(settings).await?;
    ensure!(output.code == Some(0), "`{settings}` is refused: {}", output.stderr);
    Object::from_yaml(&output.stdout)
}

/// The rules of the lasting roles whose names pass `wanted`, each with its namespace.
fn rules(objects: &[Object], wanted: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let is_hook = |object: &Object| object["metadata"]["annotations"]["helm.sh/hook"].is_string();
    let roles = objects.iter().filter(|it| it.kind().ends_with("Role") && !is_hook(it) && wanted(it.name()));
    let sorted =
        |rule: &serde_json::Value| json!(["apiGroups", "resources", "resourceNames", "verbs"].map(|it| &rule[it]));
    roles
        .flat_map(|role| role.items("/rules").iter().map(|rule| format!("{} {}", role.namespace(), sorted(rule))))
        .collect()
}

#[tokio::test]
async fn a_component_brings_only_its_own_rights_and_deployments() -> Result<()> {
    for (on, deployments) in [
        ("queue", "roadstead"),
        ("offload", "roadstead"),
        ("schedules", "roadstead"),
        ("bastion", "roadstead roadstead-jump-host"),
        ("labs", "roadstead roadstead-labs-api roadstead-labs-shell"),
        ("queue,labs,console", "roadstead roadstead-console roadstead-labs-shell"),
    ] {
        let objects = render(&COMPONENTS.map(|it| format!("{it}.enabled={}", on.contains(it))).join(",")).await?;
        let made = Vec::from_iter(objects.iter().filter(|it| it.kind() == "Deployment").map(Object::name));
        assert_eq!(made.join(" "), deployments, "{on}");

        let declared = Object::from_yaml(&succeed(Command::new(binary()?).args(["rbac", "--components", on])).await?)?;
        for name in made.iter().skip(1).chain(&["roadstead-view", "roadstead-edit"]) {
            assert_eq!(rules(&objects, |it| it == *name), rules(&declared, |it| it == *name), "{name} with {on}");
        }
        let [own, widest] = [&objects, &declared].map(|objects| rules(objects, |name| name == "roadstead"));
        ensure!(!own.is_empty() && own.is_subset(&widest), "with {on} it has {:?}", &own - &widest);
        let of_servers = |rule: &&String| {
            rule.contains("consolesessions") || (on != "offload" && on != "schedules" && rule.contains("pods/exec"))
        };
        assert_eq!(own.iter().find(of_servers), None, "the controllers with {on}");
    }
    Ok(())
}

#[tokio::test]
async fn an_observer_can_only_read() -> Result<()> {
    let mut objects = render("observe=true,labs.enabled=true").await?;
    objects.retain(|it| it.text("/metadata/annotations/helm.sh~1hook") != "post-rollback");
    let kinds = BTreeSet::from_iter(objects.iter().map(Object::kind).filter(|kind| !kind.contains("Role")));
    assert_eq!(Vec::from_iter(kinds), ["Deployment", "Service", "ServiceAccount"]);
    let verbs = objects.iter().flat_map(|it| it.items("/rules")).flat_map(|rule| rule["verbs"].as_array()).flatten();
    assert_eq!(BTreeSet::from_iter(verbs.filter_map(|verb| verb.as_str())), ["get", "list", "watch"].into());
    Ok(())
}

#[tokio::test]
async fn bad_values_are_refused_by_name() -> Result<()> {
    for (settings, cause) in [
        ("lab.enabled=true", "lab"),
        ("deployments.all.replicas=two", "replicas"),
        ("console.ingress.host=https://console.example.org", "host"),
        ("queue.enabled=false", "at least one"),
        ("bastion.enabled=true,bastion.advertise=", "bastion.advertise"),
        ("bastion.enabled=true,bastion.mode=extension", "bastion-extension-types"),
        ("flags.fair-shares=true", "flags.fair-shares is not a flag"),
        ("flags.components=labs", "set by the chart"),
        ("console.oidc.clientId=console", "issuerUrl"),
        ("labs.enabled=true,labs.namespace=roadstead-system", "must differ"),
        ("labs.enabled=true,console.ingress.host=a.test,labs.shell.ingress.host=a.test", "a host of its own"),
    ] {
        let output = try_render(settings).await?;
        ensure!(output.code == Some(1) && output.stderr.contains(cause), "`{settings}` gave {}", output.stderr);
    }
    Ok(())
}

#[tokio::test]
async fn settings_reach_the_right_pods() -> Result<()> {
    let objects = render(
        "flags.qps=1000000,flags.bastion-ports={22,2022},flags.oidc-name=Campus,deployments.console.replicas=1,\
         console.oidc.issuerUrl=https://sso.example.org,console.oidc.clientId=id,console.oidc.clientSecret.name=sso",
    );
    let objects = objects.await?;
    let find = |kind, name| objects.iter().find(|it| it.kind() == kind && it.name() == name);
    let [controllers, console] = ["roadstead", "roadstead-console"].map(|name| find("Deployment", name).unwrap());
    let arguments = |it: &Object| json!(it.items("/spec/template/spec/containers/0/args"));
    assert_eq!(arguments(controllers), json!(["run", "--bastion-ports=22,2022", "--log-format=json", "--qps=1000000"]));
    assert!(arguments(console).to_string().contains("--oidc-name=Campus"));
    assert_eq!(console.text("/spec/template/spec/volumes/0/secret/secretName"), "sso");
    assert_eq!([controllers, console].map(|it| it.count("/spec/replicas")), [2, 1]);
    assert_eq!([controllers, console].map(|it| find("PodDisruptionBudget", it.name()).is_some()), [true, false]);
    assert!(controllers.text("/spec/template/spec/containers/0/image").ends_with(env!("CARGO_PKG_VERSION")));
    Ok(())
}

#[tokio::test]
async fn the_manual_has_each_alert_and_the_dashboard_is_json() -> Result<()> {
    let objects = render("monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true").await?;
    let find = |kind| objects.iter().find(|it| it.kind() == kind).context(kind);
    let page = fs::read_to_string(format!("{ROOT}/docs/alerts.md"))?;
    let documented = page.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0));
    let alerts = find("PrometheusRule")?.items("/spec/groups/0/rules").iter().filter_map(|it| it["alert"].as_str());
    assert_eq!(Vec::from_iter(alerts), Vec::from_iter(documented));
    let dashboard = Object(serde_json::from_str(find("ConfigMap")?.text("/data/roadstead.json"))?);
    assert_eq!(dashboard.text("/title"), "Roadstead");
    Ok(())
}
