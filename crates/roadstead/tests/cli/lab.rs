//! `roadstead lab`, first with no cluster and then where no controller runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use roadstead_labs_core::accounts::Passwords;
use roadstead_labs_core::ids;
use roadstead_sandbox::{Components, ControlPlane, Program};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::process::Command;

use crate::{Outcome, roadstead, run};

const CLASS: &str = "
apiVersion: hobbyfarm.io/v1
kind: ScheduledEvent
metadata: {name: se-1}
spec: {event_name: Linux, access_code: linux-101}
---
apiVersion: hobbyfarm.io/v1
kind: Scenario
metadata: {name: by-hand}
spec: {name: SGk=, steps: [{title: SGk=, content: SGkK, quiz: q-1}]}
";

fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/labs")
}

#[tokio::test]
async fn lint_names_file_and_line_and_only_errors_stop_an_apply() -> Result<()> {
    let home = tempfile::tempdir()?;
    let lab = async |arguments: &str| run(roadstead(&format!("lab {arguments}")).current_dir(&home), "").await;
    fs::create_dir_all(home.path().join("intro/content"))?;
    fs::write(home.path().join("intro/scenario.yml"), "virtualmachines: [{box: t}]\npausable: true")?;
    fs::write(home.path().join("intro/content/1.md"), "Hello")?;
    let warning = "intro/scenario.yml:2: warning: unknown key `pausable`; did you mean `pauseable`?\n";
    assert_eq!(lab("lint intro").await?.success(), warning);
    lab("apply intro").await?.refusal("cannot find the hub");

    fs::write(home.path().join("intro/content/1.md"), "Hello\n```ctr:bo\u{1b}x\n```")?;
    let outcome = lab("lint intro -o json").await?;
    let message = "unknown machine `bo\u{1b}x`; did you mean `box`?";
    let finding = json!({"file": "intro/content/1.md", "line": 2, "severity": "error", "message": message});
    assert_eq!((outcome.status, &serde_json::from_str::<Value>(&outcome.stdout)?[0]), (1, &finding));
    lab("apply intro").await?.refusal(r"1.md:2: error: unknown machine `bo\u{1b}x`");
    lab("lint absent").await?.refusal("`absent`");
    Ok(())
}

struct Labs {
    plane: ControlPlane,
    home: TempDir,
}

impl Labs {
    fn command(&self, arguments: &str) -> Command {
        let mut command = roadstead(&format!("lab {arguments}"));
        command.current_dir(&self.home).env("KUBECONFIG", self.plane.kubeconfig()).env("HF_NAMESPACE", "default");
        command
    }

    async fn run(&self, arguments: &str, input: &str) -> Result<Outcome> {
        run(&mut self.command(arguments), input).await
    }

    async fn kubectl(&self, arguments: &str, input: &str) -> Result<String> {
        let mut kubectl = Command::new(Program::Kubectl.fetch().await?);
        kubectl.args(arguments.split(' ')).arg("--cache-dir=").env("KUBECONFIG", self.plane.kubeconfig());
        Ok(run(kubectl.stdin(Stdio::piped()).stdout(Stdio::piped()), input).await?.success())
    }

    async fn get(&self, what: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get {what} -o json"), "").await?)?)
    }

    /// The User with this email, who must have this password.
    async fn signed_in(&self, email: &str, password: &str) -> Result<Value> {
        let users = self.get("users").await?;
        let user = users["items"].as_array().into_iter().flatten().find(|user| user["spec"]["email"] == email);
        let user = user.context("there is no such user")?;
        assert!(Passwords::default().verify(password, user["spec"]["password"].as_str()).await, "{email}");
        Ok(user.clone())
    }
}

#[tokio::test]
async fn an_organiser_prepares_and_follows_a_class() -> Result<()> {
    let labs = Labs { plane: ControlPlane::start(Components::ApiServer).await?, home: tempfile::tempdir()? };
    std::os::unix::fs::symlink(examples().join("first-steps"), labs.home.path().join("First_Steps"))?;
    labs.run("apply First_Steps", "").await?.refusal("roadstead crds");
    run(roadstead("crds --apply --components labs").env("KUBECONFIG", labs.plane.kubeconfig()), "").await?.success();
    let objects = fs::read_to_string(examples().join("environment.yaml"))? + "---" + CLASS;
    labs.kubectl("create --validate=false -f -", &objects).await?;

    a_folder_survives_apply_and_export(&labs).await?;
    an_administrator_is_made_and_reset(&labs).await?;
    a_roster_is_imported_and_reported(&labs).await?;
    a_new_account_takes_over_nothing(&labs).await?;
    an_interrupted_test_leaves_nothing(&labs).await
}

async fn a_folder_survives_apply_and_export(labs: &Labs) -> Result<()> {
    assert_eq!(labs.run("apply First_Steps", "").await?.success(), "scenario/first-steps created\n");
    labs.run("export first-steps out", "").await?.success();
    assert_eq!(labs.run("apply first-steps out", "").await?.success(), "scenario/first-steps unchanged\n");
    let (one, other) = tokio::try_join!(labs.run("apply twin out", ""), labs.run("apply twin out", ""))?;
    let mut said = [one.success(), other.success()];
    said.sort();
    assert_eq!(said, ["scenario/twin created\n", "scenario/twin unchanged\n"]);
    labs.run("export first-steps out -n other", "").await?.refusal("namespace `other` has no scenario");

    labs.run("export by-hand out", "").await?.refusal("remove out/content/step-3.md");
    labs.run("export by-hand out --force", "").await?.success();
    labs.run("apply by-hand out", "").await?.refusal("did not come from a folder");
    let before = labs.get("scenario by-hand").await?;
    assert_eq!(labs.run("apply by-hand out --force", "").await?.success(), "scenario/by-hand configured\n");
    assert_eq!(labs.get("scenario by-hand").await?["spec"], before["spec"]);
    Ok(())
}

