//! `roadstead simulate`, from files to figures.

use std::io::Write as _;

use anyhow::Result;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::{Outcome, roadstead, run};

const LOG: &str = include_str!("../../../simulator/tests/simulator/small.swf");

/// The log starts at 09:00 on a Monday, which is years before this Monday in summer.
const CLASS: &str = r#"
apiVersion: roadstead.dev/v1alpha1
kind: Reservation
metadata: {name: class}
spec:
  start: "2030-07-01T09:02:00+02:00"
  end: "2030-07-01T09:03:00+02:00"
  repeat: {every: Week, timeZone: Europe/Stockholm}
  podSets: [{count: 8, requests: {cpu: 500m, memory: 1Gi}}]
"#;

/// Group 2 has four processors, and the others share six.
fn quota() -> String {
    let queue = |(name, cpus): (&str, u32)| {
        let flavors = json!([{"name": "any", "resources": [{"name": "cpu", "nominalQuota": cpus}]}]);
        let spec = json!({"resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]});
        [("ClusterQueue", name.to_owned(), spec), ("LocalQueue", name.to_owned(), json!({"clusterQueue": name}))]
    };
    let flavor = ("ResourceFlavor", "any".to_owned(), json!({"nodeLabels": {"pool": "batch"}}));
    let objects = [("group-2", 4), ("default", 6)].into_iter().flat_map(queue).chain([flavor]);
    let object = |(kind, name, spec)| json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    objects.map(object).collect::<Value>().to_string()
}

/// Runs the command in a folder that has the log as `log`, with `input` on stdin.
async fn simulate(arguments: &str, log: &[u8], input: &str) -> Result<(Outcome, tempfile::TempDir)> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("log"), log)?;
    Ok((run(roadstead(&format!("simulate {arguments}")).current_dir(&folder), input).await?, folder))
}

#[tokio::test]
async fn a_log_is_read_plain_packed_or_piped() -> Result<()> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(LOG.as_bytes())?;
    let latin_1 = [b"; Acknowledge: \xc5ke\r\n", LOG.as_bytes()].concat();
    for (path, log, input) in [("log", latin_1, ""), ("log", packer.finish()?, ""), ("-", Vec::new(), LOG)] {
        let (outcome, _) = simulate(&format!("{path} --policy fifo -o json"), &log, input).await?;
        assert_eq!(outcome.stderr, "");
        let report: Value = serde_json::from_str(&outcome.success())?;
        let figures = ["jobs", "bounded_slowdown", "mean_wait_s", "max_wait_s", "utilization"];
        for (figure, expected) in figures.into_iter().zip([5.0, 4.14, 130.0, 210.0, 0.6175]) {
            assert!(report[figure].as_f64().is_some_and(|it| (it - expected).abs() < 1e-9), "{figure}: {report}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_later_reservation_is_moved_onto_the_log_and_drawn() -> Result<()> {
    let (outcome, folder) = simulate("log -f - --svg chart.svg", LOG.as_bytes(), CLASS).await?;
    let text = outcome.success();
    assert!(text.contains("balanced") && text.contains("1 of 1 window on time"), "{text}");
    let chart = std::fs::read_to_string(folder.path().join("chart.svg"))?;
    assert!(chart.contains(">Reserved<") && chart.ends_with("</svg>\n") && !chart.contains("NaN"), "{chart}");
    Ok(())
}

#[tokio::test]
async fn a_repeating_reservation_lasts_until_the_backlog_has_drained() -> Result<()> {
    let job = "1 0 -1 36000 -1 -1 -1 10 36000 -1 1 1 1 -1 -1 -1 -1 -1\n";
    let daily = CLASS.replace("every: Week", "every: Day");
    let text = simulate("log --processors 10 -f -", job.repeat(40).as_bytes(), &daily).await?.0.success();
    assert!(text.contains("20 of 20 windows on time"), "{text}");

    let once = CLASS.replace("  repeat:", "  # repeat:");
    let (outcome, _) = simulate("log --processors 10 -f -", job.as_bytes(), &once).await?;
    assert!(outcome.stderr.contains("`class` has no window in the replay, from 1970-01-01"), "{outcome:?}");
    Ok(())
}

#[tokio::test]
async fn jobs_that_asked_for_no_time_get_the_limit_of_their_queue() -> Result<()> {
    let log = "1 0 -1 100 6 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n".repeat(2);
    let limit = r#""metadata":{"annotations":{"roadstead.dev/default-time-limit":"1m"},"#;
    for (quota, wait, cut) in [(quota(), 100.0, 0), (quota().replace(r#""metadata":{"#, limit), 60.0, 2)] {
        let (outcome, _) = simulate("log --processors 10 -f - -o json", log.as_bytes(), &quota).await?;
        let report: Value = serde_json::from_str(&outcome.success())?;
        let figures = ["jobs", "jobs_without_limit", "max_wait_s", "jobs_cut"].map(|figure| &report[figure]);
        assert_eq!(json!(figures), json!([2, 2, wait, cut]));
    }
    Ok(())
}

#[tokio::test]
async fn jobs_go_to_the_queues_of_their_groups() -> Result<()> {
    let (outcome, _) = simulate("log -f - -o json", LOG.as_bytes(), &quota()).await?;
    assert!(outcome.stderr.contains("1 job could never start, the first on line 7"), "{outcome:?}");
    let report: Value = serde_json::from_str(&outcome.success())?;
    // The fourth job waits for the third, though the machine has room for it from 120 on.
    assert_eq!((&report["jobs"], &report["max_wait_s"]), (&json!(4), &json!(190.0)));
    Ok(())
}

#[tokio::test]
async fn bad_input_exits_with_1_and_names_the_cause() -> Result<()> {
    let log = |from: &str, to: &str| LOG.replace(from, to).into_bytes();
    let good = || LOG.as_bytes().to_vec();
    for (arguments, log, input, cause) in [
        ("missing", good(), String::new(), "cannot read `missing`"),
        ("log", log(" 200 4", " 2oo 4"), String::new(), "line 8: `2oo` in field 4 (run time) is not a number"),
        ("log", log("MaxProcs", "Size"), String::new(), "`--processors N`"),
        ("log", b"; MaxProcs: 4".to_vec(), String::new(), "holds no jobs"),
        ("log", b"\x1f\x8b\x08".to_vec(), String::new(), "cannot read `log`"),
        ("log", b"PK\x03\x04\x14\0\0".to_vec(), String::new(), "is not text"),
        ("log --processors 2", good(), String::new(), "wider than the machine's 2 processors"),
        ("log --policy sjf", good(), String::new(), "fifo, best-effort, easy, balanced"),
        ("- -f -", good(), String::new(), "only one file"),
        ("log -f -", good(), CLASS.replace("timeZone", "zone"), "no field `spec.repeat.zone`"),
        ("log -f -", good(), CLASS.replace("500m", "2"), "reservation `class` is refused"),
        ("log -f -", good(), CLASS.replace("cpu: 500m, ", ""), "request no cpu"),
        ("log -f -", good(), quota().replace("default", "rest"), "no LocalQueue `group-1` or `default`"),
        ("log -f -", good(), quota().replacen("\"any\"", "\"none\"", 1), "ResourceFlavor `none` does not exist"),
    ] {
        simulate(arguments, &log, &input).await?.0.refusal(cause);
    }
    Ok(())
}
