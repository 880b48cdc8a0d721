//! The sandbox itself, with no controller: its containers, its network, its cuts, its restarts and its ends.

use std::{
    fs,
    io::{BufRead as _, BufReader},
    net::SocketAddr,
    os::unix::process::ExitStatusExt as _,
    path::{Path, PathBuf},
    process::{self, Stdio},
};

use anyhow::{Context as _, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use roadstead_e2e::{binary, eventually, skip};
use roadstead_sandbox::{HUB, Memory, NodeShape, Nodes, Options, Sandbox};
use tempfile::tempdir;
use tokio::process::Command;

const MEMBER: &str = "member-1";

#[tokio::test]
async fn containers_run_talk_and_outlast_a_cut_but_not_the_sandbox() -> Result<()> {
    let folder = tempdir()?;
    let shape = NodeShape { count: 1, cpus: 6, memory: Memory::gibibytes(96), gpus: 2 };
    let files = tempdir()?;
    let archives = vec![files.path().join("image.tar")];
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/image.sh");
    output(Command::new(script).arg(binary()?).args(&archives)).await?;
    let sandbox =
        Sandbox::up(Options { members: 1, shape, archives, ..Options::new(binary()?, folder.path()) }).await?;
    if sandbox.nodes() == Nodes::Simulated {
        skip("containers cannot run on this machine");
        return Ok(());
    }
    let offered = kubectl(&sandbox, HUB, "get node hub-node-1 -o jsonpath={.status.allocatable}").await?;
    for amount in [r#""cpu":"6""#, r#""memory":"96Gi""#, r#""nvidia.com/gpu":"2""#] {
        ensure!(offered.contains(amount), "{offered}");
    }

    serve_own_name(&sandbox, HUB, "busybox:1.36").await?;
    serve_own_name(&sandbox, MEMBER, "ubuntu:latest").await?;
    let fetch = async |cluster, host: &str| {
        kubectl(&sandbox, cluster, &format!("exec web -- timeout 2 wget -qO- {host}")).await
    };
    assert_eq!(eventually("a Service answers by name", async || fetch(HUB, "web").await).await?, HUB);
    assert_eq!(kubectl(&sandbox, MEMBER, "logs web").await?, "serving");
    let member_pod = kubectl(&sandbox, MEMBER, "get pod web -o jsonpath={.status.podIP}").await?;
    assert_eq!(fetch(HUB, &member_pod).await?, MEMBER);

    cut_severs_the_api_server(&sandbox).await?;
    assert!(fetch(HUB, &member_pod).await.is_err());
    let mut inside = sandbox.kubectl();
    inside.arg("--kubeconfig").arg(sandbox.direct_kubeconfig(MEMBER)?).args("exec web -- wget -qO- web".split(' '));
    let mut inside = Command::from(inside);
    assert_eq!(eventually("the cut member serves itself", async || output(&mut inside).await).await?, MEMBER);
    heal_restores_the_api_server(&sandbox).await?;
    assert_eq!(fetch(HUB, &member_pod).await?, MEMBER);

    // A program beside the hub shares a loopback with its API server, which the host reaches only by a forward.
    fs::write(files.path().join("index.html"), "beside the hub")?;
    let mut server =
        sandbox.command("busybox")?.args(["httpd", "-f", "-p", "127.0.0.1:8080", "-h"]).arg(files.path()).spawn()?;
    assert_eq!(page_at(sandbox.forward(8080).await?).await?, "beside the hub");

    the_hub_reaches_its_pods_services_and_node_ports(&sandbox).await?;
    the_image_runs_with_no_zone_files(&sandbox).await?;
    compaction_forgets_old_versions_and_a_restart_forgets_the_cache(&sandbox).await?;

    let container = "get pod web -o jsonpath={.status.containerStatuses[0].containerID}";
    let before = kubectl(&sandbox, HUB, container).await?;
    a_restore_goes_back_and_pods_run_again(&sandbox, HUB).await?;
    assert_eq!(fetch(HUB, "web").await?, HUB);
    assert_eq!(kubectl(&sandbox, HUB, container).await?, before);
    assert_eq!(kubectl(&sandbox, HUB, "get node hub-node-1 -o jsonpath={.status.allocatable}").await?, offered);

    let processes = processes_of(&sandbox)?;
    ensure!(processes.iter().any(|(_, name)| name == "httpd"), "no container among {processes:?}");
    sandbox.down().await?;
    assert_eq!(server.wait()?.signal(), Some(Signal::SIGKILL as i32));
    all_gone(&processes)?;
    assert!(!folder.path().exists());
    assert!(!fs::read_to_string("/proc/self/mounts")?.contains(&*folder.path().to_string_lossy()));
    Ok(())
}

#[tokio::test]
async fn killing_the_supervisor_ends_everything_and_the_next_sandbox_takes_over_its_folder() -> Result<()> {
    let folder = tempdir()?;
    let options = Options { members: 0, ..Options::new(binary()?, folder.path()) };
    for nodes in [None, Some(Nodes::Simulated)] {
        let sandbox = Sandbox::up(Options { nodes, ..options.clone() }).await?;
        serve_own_name(&sandbox, HUB, "busybox").await?;
        let mut guest = sandbox.command("sleep")?.arg("600").spawn()?;
        let processes = processes_of(&sandbox)?;

        kill(Pid::from_raw(sandbox.supervisor_pid()), Signal::SIGKILL)?;
        eventually("every process is gone", async || all_gone(&processes)).await?;
        assert_eq!(guest.wait()?.signal(), Some(Signal::SIGKILL as i32));
        assert!(sandbox.kubeconfig().exists(), "a killed supervisor cannot have cleared its folder");
    }
    Ok(())
}

#[tokio::test]
async fn a_sandbox_in_the_foreground_ends_with_its_owner() -> Result<()> {
    let folder = tempdir()?;
    for (signal, code) in [(Signal::SIGINT, Some(0)), (Signal::SIGKILL, None)] {
        let up = "up --foreground --members 0 --nodes simulated";
        let mut owner = roadstead(folder.path(), up)?.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let kubeconfig = BufReader::new(owner.stdout.take().unwrap()).lines().next().context("`up` failed")??;
        let processes = processes_of(&Sandbox::open(folder.path()).await?)?;

        kill(Pid::from_raw(owner.id().try_into()?), signal)?;
        assert_eq!(owner.wait()?.code(), code);
        eventually("every process is gone", async || all_gone(&processes)).await?;
        assert!(!Path::new(&kubeconfig).exists());
    }
    Ok(())
}

#[tokio::test]
async fn the_commands_drive_a_detached_sandbox_and_name_what_is_wrong() -> Result<()> {
    let folder = tempdir()?;
    let dir = folder.path().join("it's a sandbox");
    let _down = DownOnDrop(dir.clone());
    let run = async |arguments| output(&mut roadstead(&dir, arguments)?.into()).await;
    let refusal = async |arguments, cause| {
        let error = run(arguments).await.err().with_context(|| format!("`{arguments}` succeeded"))?.to_string();
        ensure!(error.contains("exit status: 1") && error.contains(cause), "`{arguments}`: {error}");
        Ok(())
    };
    refusal("status", "roadstead sandbox up").await?;
    refusal("up --node-memory 8G", "such as `8Gi`").await?;
    refusal("up --node-count 100", "--nodes simulated").await?;
    refusal("up --image absent.tar", "no image archive at `absent.tar`").await?;

    let kubeconfig = run("up --members 1 --nodes simulated --node-count 100").await?;
    assert_eq!(Path::new(&kubeconfig), dir.join("kubeconfig"));
    refusal("up --nodes simulated", "already running").await?;
    refusal("cut hub", "only a member").await?;
    refusal("cut member-7", MEMBER).await?;
    let script = format!("{}\nkubectl config current-context", run("env").await?);
    assert_eq!(output(Command::new("sh").args(["-c", &script])).await?, HUB);

    let sandbox = Sandbox::open(&dir).await?;
    cut_severs_the_api_server(&sandbox).await?;
    run("cut member-1").await?;
    let status = run("status").await?;
    ensure!(status.lines().any(|row| row.contains("100/100") && row.ends_with("cut off")), "{status}");
    heal_restores_the_api_server(&sandbox).await?;
    run("heal member-1").await?;
    a_restore_goes_back_and_pods_run_again(&sandbox, MEMBER).await?;
    assert_eq!(run("exec -- printenv KUBECONFIG").await?, kubeconfig);

    let processes = processes_of(&sandbox)?;
    run("down").await?;
    all_gone(&processes)?;
    assert!(!dir.exists());
    run("down").await.map(drop)
}

/// Starts pod and Service `web`, which answer with the cluster's name.
async fn serve_own_name(sandbox: &Sandbox, cluster: &str, image: &str) -> Result<()> {
    let mut run = Command::from(sandbox.kubectl());
    run.args([
        "--context",
        cluster,
        "run",
        "web",
        "--image",
        image,
        "--image-pull-policy=Always",
        "--port=80",
        "--expose",
    ]);
    run.args([
        "--",
        "/bin/bash",
        "-c",
        &format!("echo serving; echo {cluster} >/tmp/index.html; exec httpd -f -h /tmp"),
    ]);
    output(&mut run).await?;
    kubectl(sandbox, cluster, "wait pod/web --for=condition=Ready --timeout=90s").await.map(drop)
}

async fn page_at(address: SocketAddr) -> Result<String> {
    let mut request = Command::new("timeout");
    request.args(["3", "busybox", "wget", "-Y", "off", "-qO-", &format!("http://{address}/")]);
    eventually("the forward leads to a server", async || output(&mut request).await).await
}

/// The API server calls webhooks and kubelets from where forwards start.
async fn the_hub_reaches_its_pods_services_and_node_ports(sandbox: &Sandbox) -> Result<()> {
    let read = async |object, path| kubectl(sandbox, HUB, &format!("get {object} -o jsonpath={path}")).await;
    kubectl(sandbox, HUB, "expose pod web --name=outside --type=NodePort").await?;
    let (node, node_port) =
        (read("pod/web", "{.status.hostIP}").await?, read("service/outside", "{.spec.ports[0].nodePort}").await?);
    for address in [
        read("pod/web", "{.status.podIP}:80").await?,
        read("service/web", "{.spec.clusterIP}:80").await?,
        format!("{node}:{node_port}"),
    ] {
        assert_eq!(page_at(sandbox.forward_to(address.parse()?).await?).await?, HUB, "{address}");
    }
    Ok(())
}

async fn the_image_runs_with_no_zone_files(sandbox: &Sandbox) -> Result<()> {
    let arguments = "schedule next @daily --time-zone=Asia/Tokyo --after=2027-03-02T09:00:00Z --count=1";
    let run = format!("run tool --image=example.com/team/roadstead:any --restart=Never -- {arguments}");
    kubectl(sandbox, HUB, &run).await?;
    kubectl(sandbox, HUB, "wait pod/tool --for=jsonpath={.status.phase}=Succeeded --timeout=90s").await?;
    assert_eq!(kubectl(sandbox, HUB, "logs tool").await?, "2027-03-02T15:00:00Z");
    Ok(())
}

async fn compaction_forgets_old_versions_and_a_restart_forgets_the_cache(sandbox: &Sandbox) -> Result<()> {
    let version = kubectl(sandbox, HUB, "create configmap old -o jsonpath={.metadata.resourceVersion}").await?;
    kubectl(sandbox, HUB, "delete configmap old").await?;
    let as_it_was = format!("get --raw=/api/v1/configmaps?resourceVersion={version}&resourceVersionMatch=Exact");
    assert!(kubectl(sandbox, HUB, &as_it_was).await?.contains(r#""name":"old""#));

    sandbox.compact(HUB).await?;
    let server = api_servers(sandbox)?;
    sandbox.restart_api_server(HUB).await?;
    assert_ne!(api_servers(sandbox)?, server);
    let error = kubectl(sandbox, HUB, &as_it_was).await.err().context("the old version is still served")?;
    assert!(error.to_string().contains("too old"), "{error}");
    Ok(())
}

fn api_servers(sandbox: &Sandbox) -> Result<Vec<(i32, String)>> {
    Ok(processes_of(sandbox)?.into_iter().filter(|(_, name)| name == "kube-apiserver").collect())
}

async fn a_restore_goes_back_and_pods_run_again(sandbox: &Sandbox, cluster: &str) -> Result<()> {
    let run = async |arguments| kubectl(sandbox, cluster, arguments).await;
    let folder = tempdir()?;
    let snapshot = folder.path().join("snapshot.db");
    fs::write(&snapshot, "something else")?;
    let refusal = sandbox.restore(cluster, &snapshot).await.err().context("any file was taken for a snapshot")?;
    assert!(refusal.to_string().contains("as a snapshot of etcd"), "{refusal}");

    run("create secret generic earlier").await?;
    sandbox.snapshot(cluster, &snapshot).await?;
    run("delete secret earlier").await?;
    run("create secret generic later").await?;
    sandbox.restore(cluster, &snapshot).await?;
    assert_eq!(run("get secrets -o name").await?, "secret/earlier");

    // This takes the controller manager, the scheduler and a node.
    run("create job after --image=busybox -- true").await?;
    run("wait job/after --for=condition=Complete --timeout=90s").await?;
    assert!(sandbox.status().await?.clusters.iter().all(|cluster| cluster.fault.is_none()));
    Ok(())
}

async fn cut_severs_the_api_server(sandbox: &Sandbox) -> Result<()> {
    // This client keeps its connection open across the cut.
    let client = sandbox.client(MEMBER)?;
    client.apiserver_version().await?;
    sandbox.cut(MEMBER).await?;
    assert!(client.apiserver_version().await.is_err());
    assert!(ask_member_from_the_hub(sandbox).await.is_err());
    sandbox.direct_client(MEMBER)?.apiserver_version().await?;
    sandbox.client(HUB)?.apiserver_version().await?;
    Ok(())
}

async fn heal_restores_the_api_server(sandbox: &Sandbox) -> Result<()> {
    sandbox.heal(MEMBER).await?;
    sandbox.client(MEMBER)?.apiserver_version().await?;
    assert_eq!(ask_member_from_the_hub(sandbox).await?, "ok");
    Ok(())
}

async fn ask_member_from_the_hub(sandbox: &Sandbox) -> Result<String> {
    let mut command = Command::from(sandbox.command(sandbox.kubectl_path())?);
    output(command.args(["--context", MEMBER, "--request-timeout=3s", "get", "--raw=/livez"])).await
}

async fn kubectl(sandbox: &Sandbox, cluster: &str, arguments: &str) -> Result<String> {
    output(Command::from(sandbox.kubectl()).args(["--context", cluster]).args(arguments.split(' '))).await
}

fn roadstead(dir: &Path, arguments: &str) -> Result<process::Command> {
    let mut command = process::Command::new(binary()?);
    command.env("ROADSTEAD_SANDBOX_DIR", dir).arg("sandbox").args(arguments.split(' '));
    Ok(command)
}

/// The trimmed standard output of a command that succeeds.
async fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().await?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// A detached sandbox would outlive a test that fails.
struct DownOnDrop(PathBuf);

impl Drop for DownOnDrop {
    fn drop(&mut self) {
        let _ = roadstead(&self.0, "down").map(|mut command| command.output());
    }
}

/// The id and name of the supervisor and all that descends from it, or from the first process of its namespace.
fn processes_of(sandbox: &Sandbox) -> Result<Vec<(i32, String)>> {
    let supervisor = sandbox.supervisor_pid();
    let root = match sandbox.nodes() {
        Nodes::Containers => process_field(supervisor, "PPid").context("no supervisor")?.parse()?,
        Nodes::Simulated => supervisor,
    };
    let parent = |pid: &i32| process_field(*pid, "PPid")?.parse().ok();
    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let descendants = pids.filter(|pid| std::iter::successors(Some(*pid), parent).any(|ancestor| ancestor == root));
    let processes = Vec::from_iter(descendants.filter_map(|pid| Some((pid, process_field(pid, "Name")?))));
    ensure!(processes.iter().any(|(_, name)| name == "etcd"), "no control plane among {processes:?}");
    Ok(processes)
}

fn all_gone(processes: &[(i32, String)]) -> Result<()> {
    // A zombie has ended, and only waits for its parent to notice.
    let is_alive =
        |(pid, _): &&(i32, String)| process_field(*pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']));
    let alive = Vec::from_iter(processes.iter().filter(is_alive));
    ensure!(alive.is_empty(), "still running: {alive:?}");
    Ok(())
}

fn process_field(pid: i32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}
