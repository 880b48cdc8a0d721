//! Work goes where its volumes are.

use std::sync::Arc;

use fastrand::Rng;

use crate::world::*;

fn east() -> ClusterName {
    "east".into()
}

/// Two clusters whose nodes have the same names and labels.
fn fleet() -> World {
    let nodes = || [labelled_node("a", "4", "zone=1"), labelled_node("b", "4", "zone=2")];
    let mut world = World::new(nodes());
    world.join(Cluster { labels: labels("name=east"), ..Cluster::new("east") }, nodes());
    world
}

fn zone(name: &str) -> Option<NodeSelector> {
    Some(from_json(
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]}]}),
    ))
}

fn mounting(count: u32, cpus: &str, claims: &str) -> PodSet {
    let claim = |name: &str| Volume::Claim { name: name.to_owned(), is_read_only: false };
    constrained(count, cpus, |it| it.volumes = claims.split_whitespace().map(claim).collect())
}

fn user(name: &str, claims: &str) -> Job {
    gang(name, [mounting(1, "1", claims)])
}

fn put(world: &mut World, cluster: &str, name: &str, claim: VolumeClaim) {
    world.set_volume_claim(&cluster.into(), NAMESPACE, name, Some(claim));
}

fn shared(sharing: Sharing) -> VolumeClaim {
    VolumeClaim { sharing, ..VolumeClaim::default() }
}

fn whereabouts(world: &World, job: &str) -> String {
    format!("{}/{}", world.granted(job).cluster, world.placed(job))
}

fn said(world: &World, job: &str) -> String {
    world.reason(&job.into()).expect("a reason").to_string()
}

#[test]
fn a_job_waits_for_its_claim_and_goes_where_it_appears() {
    let mut world = fleet();
    world.set_volume_claim(&east(), "other", "data", Some(VolumeClaim::default()));
    assert_eq!(world.run([user("job", "data"), job("plain", "1")]), "plain");
    assert_eq!(
        said(&world, "job"),
        "No cluster has the job's volumes. The closest is `east`, but volume claim `data` does not exist there"
    );

    put(&mut world, "hub", "data", VolumeClaim { binding: Binding::Pending, ..VolumeClaim::default() });
    assert_eq!(world.plan(), "");
    assert!(said(&world, "job").ends_with("`hub`, but volume claim `data` is not bound to a volume there"));

    put(&mut world, "hub", "data", VolumeClaim { reach: zone("2"), ..VolumeClaim::default() });
    assert_eq!(world.plan(), "job");
    assert_eq!(whereabouts(&world, "job"), "hub/b");
}

#[test]
fn all_claims_must_be_on_one_cluster() {
    let mut world = fleet();
    for (cluster, name) in [("east", "x"), ("hub", "y"), ("hub", "z")] {
        put(&mut world, cluster, name, VolumeClaim::default());
    }
    assert_eq!(world.run([gang("job", [mounting(1, "1", "x y"), mounting(1, "1", "z")])]), "");
    assert!(said(&world, "job").ends_with("`hub`, but volume claim `x` does not exist there"));
}

#[test]
fn a_claim_is_not_called_missing_while_its_cluster_is_away() {
    let mut world = fleet();
    put(&mut world, "east", "data", VolumeClaim::default());
    world.put_cluster(Cluster { reachable: false, ..Cluster::new("east") });
    world.hide_storage(&east(), true);
    assert_eq!((world.run([user("job", "data")]), world.why("job")), (String::new(), "NoUsableCluster"));

    world.put_cluster(Cluster::new("east"));
    assert_eq!(world.run([job("plain", "1")]), "plain");
    assert_eq!(world.granted("plain").cluster, east());
    assert_eq!(
        world.explanation("job").clusters[0].verdict,
        ClusterVerdict::Excluded(Exclusion::Volume(VolumeFault::Unknown))
    );
    world.hide_storage(&east(), false);
    assert_eq!(world.plan(), "job");
}

#[test]
fn each_cluster_has_its_own_reach_for_one_name() {
    let mut world = fleet();
    put(&mut world, "east", "data", VolumeClaim { reach: zone("2"), ..VolumeClaim::default() });
    put(&mut world, "hub", "data", VolumeClaim { reach: zone("1"), ..VolumeClaim::default() });
    assert_eq!(world.run(["j", "k", "l"].map(|name| gang(name, [mounting(1, "4", "data")]))), "j k");
    assert_eq!([whereabouts(&world, "j"), whereabouts(&world, "k")], ["east/b", "hub/a"]);
    assert!(world.explanation("l").clusters[0].verdict.to_string().contains("1 out of reach of volume claim `data`"));
    assert_eq!(world.finish("k"), "l");
}

