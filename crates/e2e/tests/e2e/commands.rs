//! The commands, run by a user who has one Role in one namespace of the hub and no credentials for any member.

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Object, Scenario, Scene, eventually, manifest, scenarios};
use serde_json::{Value, json};

/// These need two members that have joined.
pub fn simulated() -> Vec<Scenario> {
    scenarios![
        a_job_is_submitted_listed_and_cancelled,
        a_file_is_submitted_and_waited_for,
        why_gives_the_position_and_what_each_cluster_lacks,
        why_gives_the_quota_that_is_short,
        another_namespace_shows_nothing,
        the_clusters_are_listed,
    ]
}

pub fn real() -> Vec<Scenario> {
    scenarios![logs_come_from_a_member, a_followed_job_gives_its_output_and_its_failure]
}

async fn a_job_is_submitted_listed_and_cancelled(scene: &Scene) -> Result<()> {
    // A job made from flags selects no nodes, so a resource that only these have keeps it to them.
    let room = json!({"pods": "110", "cpu": "4", "example.com/tape": "2"});
    scene.node_with(scene.member(1), "4", json!({"status": {"allocatable": room, "capacity": room}})).await?;
    let quota = json!([{"name": "cpu", "nominalQuota": 4}, {"name": "example.com/tape", "nominalQuota": 2}]);
    let groups =
        json!([{"coveredResources": ["cpu", "example.com/tape"], "flavors": [{"name": "any", "resources": quota}]}]);
    scene.named_queue("tapes", 0, json!({"resourceGroups": groups})).await?;
    let user = scene.user().await?;

    let flags = "--name=archive --queue=tapes --image=busybox --pods=2 --cpu=500m --resource=example.com/tape=1";
    user.roadstead(&Vec::from_iter(format!("submit {flags} -- sleep 100000").split(' '))).await?;
    let job = scene.hub().get(&scene.job("archive")).await?;
    scene.running(&job, 2).await?;
    eventually("`jobs` shows it running", async || {
        let table = user.roadstead(&["jobs"]).await?;
        let row: Vec<_> = table.lines().nth(1).unwrap_or_default().split_whitespace().collect();
        ensure!(
            ["job/archive", "tapes", "Running", "member-1", "2/2"].iter().all(|cell| row.contains(cell)),
            "{table}"
        );
        Ok(())
    })
    .await?;

    user.roadstead(&["cancel", "archive"]).await?;
    scene.until_empty(scene.member(1)).await?;
    assert!(user.roadstead_error(&["cancel", "archive"]).await?.contains("archive"));
    Ok(())
}

