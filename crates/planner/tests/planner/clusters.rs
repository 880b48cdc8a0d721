//! Which cluster a job is given.

use crate::world::*;

fn elastic(name: &str, ceiling: &str) -> Cluster {
    Cluster { elastic: Some(Elastic { ceiling: resources(ceiling) }), ..Cluster::new(name) }
}

fn clusters_of<const N: usize>(world: &World, jobs: [&str; N]) -> [String; N] {
    jobs.map(|job| world.granted(job).cluster.to_string())
}

#[test]
fn work_spills_over_by_preference_then_name() {
    let mut world = World::new([node("n", "1")]);
    world.join(Cluster { preference: 1, ..Cluster::new("west") }, [node("n", "1")]);
    world.join(Cluster::new("east"), [node("n", "1")]);
    assert_eq!(world.run(["a", "b", "c", "d"].map(|name| job(name, "1"))), "a b c");
    assert_eq!(clusters_of(&world, ["a", "b", "c"]), ["west", "east", "hub"]);
}

#[test]
fn a_job_is_never_split_between_clusters() {
    let mut world = World::new([node("n", "1")]);
    world.join(Cluster::new("east"), [node("n", "1")]);
    assert_eq!(world.run([gang("job", [pods(2, "1")])]), "");
}

#[test]
fn a_cluster_can_be_ruled_out() {
    let (east, any) = (|| Cluster::new("east"), ClusterFilter::default);
    let closed = |default_access| Cluster { default_access, ..east() };
    for (cluster, filter, expected) in [
        (Cluster { reachable: false, ..east() }, any(), Exclusion::Unreachable),
        (Cluster { leaving: true, ..east() }, any(), Exclusion::Leaving),
        (closed(NamespaceAccess::Forbidden), any(), Exclusion::NamespaceForbidden),
        (closed(NamespaceAccess::Missing), any(), Exclusion::NamespaceMissing),
        (east(), ClusterFilter { hub_only: true, ..any() }, Exclusion::HubOnly),
        (east(), ClusterFilter { selector: "region=eu".parse().unwrap(), ..any() }, Exclusion::NotSelected),
        (east(), ClusterFilter { avoid: ["east".into()].into(), ..any() }, Exclusion::Avoided),
        (east(), ClusterFilter { kinds: ["RayJob".into()].into(), ..any() }, Exclusion::KindNotServed("RayJob".into())),
    ] {
        let mut world = World::new([]);
        world.remove_cluster(&hub());
        world.join(cluster, [node("n", "1")]);
        assert_eq!(world.run([job("job", "1").filter(filter)]), "", "{expected}");
        assert_eq!(world.why("job"), "NoUsableCluster");
        assert_eq!(world.explanation("job").clusters[0].verdict, ClusterVerdict::Excluded(expected));
    }
}

#[test]
fn a_job_starts_once_its_namespace_exists_on_a_member() {
    let mut world = World::new([]);
    world.join(Cluster { default_access: NamespaceAccess::Missing, ..Cluster::new("east") }, [node("n", "1")]);
    assert_eq!(world.run([job("job", "1")]), "");
    world.set_namespace_access(&"east".into(), NAMESPACE, Some(NamespaceAccess::Usable));
    assert_eq!(world.plan(), "job");
}

#[test]
fn an_elastic_cluster_grows_up_to_its_ceiling() {
    let mut world = World::new([node("n", "2")]);
    world.join(elastic("cloud", "6"), [node("n", "2")]);
    assert_eq!(world.run(["a", "b", "c", "d", "e"].map(|name| job(name, "2"))), "a b c d");
    assert_eq!(clusters_of(&world, ["a", "b", "c", "d"]), ["cloud", "hub", "cloud", "cloud"]);
    assert_eq!([world.placed("a"), world.placed("c")], ["n", ""]);
    assert_eq!(
        world.explanation("e").clusters[0].verdict.to_string(),
        "under its ceiling, cpu is short by 2 (needs 2, has 0)"
    );

    // The pods of `d` will take the node that comes free, so `e` is not pinned to it.
    assert_eq!(world.finish("a"), "e");
    assert_eq!(world.placed("e"), "");
}

#[test]
fn a_namespace_quota_counts_each_pod_once() {
    let quota = |used| ResourceQuota {
        namespace: NAMESPACE.into(),
        name: "cap".into(),
        hard: resources("requests.cpu=4 secrets=0"),
        used: resources(used),
    };
    let mut world = World::new([node("n", "100")]);
    world.put_pod(&hub(), pod("foreign", "n", "1"));
    world.put_resource_quota(&hub(), quota("requests.cpu=1"));
    assert_eq!(world.run([job("a", "2"), job("b", "2")]), "a", "its pod counts before it is created");
    assert_eq!(world.why("b"), "NamespaceQuotaShort");

    world.put_resource_quota(&hub(), quota("requests.cpu=3"));
    assert_eq!(world.run([job("c", "1")]), "c", "and not twice once it is");

    world.remove(&"a".into());
    assert_eq!(world.plan(), "", "the cluster still reports it");
    world.put_resource_quota(&hub(), quota("requests.cpu=2"));
    assert_eq!(world.plan(), "b");
}

#[test]
fn a_namespace_quota_can_limit_limits_and_pods() {
    for hard in ["limits.memory=3Gi", "pods=1", "count/pods=1", "cpu=1", "requests.gpu=1"] {
        let mut world = World::new([node("n", "100 gpu=8")]);
        world.put_resource_quota(
            &hub(),
            ResourceQuota { namespace: NAMESPACE.into(), hard: resources(hard), ..ResourceQuota::default() },
        );
        let set = PodSet { limits: resources("memory=2Gi"), ..pods(1, "1 gpu=1") };
        assert_eq!(world.run([gang("a", [set.clone()]), gang("b", [set])]), "a", "{hard}");
    }
}
