//! Real JupyterLab behind the proxy, on a home volume.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{
    PATIENCE, Scene, eventually, eventually_within,
    labs::{self, Account, Terminal},
    manifest, skip,
};
use roadstead_sandbox::HostImage;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest as _;

use super::site;

const NOTEBOOK: &str = "notebook";
const UNUSED: [&str; 5] = ["config-", "debugpy", "jedi", "lib2to3", "test"];
const CELL: &str = "open('answer.txt', 'w').write(str(6 * 7)); print('wrote', 6 * 7)";

/// Where `make test` installs it.
fn packages() -> Option<PathBuf> {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/jupyterlab").canonicalize().ok()
}

/// Debian's Python, with those packages.
pub fn image() -> Result<Option<HostImage>> {
    let Some(packages) = packages() else { return Ok(None) };
    let python = fs::canonicalize("/usr/bin/python3")?;
    let library = Path::new("/usr/lib").join(python.file_name().context("Python has no name")?);
    let entries = |folders: &[PathBuf]| -> Result<Vec<PathBuf>> {
        let listings = folders.iter().map(fs::read_dir).collect::<Result<Vec<_>, _>>()?;
        Ok(listings.into_iter().flatten().filter_map(|entry| Some(entry.ok()?.path())).collect())
    };
    let mut programs =
        entries(&[library.join("lib-dynload"), packages.join("zmq/backend/cython"), packages.join("rpds")])?;
    programs.retain(|path| path.extension().is_some_and(|it| it == "so"));
    programs.push(python.clone());
    // A node copies the whole image for each container.
    let mut data = entries(&[library, packages])?;
    let is_unused = |name: &str| UNUSED.iter().any(|start| name.starts_with(start));
    data.retain(|path| path.exists() && !path.file_name().is_some_and(|name| is_unused(&name.to_string_lossy())));
    let links = [("/bin/python".into(), python)].into();
    Ok(Some(HostImage { name: "jupyter".into(), programs, data, links, ..HostImage::default() }))
}

pub async fn jupyterlab_runs_a_cell_and_has_its_file_in_the_next_class(scene: &Scene) -> Result<()> {
    let Some(packages) = packages() else {
        skip("JupyterLab is not installed; `make test` installs it");
        return Ok(());
    };
    let (hub, site) = (scene.hub(), site(scene).await?);
    let volume = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/var/lib/homes/one", "type": "DirectoryOrCreate"},
    });
    hub.create(manifest::object("v1", "PersistentVolume", "home").spec(volume)).await?;
    let settings = json!({
        "command": "exec python -m jupyterlab --allow-root --no-browser --ip=0.0.0.0 --IdentityProvider.token= \
            --ServerApp.base_url=/p/$ROADSTEAD_MACHINE/8888/ --LabApp.news_url= \
            --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate --LabApp.extension_manager=readonly",
        "env.PYTHONPATH": packages,
        "env.JUPYTERLAB_DIR": packages.join("share/jupyter/lab"),
        "home_size": "1Gi",
        "ready_port": "8888",
        "webinterfaces": json!([{"name": "JupyterLab", "port": 8888, "path": "/lab", "hasWebinterface": true,
            "noRewriteRootPath": true, "rewriteOriginHeader": true}]).to_string(),
    });
    hub.apply(labs::machine_type(NOTEBOOK, "jupyter", settings)).await?;
    hub.create(labs::scenario(NOTEBOOK)).await?;
    let class = |name: &str| {
        let spec = json!({"access_code": name, "restricted_bind_value": name});
        labs::event(NOTEBOOK, 1).with(json!({"metadata": {"name": name}})).spec(spec)
    };

    let first = labs::until_ready(hub, &hub.create(class("monday")).await?).await?;
    let learner = site.register("grace", "monday").await?;
    let mut browser = Browser::open(&learner, "monday").await?;
    let page = browser.call("GET", "lab", None).await?;
    ensure!(page.contains("<title>JupyterLab</title>"), "the page is {page}");
    let script = page.split('"').find_map(|word| word.strip_prefix(&browser.root).filter(|it| it.contains("/main.")));
    let script = script.context("the page has no script under the proxy's path")?.to_owned();
    ensure!(browser.call("GET", &script, None).await?.len() > 1000, "the script is cut short");
    browser.run_cell().await?;

    hub.delete(&first).await?;
    labs::until_ready(hub, &hub.create(class("tuesday")).await?).await?;
    learner.call(reqwest::Method::POST, "/auth/accesscode", &[("access_code", "tuesday")]).await?.success()?;
    eventually("the first class is over", async || {
        ensure!(labs::list(hub, "Session", "hobbyfarm.io/accesscode=monday").await?.is_empty(), "it has a session");
        // Or the API would return the learner to it.
        ensure!(learner.get("/classroom/home").await?.items("/sessions").is_empty(), "the API has not heard");
        Ok(())
    })
    .await?;
    let mut next = Browser::open(&learner, "tuesday").await?;
    ensure!(next.root != browser.root, "the next class has the same machine");
    let file: Value = serde_json::from_str(&next.call("GET", "api/contents/answer.txt", None).await?)?;
    assert_eq!(file["content"], "42");
    Ok(())
}