async fn a_file_is_submitted_and_waited_for(scene: &Scene) -> Result<()> {
    scene.queue(4).await?;
    scene.nodes(scene.member(1), 1, "4").await?;
    let user = scene.user().await?;
    let file = |job: Object| scene.testbed.write(&scene.name(job.name()), &job.0.to_string());

    let good = file(scene.wrapper("good", [scene.plain_job("good").runs("true")]))?;
    user.roadstead(&["submit", &good, "--wait"]).await?;
    let bad = file(scene.job("bad").runs("exit 1").spec(json!({"backoffLimit": 0})))?;
    assert!(user.roadstead_error(&["submit", &bad, "--wait"]).await?.contains("job/bad failed"));

    // `--wait` has a watch of its own, which may be ahead of the live API's.
    eventually("`jobs` shows how both ended", async || {
        let jobs = user.roadstead_json(&["jobs"]).await?;
        let mut states: Vec<_> = jobs.items("/items").iter().map(|job| job["state"].to_string()).collect();
        states.sort();
        ensure!(states == [r#""Failed""#, r#""Succeeded""#], "it shows {states:?}");
        Ok(())
    })
    .await
}

async fn why_gives_the_position_and_what_each_cluster_lacks(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.nodes(scene.member(1), 1, "4").await?;
    scene.queue(100).await?;
    let user = scene.user().await?;
    scene.start(scene.job("on-hub").cpu("3").on_cluster("hub"), 1).await?;
    scene.start(scene.job("on-member").cpu("1500m").on_cluster("member-1"), 1).await?;
    for job in [scene.job("a-first").cpu("4"), scene.job("b-second").pods(2).cpu("2")] {
        scene.waiting(&user.create(job).await?, "NoRoom").await?;
    }

    let why = user.roadstead_json(&["why", "b-second"]).await?;
    assert_eq!((why.count("/explanation/position"), why.count("/explanation/queueLength")), (2, 2));
    for (cluster, free, short) in [("hub", "1", "3"), ("member-1", "2500m", "1500m")] {
        let fit = why.items("/explanation/clusters").iter().find(|fit| fit["name"] == cluster).context(cluster)?;
        assert_eq!(fit["shortfalls"], json!([{"resource": "cpu", "needs": "4", "free": free, "short": short}]));
    }
    let text = user.roadstead(&["why", "a-first"]).await?;
    let figures = ["1 of 2", "cpu is short by 3 on the best node", "(needs 4, 1 free)"];
    assert!(figures.iter().all(|words| text.contains(words)), "{text}");
    Ok(())
}

async fn why_gives_the_quota_that_is_short(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "16").await?;
    let queue = scene.queue(4).await?;
    let user = scene.user().await?;
    scene.start(scene.job("first").cpu("3"), 1).await?;
    scene.waiting(&user.create(scene.job("second").cpu("3")).await?, "QuotaShort").await?;

    let why = user.roadstead_json(&["why", "second"]).await?;
    let short =
        json!({"queue": queue.name(), "flavor": "any", "resource": "cpu", "needs": "3", "free": "1", "short": "2"});
    assert_eq!(why["explanation"]["quota"], json!([short]));
    assert!(user.roadstead(&["why", "first"]).await?.contains("on hub"));
    Ok(())
}

async fn another_namespace_shows_nothing(scene: &Scene) -> Result<()> {
    let user = scene.user().await?;
    let other = scene.name("other");
    scene.hub().create_namespace(&other).await?;
    let private = scene.hub().create(scene.job("private").in_namespace(&other)).await?;
    scene.waiting(&private, "UnknownQueue").await?;

    for command in [&["jobs"][..], &["why", "private"], &["logs", "private"], &["cancel", "private"]] {
        let output = user.try_roadstead(&[command, &["-n", &other]].concat()).await?;
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""), "{command:?}: {}", output.stderr);
    }
    assert!(!user.try_roadstead(&["jobs", "-A"]).await?.stdout.contains("private"));

    let live = "/apis/live.roadstead.dev/v1alpha1";
    let jobs = format!("{live}/namespaces/{other}/queuedjobs");
    for path in [format!("{live}/queuedjobs"), format!("{jobs}/private"), format!("{jobs}/private/log"), jobs.clone()] {
        let answer = user.connection.get_json::<Value>(&path).await;
        assert!(answer.as_ref().is_err_and(|error| error.is_forbidden()), "{path}: {answer:?}");
    }
    assert_eq!(scene.hub().connection.get_json::<Object>(&jobs).await?.items("/items").len(), 1);
    Ok(())
}

async fn the_clusters_are_listed(scene: &Scene) -> Result<()> {
    let clusters = scene.user().await?.roadstead_json(&["cluster", "list"]).await?;
    let rows: Vec<_> = clusters.items("/items").iter().map(|it| json!([it["metadata"]["name"], it["ready"]])).collect();
    assert_eq!(rows, [json!(["hub", true]), json!(["member-1", true]), json!(["member-2", true])]);
    Ok(())
}

async fn logs_come_from_a_member(scene: &Scene) -> Result<()> {
    scene.queue(4).await?;
    let user = scene.user().await?;
    scene.submit(manifest::object("v1", "ConfigMap", "words").with(json!({"data": {"GREETING": "ahoy"}}))).await?;
    scene.submit(manifest::object("v1", "Secret", "words").with(json!({"stringData": {"NAME": "sailor"}}))).await?;
    let job = (manifest::job("greet").in_queue("main").on_cluster("member-1").pods(2))
        .spec(json!({"completionMode": "Indexed"}))
        .container(json!({"envFrom": [{"configMapRef": {"name": "words"}}, {"secretRef": {"name": "words"}}]}))
        .runs("echo $GREETING $NAME $JOB_COMPLETION_INDEX");

    let job = scene.succeeded(&user.create(job).await?).await?;
    assert_eq!(job.admission()["cluster"], "member-1");
    let logs = user.roadstead(&["logs", "greet"]).await?;
    assert!(logs.contains("ahoy sailor 0") && logs.contains("ahoy sailor 1"), "{logs}");
    Ok(())
}

async fn a_followed_job_gives_its_output_and_its_failure(scene: &Scene) -> Result<()> {
    scene.named_queue("default", 4, json!({})).await?;
    let user = scene.user().await?;

    let script = "echo before; sleep 1; echo after; exit 3";
    let output =
        user.try_roadstead(&["submit", "--image=busybox", "--cpu=1", "--follow", "--", "sh", "-c", script]).await?;
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), "before\nafter\n"), "{}", output.stderr);
    Ok(())
}
