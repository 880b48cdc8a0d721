//! Queued Jobs, wrappers of both versions, and offloaded pods.

use anyhow::{Result, ensure};
use fastrand::Rng;
use roadstead_e2e::{Object, manifest};
use serde_json::json;

use super::{
    super::checker::{QUEUE_ANNOTATION, WORK_ANNOTATION},
    Soak, remove, submit, until,
};

struct Queue {
    name: &'static str,
    strategy: &'static str,
    /// What its jobs ask for: how many pods, and the CPUs of each.
    sizes: &'static [(u32, u32)],
}

/// A large job could wait for ever where small ones may pass it, and would be taken for lost.
const QUEUES: [Queue; 2] = [
    Queue { name: "physics", strategy: "StrictFIFO", sizes: &[(1, 1), (1, 2), (2, 1), (3, 1), (1, QUOTA)] },
    Queue { name: "biology", strategy: "BestEffortFIFO", sizes: &[(1, 1), (1, 1), (1, 1), (2, 1)] },
];
const QUOTA: u32 = 4;

/// Long enough that an excess of quota would show.
const SHORT_SECONDS: f32 = 2.0;
/// Long enough that a late admission which is never undone does not end by itself in time. A queue can stand still
/// behind such a job, so a brief soak has none.
const LONG_SECONDS: f32 = 10.0;

/// ConfigMaps that go along to members.
const SETTINGS_OF_JOBS: &str = "job-settings";
const SETTINGS_OF_PODS: &str = "pod-settings";

/// Makes the queues, and returns the ConfigMaps.
pub async fn prepare(soak: &Soak<'_>, scale: u32) -> Result<Vec<Object>> {
    let Soak { scene, checker, .. } = soak;
    for Queue { name, strategy, .. } in QUEUES {
        let queue = manifest::cluster_queue(name, QUOTA * scale).spec(json!({"queueingStrategy": strategy}));
        submit(scene.hub(), queue).await?;
        submit(scene.hub(), manifest::local_queue(name, name).in_namespace(&scene.namespace)).await?;
        checker.set_quota(name, QUOTA * scale);
    }
    let settings = |name| scene.submit(manifest::object("v1", "ConfigMap", name));
    Ok(vec![settings(SETTINGS_OF_JOBS).await?, settings(SETTINGS_OF_PODS).await?])
}

pub async fn job(soak: &Soak<'_>, name: &str, random: &mut Rng) -> Result<()> {
    let (job, queue) = charged_job(soak, name, random);
    let job = match random.u8(..6) {
        0 => job.spec(json!({"managedBy": "kubernetes.io/job-controller"})),
        _ => somewhere(soak, job, random),
    };
    see_it_done(soak, &submit(soak.scene.hub(), job.in_queue(queue)).await?).await
}

pub async fn wrapper(soak: &Soak<'_>, name: &str, random: &mut Rng) -> Result<()> {
    let (job, queue) = charged_job(soak, name, random);
    let wrapper = match random.bool() {
        true => soak.scene.wrapper(name, [job]),
        // Faults can hold up its pods for longer than the minute after which it would rightly start again.
        false => (soak.scene.wrapper_v1beta2(name, [job]))
            .annotate("workload.codeflare.dev.appwrapper/admissionGracePeriodDuration", "5m"),
    };
    see_it_done(soak, &submit(soak.scene.hub(), somewhere(soak, wrapper, random).in_queue(queue)).await?).await
}

pub async fn offloaded_pod(soak: &Soak<'_>, name: &str, random: &mut Rng) -> Result<()> {
    soak.checker.expect_work(name, 1);
    let pod = working(soak.scene.pod(name), SHORT_SECONDS, SETTINGS_OF_PODS, random);
    let pod = pod.annotate("multicluster.admiralty.io/elect", "");
    let proxy = submit(soak.scene.hub(), somewhere(soak, pod, random)).await?;
    ensure!(proxy.text("/spec/schedulerName") == "admiralty-proxy", "{proxy} slipped past the webhook");
    see_it_done(soak, &proxy).await
}

/// A Job that does not name its queue, and that queue.
fn charged_job(soak: &Soak<'_>, name: &str, random: &mut Rng) -> (Object, &'static str) {
    let Queue { name: queue, sizes, .. } = QUEUES[random.usize(..QUEUES.len())];
    let (pods, cpus) = sizes[random.usize(..sizes.len())];
    soak.checker.expect_work(name, pods as usize);
    let seconds = if soak.is_long && random.u8(..6) == 0 { LONG_SECONDS } else { SHORT_SECONDS };
    let job = working(soak.scene.plain_job(name).pods(pods).cpu(&cpus.to_string()), seconds, SETTINGS_OF_JOBS, random);
    (job.pod_template(json!({"metadata": {"annotations": {QUEUE_ANNOTATION: queue}}})), queue)
}

/// Its pods run for `seconds`, and up to two more. Some need `settings`.
fn working(manifest: Object, seconds: f32, settings: &str, random: &mut Rng) -> Object {
    let marks = json!({"metadata": {"annotations": {WORK_ANNOTATION: manifest.name()}}});
    let manifest = manifest.pod_template(marks).runs(&format!("sleep {:.1}", seconds + 2.0 * random.f32()));
    match random.u8(..4) {
        0 => manifest.container(json!({"envFrom": [{"configMapRef": {"name": settings}}]})),
        _ => manifest,
    }
}

/// Most work names a cluster, so that each has some when a fault strikes it.
fn somewhere(soak: &Soak<'_>, manifest: Object, random: &mut Rng) -> Object {
    match soak.scene.testbed.clusters().nth(random.usize(..4)) {
        Some(cluster) => manifest.on_cluster(&cluster.name),
        None => manifest,
    }
}

async fn see_it_done(soak: &Soak<'_>, work: &Object) -> Result<()> {
    until(soak.scene.hub(), work, "has succeeded", Object::has_succeeded).await?;
    remove(soak.scene.hub(), work).await
}