/// Follows redirects and keeps cookies, for one machine.
struct Browser<'a> {
    learner: &'a Account,
    /// The path that JupyterLab is under.
    root: String,
    cookies: Vec<String>,
}

impl<'a> Browser<'a> {
    /// Starts the scenario, and opens its tab as the learner UI does.
    async fn open(learner: &'a Account, code: &str) -> Result<Self> {
        let session = learner.start_eventually(NOTEBOOK, code).await?;
        let machine =
            eventually_within(2 * PATIENCE, "JupyterLab listens", async || learner.machine(&session).await).await?;
        let mut browser = Self { learner, root: format!("/p/{machine}/8888/"), cookies: Vec::new() };
        browser.send("GET", format!("/pa/{}/{machine}/8888/lab", learner.token), None).await?;
        Ok(browser)
    }

    async fn call(&mut self, method: &str, path: &str, body: Option<Value>) -> Result<String> {
        self.send(method, format!("{}{path}", self.root), body).await
    }

    async fn send(&mut self, method: &str, mut path: String, body: Option<Value>) -> Result<String> {
        let site = &self.learner.site;
        loop {
            let request = site.http.request(method.parse()?, format!("http://{}{path}", site.shell));
            let forgery_token =
                self.cookies.iter().find_map(|cookie| cookie.strip_prefix("_xsrf=")).unwrap_or_default();
            let request = request.header("cookie", self.cookies.join("; ")).header("x-xsrftoken", forgery_token);
            let request = request.header("accept", "text/html");
            let response = request.body(body.as_ref().map(Value::to_string).unwrap_or_default()).send().await?;
            let set = response.headers().get_all("set-cookie").iter();
            self.cookies.extend(set.filter_map(|cookie| Some(cookie.to_str().ok()?.split(';').next()?.to_owned())));
            match (response.status(), response.headers().get("location")) {
                (status, Some(next)) if status.is_redirection() => path = next.to_str()?.to_owned(),
                (status, _) => {
                    let text = response.text().await?;
                    ensure!(status.is_success(), "{method} answered {status}: {text}");
                    return Ok(text);
                }
            }
        }
    }

    async fn run_cell(&mut self) -> Result<()> {
        let kernel: Value = serde_json::from_str(&self.call("POST", "api/kernels", Some(json!({}))).await?)?;
        let (shell, id) = (self.learner.site.shell, kernel["id"].as_str().context("the kernel has no id")?);
        let mut request = format!("ws://{shell}{}api/kernels/{id}/channels", self.root).into_client_request()?;
        request.headers_mut().insert("cookie", self.cookies.join("; ").parse()?);
        request.headers_mut().insert("origin", format!("http://{shell}").parse()?);
        let mut channels = Terminal::open(request).await?;
        let header =
            json!({"msg_id": "1", "session": "1", "username": "", "msg_type": "execute_request", "version": "5.3"});
        let content = json!({"code": CELL, "silent": false});
        let message =
            json!({"channel": "shell", "header": header, "parent_header": {}, "metadata": {}, "content": content});
        channels.send(&message.to_string()).await?;
        channels.until("wrote 42").await.map(drop)
    }
}