#[test]
fn a_new_volume_needs_its_class_and_is_not_bound() {
    let new = |name: &str, class: &str| {
        let volume = Volume::New { class: class.to_owned(), outlasts_attempt: false };
        gang(name, [constrained(1, "1", |it| it.volumes = vec![volume])])
    };
    let mut world = fleet();
    assert_eq!(world.run([new("fast", "ssd"), new("any", "")]), "");
    assert!(said(&world, "fast").ends_with("storage class `ssd` does not exist there"));
    assert!(said(&world, "any").ends_with("there is no default storage class there"));
    world.set_storage_classes(&hub(), [("ssd".to_owned(), zone("2"))].into());
    assert_eq!(world.plan(), "fast");
    assert_eq!(whereabouts(&world, "fast"), "hub/b");
    assert!(!world.are_bound(&hub(), NAMESPACE, new("fast", "ssd").demand.volumes()));
}

#[test]
fn a_claim_that_binds_on_first_use_is_usable_but_not_bound() {
    let (mut world, job) = (fleet(), user("job", "data"));
    put(&mut world, "hub", "data", VolumeClaim { binding: Binding::OnFirstUse, ..VolumeClaim::default() });
    assert_eq!(world.run([job.clone()]), "job");
    assert!(!world.are_bound(&hub(), NAMESPACE, job.demand.volumes()));
    put(&mut world, "hub", "data", VolumeClaim::default());
    assert!(world.are_bound(&hub(), NAMESPACE, job.demand.volumes()));
}

#[test]
fn those_who_share_a_read_write_once_claim_share_a_node() {
    let mut world = fleet();
    put(&mut world, "hub", "data", shared(Sharing::OneNode));
    world.put_pod(&hub(), pod("other", "a", "1"));
    assert_eq!(world.run([gang("wide", [mounting(5, "1", "data")])]), "");
    assert_eq!(world.why("wide"), "NeverFitsNodes");
    assert_eq!(world.run([gang("gang", [mounting(1, "1", "data"), mounting(3, "1", "data")])]), "gang");
    assert_eq!(world.placed("gang"), "b, b*3");

    assert_eq!(world.run([user("next", "data")]), "", "the planned pods hold the claim before they exist");
    assert!(world.explanation("next").clusters[1].verdict.to_string().contains("`ReadWriteOnce` claim `data`"));
    world.put_pod(&hub(), Pod { claims: vec!["data".into()], ..pod("notebook", "b", "") });
    assert_eq!(world.finish("gang"), "next");
    assert_eq!(world.placed("next"), "b", "the tighter node is not where the notebook has the claim");
}

#[test]
fn a_read_write_once_pod_claim_serves_one_job_after_another() {
    let mut world = fleet();
    put(&mut world, "hub", "data", shared(Sharing::OnePod));
    assert_eq!(world.run([user("j", "data"), user("k", "data")]), "j");
    assert_eq!(world.why("k"), "NoRoom");
    assert_eq!(world.finish("j"), "k");
}

#[test]
fn victims_are_taken_where_the_volume_is() {
    let mut world = World::new([labelled_node("a", "1", "zone=1"), labelled_node("b", "1", "zone=2")]);
    let preempting = |it: &mut ClusterQueue| it.preemption = from_json(json!({"withinClusterQueue": "LowerPriority"}));
    world.set_quota(queues(&[("q", "10")]).edit("q", preempting));
    put(&mut world, "hub", "data", VolumeClaim { reach: zone("2"), ..VolumeClaim::default() });
    assert_eq!(world.run([job("j", "1").queue("q").priority(1)]), "j");
    assert_eq!(world.run([job("k", "1").queue("q").priority(2)]), "k");
    assert_eq!(world.run([user("urgent", "data").queue("q").priority(9)]), "-k");
}

