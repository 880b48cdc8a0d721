//! `roadstead compat gargantua`, with the command lines of HobbyFarm's chart and no more rights than that gives.

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::rbac::v1::Subject;
use roadstead_e2e::{
    Controller, Testbed, eventually,
    labs::{self, NAMESPACE, Site},
    manifest,
};
use roadstead_runtime::Rights;
use serde_json::json;

const ACCOUNT: &str = "gargantua";
const CLASS: &str = "taken-over";
const RBAC: &str = "rbac.authorization.k8s.io";

fn rights() -> Rights {
    let groups = ["", "coordination.k8s.io", "hobbyfarm.io", "terraformcontroller.cattle.io", RBAC];
    groups
        .iter()
        .fold(Rights::new(), |rights, group| rights.allow_group(group, &["*"], &["*"]))
        .within(NAMESPACE)
        .allow_group("apiextensions.k8s.io", &["customresourcedefinitions"], &["*"])
        .allow_group("admissionregistration.k8s.io", &["*"], &["*"])
        .allow_group(RBAC, &["clusterroles", "clusterrolebindings"], Rights::READ)
}

#[tokio::test]
async fn it_installs_itself_and_serves_a_class_of_external_machines() -> Result<()> {
    let testbed = Testbed::start(0).await?;
    let hub = &testbed.hub;
    let definition = manifest::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "quizes.hobbyfarm.io");
    hub.delete(&definition).await?;
    hub.until_gone(&definition).await?;
    hub.create(manifest::object("v1", "ServiceAccount", ACCOUNT).in_namespace(NAMESPACE)).await?;
    let subject = Subject {
        kind: "ServiceAccount".into(),
        name: ACCOUNT.into(),
        namespace: Some(NAMESPACE.into()),
        api_group: None,
    };
    rights().grant(&hub.connection, ACCOUNT, &subject).await?;
    let account = testbed.as_account(NAMESPACE, ACCOUNT).await?;

    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let (certificate, key) =
        (testbed.write("crt", &made.cert.pem())?, testbed.write("key", &made.signing_key.serialize_pem())?);
    let kubeconfig = account.kubeconfig.to_string_lossy();
    let variables = [
        ("KUBECONFIG", &*kubeconfig),
        ("HF_BASENAME_SCHEDULED_PREFIX", "pool"),
        ("ROADSTEAD_WEBHOOK_HOST", "127.0.0.1"),
    ];
    let spawn = |flags: &[&str]| {
        Controller::spawn_with(&testbed, &[&["compat", "gargantua", "-v=9"], flags].concat(), &variables)
    };
    let tls = ["-webhook-tls-cert", &certificate, "-webhook-tls-key", &key, "-webhook-tls-ca", &certificate];
    let shell = spawn(&["-alsologtostderr", "-shellserver", "-disablecontrollers"])?;
    let server = spawn(&[&["-logtostderr", "-installrbacroles"][..], &tls].concat())?.ready().await?;
    let shell = shell.ready().await?;

    hub.get(&definition).await?;
    let lease = manifest::object("coordination.k8s.io/v1", "Lease", "controller-manager").in_namespace(NAMESPACE);
    hub.until(&lease, "is held", |lease| !lease.text("/spec/holderIdentity").is_empty()).await?;
    hub.until(
        &manifest::object("rbac.authorization.k8s.io/v1", "Role", "hf-admin").in_namespace(NAMESPACE),
        "exists",
        |_| true,
    )
    .await?;
    let setting = hub.until(&labs::object("Setting", "registration-disabled"), "exists", |_| true).await?;
    let mut tries = 0;
    eventually("the webhook refuses a bad value", async || {
        // A value that was stored before the webhook took effect is allowed to stay, so each try has another.
        tries += 1;
        let value = format!("perhaps {tries}");
        let refusal = hub.patch(&setting, json!({"value": value})).await.err().context("it was stored")?;
        ensure!(format!("{refusal:#}").contains("denied the request"), "{refusal:#}");
        Ok(())
    })
    .await?;

    let [template, environment] = labs::machine_type(CLASS, "any", json!({}));
    hub.apply([template, environment.annotate("hobbyfarm.io/provisioner", "ours"), labs::scenario(CLASS)]).await?;
    let event = hub.create(labs::event(CLASS, 1)).await?;
    let machine = eventually("the provisioner has a machine to make", async || {
        let machine = labs::list(hub, "VirtualMachine", "hobbyfarm.io/provisioner=ours").await?.pop();
        machine.filter(|it| it.text("/status/environment_id") == CLASS).context("it has none")
    })
    .await?;
    ensure!(machine.name().starts_with("pool-"), "it is called {machine}");
    hub.patch_status(&machine, json!({"status": "running"})).await?;
    labs::until_ready(hub, &event).await?;

    let site = Site::of(&server, &shell).await?;
    let learner = site.register("barbara", CLASS).await?;
    assert_eq!(learner.machine(&learner.start(CLASS, CLASS).await?).await?, machine.name());
    let probe = |address| site.http.get(format!("http://{address}/shell/healthz")).send();
    assert_eq!([probe(site.shell).await?.status(), probe(site.api).await?.status()], [200, 404]);
    server.stop().await?;
    shell.stop().await
}