async fn an_administrator_is_made_and_reset(labs: &Labs) -> Result<()> {
    labs.run("admin ada@example.org --password-stdin", "\n").await?.refusal("empty");
    labs.run("admin ada@example.org --password-stdin", "first\n").await?.success();
    labs.run("admin ADA@example.org --password-stdin", "second\r\n").await?.success();
    let user = labs.signed_in("ada@example.org", "second").await?;
    let bindings = labs.get("rolebindings -l rbac.hobbyfarm.io/managed=true").await?;
    assert_eq!(bindings["items"][0]["subjects"][0]["name"], user["metadata"]["name"]);
    labs.get("role hf-admin").await.map(drop)
}

async fn a_roster_is_imported_and_reported(labs: &Labs) -> Result<()> {
    let roster = "E-mail;Password\r\nAda@example.org;other\r\nbo@example.org;given\r\ncy@example.org;\r\n";
    labs.run("roster import - --event Linux", &format!("{roster}di;")).await?.refusal("line 5");
    labs.run("roster import - --code linux-102", roster).await?.refusal("has this access code");
    labs.run("roster import - --event Unix", roster).await?.refusal("`se-1` (Linux)");
    assert_eq!(labs.run("roster import - --event se-1 --dry-run", roster).await?.success(), "");
    assert_eq!(labs.get("users").await?["items"].as_array().map(Vec::len), Some(1));

    let printed = labs.run("roster import - --code Linux-101", roster).await?.success();
    let made_up = printed.strip_prefix("email,password\ncy@example.org,").context("no password was printed")?;
    assert_eq!(labs.run("roster import - --event se-1", roster).await?.success(), "");
    labs.signed_in("ada@example.org", "second").await?;
    labs.signed_in("cy@example.org", made_up.trim()).await?;
    let user = labs.signed_in("bo@example.org", "given").await?;

    let progress = json!({
        "apiVersion": "hobbyfarm.io/v1",
        "kind": "Progress",
        "metadata": {"name": "p", "labels": {"hobbyfarm.io/scheduledevent": "se-1"}},
        "spec": {"user": user["metadata"]["name"], "scenario": "first-steps", "max_step": 1, "total_step": 3},
    });
    labs.kubectl("create --validate=false -f -", &progress.to_string()).await?;
    insta::assert_snapshot!(labs.run("progress --event Linux", "").await?.success(), @r"
    LEARNER           SCENARIO      STATE        STEP   TIME   LAST SEEN   QUIZZES
    ada@example.org   -             NotStarted   -      -      -           -
    bo@example.org    first-steps   Active       2/3    0m     -           -
    cy@example.org    -             NotStarted   -      -      -           -
    ");
    let csv = labs.run("progress --event se-1 -o csv", "").await?.success();
    assert!(csv.contains("bo@example.org,first-steps,First steps in a shell,Active,2,3"), "{csv}");

    let mut stranger = labs.command("progress --event se-1");
    run(stranger.env("KUBECONFIG", labs.plane.kubeconfig_for("eve", &[])?), "").await?.refusal("forbidden");
    Ok(())
}

/// One email's usual name is that of a user who has another email now, and a binding has outlived the other's user.
async fn a_new_account_takes_over_nothing(labs: &Labs) -> Result<()> {
    let [renamed, deleted] = ["bo@example.org", "di@example.org"].map(|it| format!("u-{}", ids::hash(it, 10)));
    labs.kubectl(&format!(r#"patch users {renamed} --type=merge -p {{"spec":{{"email":"bo"}}}}"#), "").await?;
    labs.kubectl(&format!("create rolebinding left --role=hf-admin --user={deleted}"), "").await?;
    labs.run("roster import - --event se-1", "email,pwd\nbo@example.org,one\ndi@example.org,two").await?.success();
    assert_ne!(labs.signed_in("bo@example.org", "one").await?["metadata"]["name"], renamed);
    assert_ne!(labs.signed_in("di@example.org", "two").await?["metadata"]["name"], deleted);
    Ok(())
}

async fn an_interrupted_test_leaves_nothing(labs: &Labs) -> Result<()> {
    labs.run("test first-steps --environment cloud", "").await?.refusal("no Environment `cloud`");
    let objects = async || labs.kubectl("get scheduledevents,scenarios,users -o name", "").await;
    let before = objects().await?;
    let mut test = labs.command("test first-steps").spawn()?;
    let mut notes = BufReader::new(test.stderr.take().context("no stderr")?).lines();
    let note = tokio::time::timeout(Duration::from_secs(60), notes.next_line()).await??.unwrap_or_default();
    assert!(note.starts_with("Waiting for the controller"), "{note}");
    assert_eq!(objects().await?.matches("/lab-test-").count(), 3);
    kill(Pid::from_raw(test.id().context("it has ended")?.try_into()?), Signal::SIGINT)?;
    assert_eq!(test.wait().await?.code(), Some(1));
    assert_eq!(objects().await?, before);
    Ok(())
}