#[test]
fn a_job_returns_to_its_data_unless_that_cluster_is_gone_or_deselected() {
    let returning = |selector: &str| {
        let filter = ClusterFilter { home: Some(hub()), selector: selector.parse().unwrap(), ..Default::default() };
        user("job", "data").filter(filter)
    };
    let full_hub = || {
        let mut world = fleet();
        ["hub", "east"].iter().for_each(|cluster| put(&mut world, cluster, "data", VolumeClaim::default()));
        ["a", "b"].iter().for_each(|node| world.put_pod(&hub(), pod(node, node, "4")));
        assert_eq!(world.run([returning("")]), "");
        world
    };
    let mut world = full_hub();
    assert_eq!(world.explanation("job").clusters[0].verdict, ClusterVerdict::Excluded(Exclusion::AwayFromData(hub())));
    world.remove_pod(&hub(), NAMESPACE, "b");
    assert_eq!((world.plan(), whereabouts(&world, "job")), ("job".into(), "hub/b".into()));

    let mut world = full_hub();
    world.set_volume_claim(&hub(), NAMESPACE, "data", None);
    assert_eq!((world.plan(), world.why("job")), (String::new(), "VolumeUnavailable"));
    world.remove_cluster(&hub());
    assert_eq!(world.plan(), "job");
    assert_eq!(full_hub().run([returning("name=east")]), "job");
}

#[test]
fn a_lone_pod_is_held_to_its_volumes_too() {
    let (mut world, pod) = (fleet(), mounting(1, "1", "data"));
    put(&mut world, "hub", "data", VolumeClaim { reach: zone("2"), ..VolumeClaim::default() });
    assert_eq!(world.node_for(&hub(), NAMESPACE, &pod, world.now), Ok("b"));
    let missing = ClusterVerdict::Excluded(Exclusion::Volume(VolumeFault::Missing("data".into())));
    assert_eq!(world.node_for(&east(), NAMESPACE, &pod, world.now), Err(missing));
}

/// Claims and jobs come and go at random. No job is admitted against its claim, and none waits that could run.
#[test]
fn claims_are_kept_to_and_no_change_is_missed() {
    for_each_seed(|seed| {
        let (mut rng, mut world) = (Rng::with_seed(seed), fleet());
        let mut claims = std::collections::BTreeMap::<(&str, &str), (Option<&str>, Sharing)>::new();
        let mut jobs = Vec::<(Arc<str>, &str)>::new();
        for step in 0..120 {
            let (cluster, claim) = (["hub", "east"][rng.usize(..2)], ["x", "y", "z"][rng.usize(..3)]);
            match rng.usize(..6) {
                0 => {
                    let node = [None, Some("a"), Some("b")][rng.usize(..3)];
                    let sharing = [Sharing::Any, Sharing::OneNode, Sharing::OnePod][rng.usize(..3)];
                    let reach = node.and_then(|node| zone(if node == "a" { "1" } else { "2" }));
                    claims.insert((cluster, claim), (node, sharing));
                    put(&mut world, cluster, claim, VolumeClaim { reach, ..shared(sharing) });
                }
                1 => {
                    claims.remove(&(cluster, claim));
                    world.set_volume_claim(&cluster.into(), NAMESPACE, claim, None);
                }
                2 | 3 if !jobs.is_empty() => world.remove(&JobKey::new(jobs.remove(rng.usize(..jobs.len())).0)),
                _ => {
                    jobs.push((format!("j{step}").into(), claim));
                    world.submit(user(&format!("j{step}"), claim));
                }
            }
            let seats = |world: &World| -> Vec<(String, &str)> {
                let running = jobs.iter().filter(|(name, _)| world.allocation(&JobKey::new(name.clone())).is_some());
                running.map(|(name, claim)| (whereabouts(world, name), *claim)).collect()
            };
            let may_sit = |seats: &[(String, &str)], place: &str, claim: &str| {
                let (cluster, node) = place.split_once('/').unwrap();
                let users: Vec<_> = seats.iter().filter(|(at, it)| *it == claim && at.starts_with(cluster)).collect();
                let found = claims.iter().find(|(key, _)| **key == (cluster, claim));
                seats.iter().filter(|(at, _)| at == place).count() < 4
                    && found.is_some_and(|(_, (only, sharing))| {
                        let is_beside = *sharing == Sharing::OneNode && users.iter().any(|(at, _)| at == place);
                        only.is_none_or(|only| only == node)
                            && (*sharing == Sharing::Any || users.is_empty() || is_beside)
                    })
            };
            let mut seated = seats(&world);
            for name in world.plan().split_whitespace() {
                let (place, claim) = (whereabouts(&world, name), jobs.iter().find(|it| &*it.0 == name).unwrap().1);
                assert!(may_sit(&seated, &place, claim), "step {step}: {name} may not be at {place}");
                seated.push((place, claim));
            }
            for (name, claim) in jobs.iter().filter(|(name, _)| world.allocation(&JobKey::new(name.clone())).is_none())
            {
                let open = ["hub/a", "hub/b", "east/a", "east/b"].into_iter().find(|at| may_sit(&seated, at, claim));
                assert_eq!(open, None, "step {step}: {name} waits");
            }
        }
    });
}
