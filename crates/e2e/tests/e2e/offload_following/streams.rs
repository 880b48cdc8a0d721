//! Stock kubectl on a proxy, and who may use the kubelet endpoint behind it.

use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Cluster, PATIENCE, Scene, eventually, manifest};
use roadstead_runtime::ClientOptions;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, Lines},
    process::{Child, ChildStdout},
    time::timeout,
};

use super::stage::{administrator, as_account, as_user, enable, named, offloaded, prints, run, shell, start};

/// A kubectl that goes on running.
struct Session {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Session {
    fn open(scene: &Scene, arguments: &str) -> Result<Self> {
        let mut command = shell(scene, &format!("exec kubectl {arguments} 2>&1"))?;
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { lines: BufReader::new(process.stdout.take().context("it has no output")?).lines(), process })
    }

    async fn next_line(&mut self) -> Result<String> {
        timeout(PATIENCE, self.lines.next_line())
            .await
            .context("kubectl printed nothing")??
            .context("kubectl has ended")
    }
}

pub async fn kubectl_reaches_a_delegate(scene: &Scene) -> Result<()> {
    enable(scene).await?;
    let script =
        "echo page > /tmp/index.html; httpd -p 8080 -h /tmp; echo one; echo two; while read it; do echo got $it; done";
    start(scene, offloaded("pod", scene.member(2)).runs(script).container(json!({"stdin": true}))).await?;

    eventually("the log is whole", async || prints(scene, "kubectl logs pod", "one\ntwo\n").await).await?;
    assert_eq!(run(scene, "kubectl logs pod --tail 0").await?, "");
    prints(scene, "! kubectl logs pod --previous", "previous terminated container").await?;
    let mut follow = Session::open(scene, "logs pod -f --tail 1")?;
    assert_eq!(follow.next_line().await?, "two");
    let mut attach = Session::open(scene, "attach pod -i --quiet")?;
    attach.process.stdin.as_mut().context("it has no input")?.write_all(b"typed\n").await?;
    assert_eq!([attach.next_line().await?, follow.next_line().await?], ["got typed", "got typed"]);

    for protocol in ["KUBECTL_REMOTE_COMMAND_WEBSOCKETS=true", "KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false"] {
        let script = format!("echo 'a&b' | {protocol} kubectl exec -i pod -- sh -c 'cat; exit 7' 2>/dev/null; echo $?");
        assert_eq!(run(scene, &script).await?, "a&b\n7\n", "{protocol}");
    }
    // `script` gives kubectl a terminal, whose size must arrive too.
    let sized = "until stty size | grep 24.91; do sleep 0.1; done";
    let script = format!("script -qec \"stty rows 24 cols 91; kubectl exec -it pod -- sh -c '{sized}'\" /dev/null");
    prints(scene, &script, "24 91").await?;
    let there_and_back =
        "head -c 3000000 /dev/urandom > sent && kubectl cp sent pod:/tmp/file && kubectl cp pod:/tmp/file back";
    run(scene, &format!("{there_and_back} && cmp sent back")).await?;

    let mut forward = Session::open(scene, "port-forward pod :8080 --address 127.0.0.1")?;
    let line = forward.next_line().await?;
    let address =
        line.strip_prefix("Forwarding from ").and_then(|rest| rest.split(' ').next()).context(line.clone())?;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()?;
    assert_eq!(client.get(format!("http://{address}")).send().await?.text().await?, "page\n");
    Ok(())
}

pub async fn the_kubelet_endpoint_refuses_strangers(scene: &Scene) -> Result<()> {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let (testbed, hub, namespace) = (&scene.testbed, scene.hub(), &scene.namespace);
    enable(scene).await?;
    let proxy = start(scene, offloaded("pod", scene.member(2))).await?;
    let node = hub.get(&manifest::object("v1", "Node", proxy.node())).await?;
    let port = node.count("/status/daemonEndpoints/kubeletEndpoint/Port").try_into()?;
    let endpoint = format!("https://{}", testbed.sandbox.forward(port).await?);
    // Each caller trusts only the hub's authority, which must therefore have signed the endpoint's certificate.
    let answer = async |caller: &Cluster, path: &str| {
        let connection = caller.connection.redirected(&endpoint, ClientOptions::default()).await?;
        match connection.stream(&path.replace("NS", namespace)).await {
            Ok(_) => Ok(200),
            Err(error) => error.code().with_context(|| error.message()),
        }
    };
    let (logs, exec) = ("/containerLogs/NS/pod/main", "/exec/NS/pod/main?command=ls&output=1");

    let foreign = administrator(testbed, scene.member(2))?["users"][0]["user"].clone();
    for (label, user) in [("nobody", json!({})), ("guess", json!({"token": "guess"})), ("foreign", foreign)] {
        assert_eq!(answer(&as_user(testbed, hub, label, user).await?, logs).await?, 401, "{label}");
    }
    for (path, code) in [(logs, 200), (exec, 400), ("/containerLogs/NS/absent/main", 400), ("/stats/summary", 404)] {
        assert_eq!(answer(hub, path).await?, code, "the administrator's certificate on {path}");
    }

    scene.submit(named(scene, "v1", "ServiceAccount", "reader")).await?;
    let reader = as_account(testbed, hub, namespace, "reader").await?;
    assert_eq!(answer(&reader, logs).await?, 403);
    let rule =
        json!({"apiGroups": [""], "resources": ["nodes/proxy"], "resourceNames": [node.name()], "verbs": ["get"]});
    hub.create(manifest::object(RBAC, "ClusterRole", namespace).with(json!({"rules": [rule]}))).await?;
    hub.create(manifest::object(RBAC, "ClusterRoleBinding", namespace).with(json!({
        "roleRef": {"kind": "ClusterRole", "name": namespace},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": "reader"}],
    })))
    .await?;
    eventually("the reader may read", async || {
        ensure!(answer(&reader, logs).await? == 200);
        Ok(())
    })
    .await?;
    for path in [exec, "/attach/NS/pod/main?output=1", "/portForward/NS/pod", "/containerLogs/NS/absent/main"] {
        assert_eq!(answer(&reader, path).await?, 403, "{path}");
    }
    Ok(())
}
