//! What needs no cluster.

use anyhow::Result;
use roadstead_api::CustomResourceDefinition;

use crate::{roadstead, run};

#[tokio::test]
async fn flags_make_a_whole_job() -> Result<()> {
    let arguments = "submit --dry-run -o yaml -n lab --image example.com/lab/train:2 --pods 4 --cpu 1.5 --memory 4Gi \
                     --gpu 1 --resource ephemeral-storage=1Gi -q gpu --priority-class high --cluster east \
                     --time-limit 1h30m --reservation class --no-borrow -e SEED=1 -e DEBUG=no -- python train.py --fast";
    insta::assert_snapshot!(run(&mut roadstead(arguments), "").await?.success());
    Ok(())
}

#[tokio::test]
async fn flags_make_a_whole_reservation() -> Result<()> {
    let arguments = "reserve class --dry-run -n lab --start 2127-01-07T09:00 --for 3h --time-zone europe/stockholm \
                     --repeat tue,thu --until 2127-06-01 --except 2127-04-01 --pods 20 --cpu 2 --memory 4Gi \
                     --node-selector pool=lab -q teaching --cluster east --release-after 15m";
    insta::assert_snapshot!(run(&mut roadstead(arguments), "").await?.success());
    Ok(())
}

#[tokio::test]
async fn a_reservation_that_most_pods_could_not_join_gets_a_warning() -> Result<()> {
    let warning =
        |what, flags| format!("warning: no {what} is reserved, so a pod that requests any cannot join; pass {flags}\n");
    for (room, expected) in [
        ("--gpu 1", warning("cpu or memory", "`--cpu` and `--memory`")),
        ("--cpu 1", warning("memory", "`--memory`")),
        ("--gpu 1 --cpu 1 --memory 1Gi", String::new()),
        ("--maintenance n1", String::new()),
    ] {
        let outcome = run(&mut roadstead(&format!("reserve a --dry-run --start +1h --for 1h {room}")), "").await?;
        assert_eq!((outcome.status, outcome.stderr), (0, expected), "{room}");
    }
    Ok(())
}

#[tokio::test]
async fn bad_input_exits_with_1_and_names_the_cause() -> Result<()> {
    for (arguments, cause) in [
        ("submit", "required arguments"),
        ("submit --cpu 1", "required arguments"),
        ("submit job.yaml --cpu 1", "cannot be used with"),
        ("submit job.yaml -- true", "cannot be used with"),
        ("submit missing.yaml", "cannot read `missing.yaml`"),
        ("submit -", "standard input holds no objects"),
        ("submit --image a --cpu 1E", "too large"),
        ("submit --image a --cpu -1", "must not be negative"),
        ("submit --image a --gpu 0.5", "whole number"),
        ("submit --image a --memory 4GB", "optional suffix"),
        ("submit --image a --memory 512m", "write `512Mi`"),
        ("submit --image a --cpu 1 --resource cpu=2", "requested twice"),
        ("submit --image a --pods 0", "not in 1.."),
        ("submit --image a --time-limit 2d", "is not a duration"),
        ("submit --image a --time-limit 0", "above zero"),
        ("submit --image a --env SEED", "KEY=VALUE"),
        ("submit --image a --queue a/b", "up to 63 letters"),
        ("submit --image a --reservation Class", "lower-case"),
        ("reserve a --start +1h --cpu 1", "--for"),
        ("reserve a --start +1h --for 1h", "nothing to reserve"),
        ("reserve a --start tomorrow --for 1h --cpu 1", "`2027-01-05 09:00`"),
        ("reserve a --start 2020-01-01 --for 1h --cpu 1", "has passed"),
        ("reserve a --start +2h --end +1h --cpu 1", "must close"),
        ("reserve a --start 9999-12-29 --for 999h --cpu 1", "out of range"),
        ("reserve a --start +1h --for 30h --cpu 1 --repeat daily --time-zone UTC", "overlap"),
        ("reserve a --start +1h --for 1h --cpu 1 --until 2099-01-01", "--repeat"),
        ("reserve a --start +1h --for 1h --cpu 1 --maintenance n1", "cannot be used with"),
        ("calendar --time-zone Mars/Olympus", "is not a time zone"),
        ("calendar --days 0", "not in 1..=366"),
        ("cancel reservation/", "lower-case"),
        ("why pod/a", "KIND/NAME"),
        ("submit --image a --array 0-9%0", "from 1 to 5000"),
        ("cancel grid_9-0", "runs backwards"),
        ("jobs", "cannot find the hub"),
        ("cluster add east", "--member-kubeconfig"),
        ("crds --components nothing", "possible values"),
    ] {
        run(&mut roadstead(arguments), "").await?.refusal(cause);
    }
    Ok(())
}

#[tokio::test]
async fn the_printed_definitions_read_back_the_same() -> Result<()> {
    let printed = run(&mut roadstead("crds --components queue,queue"), "").await?.success();
    let mut expected = roadstead_api::crds();
    expected.sort_by_key(|definition| definition.metadata.name.clone());
    for definition in &mut expected {
        let annotations = definition.metadata.annotations.get_or_insert_default();
        annotations.insert("roadstead.dev/version".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    }
    assert!(serde_saphyr::from_multiple::<CustomResourceDefinition>(&printed)? == expected);
    Ok(())
}

#[tokio::test]
async fn a_closed_pipe_ends_the_command_quietly() -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    drop(reader);
    let outcome = run(roadstead("crds").stdout(writer), "").await?;
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    Ok(())
}
