//! How long the console's API takes over a page when the queue is long, for an operator and for somebody who is bound
//! in each namespace by itself.
//!
//! There are no nodes, so every Job waits. Loads are spaced as a tab's are: back to back, they would time only caches.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use futures::future::try_join_all;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use reqwest::{Client, RequestBuilder};
use roadstead_e2e::{Cluster, Listener, NAMESPACE, Object, PATIENCE, Testbed, eventually_within, manifest};
use serde_json::{Value, json};

const QUEUE: &str = "shared";
const GROUP: &str = "support";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The calls that each page makes together.
const PAGES: [(&str, &[&str]); 3] = [
    ("job list", &["jobs"]),
    ("overview", &["clusters", "quotas", "jobs?state=Waiting&limit=5", "calendar"]),
    ("calendar", &["calendar"]),
];

/// Measures the console's API on a real control plane. Let nothing else run meanwhile.
#[derive(Parser)]
#[command(name = "console", bin_name = "cargo bench --workspace --bench console --")]
struct Args {
    /// How many Jobs wait
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    jobs: u32,
    /// How many namespaces they are spread over
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    namespaces: u32,
    /// How often each person loads each page. With fewer than 100, p99 is the slowest load
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    loads: u32,
    /// The pause before each load
    #[arg(long, value_name = "MS", default_value_t = 2000)]
    pause_ms: u64,
    /// `cargo bench` passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let testbed = Testbed::start(0).await?;
    let controller = testbed.run(&["--components=queue,console"]).await?;
    fill(&testbed.hub, &args).await?;
    let api = format!("http://{}/console/api", controller.reach(Listener::Http).await?);

    println!("{} waiting Jobs in {} namespaces, {} loads of each page", args.jobs, args.namespaces, args.loads);
    for (name, group) in [("operator", "system:masters"), ("bound-user", GROUP)] {
        let person = Person::sign_in(&testbed.hub, &api, name, group).await?;
        eventually_within(PATIENCE * 5, "every Job is seen to wait", async || {
            let page: Value = serde_json::from_str(&person.get("jobs?state=Waiting&limit=1").await?)?;
            ensure!(page["total"] == args.jobs, "{name} sees {}", page["total"]);
            Ok(())
        })
        .await?;
        for (page, paths) in PAGES {
            let mut times = Vec::new();
            for _ in 0..args.loads {
                tokio::time::sleep(Duration::from_millis(args.pause_ms)).await;
                let began = Instant::now();
                try_join_all(paths.iter().map(|path| person.get(path))).await?;
                times.push(began.elapsed().as_millis());
            }
            times.sort_unstable();
            let [median, p99] = [50, 99].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
            println!("{name}, {page}: median {median} ms, p99 {p99} ms");
        }
    }
    controller.stop().await
}

/// Makes the namespaces, each with a queue and a binding of [`GROUP`], and then the Jobs.
async fn fill(hub: &Cluster, args: &Args) -> Result<()> {
    let team = |number: u32| format!("team-{}", number % args.namespaces);
    let teams = || (0..args.namespaces).map(team);
    let binding = manifest::object(&format!("{RBAC}/v1"), "RoleBinding", GROUP).with(json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": GROUP}],
    }));
    let job = |number: u32| {
        let job = manifest::job(&format!("job-{number}")).in_namespace(&team(number));
        job.in_queue(QUEUE).spec(json!({"suspend": true}))
    };
    hub.create(manifest::cluster_queue(QUEUE, 100)).await?;
    create_all(hub, teams().map(|name| manifest::object("v1", "Namespace", &name))).await?;
    create_all(hub, teams().map(|name| manifest::local_queue(QUEUE, QUEUE).in_namespace(&name))).await?;
    create_all(hub, teams().map(|name| binding.clone().in_namespace(&name))).await?;
    create_all(hub, (0..args.jobs).map(job)).await
}

async fn create_all(hub: &Cluster, objects: impl Iterator<Item = Object>) -> Result<()> {
    stream::iter(objects).map(|object| hub.create(object)).buffer_unordered(32).map_ok(drop).try_collect().await
}

/// Somebody who is signed in.
struct Person {
    http: Client,
    api: String,
    token: String,
}

impl Person {
    async fn sign_in(hub: &Cluster, api: &str, name: &str, group: &str) -> Result<Self> {
        let link = hub.roadstead(&["console", "link", "-n", NAMESPACE, "--as", name, "--as-group", group]).await?;
        let (_, secret) = link.trim().split_once("#link=").context("the link has no secret")?;
        let http = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()?;
        let request = http.post(format!("{api}/sign-in/link")).header("content-type", "application/json");
        let session: Value = serde_json::from_str(&answer(request.body(json!({"link": secret}).to_string())).await?)?;
        let token = session["token"].as_str().context("no token came")?.to_owned();
        Ok(Self { http, api: api.to_owned(), token })
    }

    async fn get(&self, path: &str) -> Result<String> {
        let request = self.http.get(format!("{}/{path}", self.api)).bearer_auth(&self.token);
        answer(request).await.with_context(|| format!("cannot get `{path}`"))
    }
}

async fn answer(request: RequestBuilder) -> Result<String> {
    let response = request.send().await?;
    let (status, body) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "the console answered {status}: {body}");
    Ok(body)
}
