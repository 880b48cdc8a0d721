use roadstead_planner::{
    Cluster, ClusterQueue, Demand, Flavor, FlavorQuota, LabelSelector, LocalQueue, Node, Options, Pod, PodOwner,
    PodSet, PreemptionPolicy, QueueName, QuotaConfig, ResourceGroup, Resources, StopPolicy,
};

use super::*;

/// A hub of one node, and one queue in which jobs preempt those of lower priority.
struct World {
    planner: Planner,
    picture: Picture,
    now: Time,
}

fn cpus(count: u32) -> Resources {
    Resources::parse([("cpu", count.to_string().as_str())]).unwrap()
}

fn quota(count: u32) -> QuotaConfig {
    let flavors = vec![FlavorQuota { name: "any".into(), nominal: cpus(count), ..FlavorQuota::default() }];
    let mut queue = ClusterQueue {
        resource_groups: vec![ResourceGroup { covered_resources: vec!["cpu".into()], flavors }],
        namespace_selector: Some(LabelSelector::default()),
        ..ClusterQueue::default()
    };
    queue.preemption.within_cluster_queue = PreemptionPolicy::LowerPriority;
    let local = LocalQueue { cluster_queue: "main".into(), ..LocalQueue::default() };
    QuotaConfig {
        flavors: [("any".to_owned(), Flavor::default())].into(),
        cluster_queues: [("main".to_owned(), queue)].into(),
        local_queues: [(("lab".to_owned(), "main".to_owned()), local)].into(),
        ..QuotaConfig::default()
    }
}

/// A job of one pod. Among equals, they go by name.
fn job(name: &str, size: u32, priority: i32, standing: Standing) -> Sighting {
    let pods = PodSet { count: 1, requests: cpus(size), ..PodSet::default() };
    let job = Job::new(name.into(), "lab", name, Time(0), Demand { pod_sets: vec![pods], ..Demand::default() });
    Sighting { kind: "Job".into(), job: Job { queue: Some("main".into()), priority, ..job }, fault: None, standing }
}

fn word(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Admit(_) => "admit".to_owned(),
        Verdict::Preempt(victims) => victims.iter().fold("preempt".to_owned(), |all, (it, _)| format!("{all} {it}")),
        Verdict::Wait(reason) => reason.code().to_owned(),
        Verdict::Refuse(_) => "refuse".to_owned(),
        Verdict::Stop(reason) => format!("stop {}", reason.code()),
    }
}

impl World {
    fn new(node_cpus: u32, quota_cpus: u32) -> World {
        let mut planner = Planner::new(Options::default());
        planner.put_cluster(Cluster { is_hub: true, ..Cluster::new(HUB) });
        let allocatable = Resources::parse([("cpu", node_cpus.to_string().as_str()), ("pods", "110")]).unwrap();
        planner.put_node(&HUB.into(), Node { name: "n".into(), allocatable, ready: true, ..Node::default() });
        planner.set_quota(quota(quota_cpus));
        World { planner, picture: Picture::default(), now: Time(1_000_000) }
    }

    fn see(&mut self, name: &str, size: u32, priority: i32, standing: Standing) {
        self.picture.put(&mut self.planner, job(name, size, priority, standing), self.now);
    }

    fn finish(&mut self, name: &str) {
        self.picture.remove(&mut self.planner, &name.into());
    }

    fn bind(&mut self, name: &str, size: u32) {
        let owner = Some(PodOwner { job: name.into(), pod_set: None });
        let pod = Pod { namespace: "lab".into(), name: name.into(), node: "n".into(), ..Pod::default() };
        self.planner.put_pod(&HUB.into(), Pod { requests: cpus(size), owner, ..pod });
    }

    /// What a round says, so many seconds after the last.
    fn after(&mut self, seconds: u64) -> Vec<String> {
        self.now = self.now + Duration::from_secs(seconds);
        let mut news = self.picture.judge(&mut self.planner, self.now);
        news.extend(self.picture.decide(&mut self.planner, self.now));
        let line = |(job, item): (JobKey, News)| match item {
            News::Decided(verdict) => format!("{job}: {}", word(&verdict)),
            News::Agreed => format!("{job}: agreed"),
            News::Disagreed(Disagreement::Started(verdict)) => format!("{job}: started despite {}", word(&verdict)),
            News::Disagreed(Disagreement::Held(verdict)) => format!("{job}: held despite {}", word(&verdict)),
        };
        news.into_iter().map(line).collect()
    }

    /// How many jobs wait and run by the planner's books, and the millicores of quota that are used.
    fn books(&self) -> (usize, usize, u64) {
        let status = self.planner.queue_status(&QueueName::Cluster("main".into())).unwrap();
        (status.pending, status.admitted, status.usage.iter().map(|usage| usage.used).sum())
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_plan_is_told_once_and_leaves_no_trace() {
    let mut world = World::new(16, 4);
    world.see("old", 2, 0, Standing::Started);
    world.see("a", 2, 0, Standing::Waiting);
    world.see("b", 2, 0, Standing::Waiting);
    assert_eq!(world.after(0), ["a: admit", "b: QuotaShort"]);
    assert_eq!(world.books(), (2, 1, 2000));
    assert_eq!(world.after(1), NOTHING);

    world.finish("old");
    assert_eq!(world.after(1), ["b: admit"]);
    ["a", "b"].into_iter().for_each(|name| world.finish(name));
    assert_eq!(world.after(1), NOTHING);
    assert_eq!((world.books(), world.picture.entries().count()), ((0, 0, 0), 0));
}

#[test]
fn a_start_out_of_turn_is_disputed_and_then_taken_as_a_fact() {
    let mut world = World::new(16, 2);
    world.see("a", 2, 0, Standing::Waiting);
    world.see("b", 2, 0, Standing::Waiting);
    assert_eq!(world.after(0), ["a: admit", "b: QuotaShort"]);

    world.see("b", 2, 0, Standing::Started);
    assert_eq!(world.after(0), ["a: QuotaShort"]);
    assert!(world.picture.next_round().is_some_and(|due| due <= world.now + TRIAL));
    assert_eq!(world.after(1), ["b: started despite QuotaShort"]);
    assert_eq!(world.after(60), NOTHING);
    assert_eq!(world.books(), (1, 1, 2000));

    world.see("b", 2, 0, Standing::Waiting);
    assert_eq!(world.after(0), ["a: admit", "b: QuotaShort"]);
    assert!(world.picture.entries().all(|entry| entry.disagreement.is_none()));
}

#[test]
fn a_start_into_room_that_is_only_just_seen_to_be_free_is_agreed() {
    let mut world = World::new(16, 2);
    world.see("old", 2, 0, Standing::Started);
    world.see("a", 2, 0, Standing::Waiting);
    assert_eq!(world.after(0), ["a: QuotaShort"]);
    world.see("a", 2, 0, Standing::Started);
    assert_eq!(world.after(0), NOTHING);
    world.finish("old");
    assert_eq!(world.after(0), ["a: admit", "a: agreed"]);
    assert_eq!(world.after(60), NOTHING);
}

#[test]
fn a_job_that_the_rival_holds_is_disputed_once_and_only_while_it_would_start() {
    let mut world = World::new(16, 2);
    world.see("a", 2, 0, Standing::Waiting);
    assert_eq!(world.after(0), ["a: admit"]);
    assert_eq!(world.picture.next_round(), Some(world.now + PATIENCE));
    assert_eq!(world.after(9), NOTHING);
    assert_eq!(world.after(1), ["a: held despite admit"]);
    assert_eq!(world.after(60), NOTHING);

    world.planner.set_quota(quota(1));
    assert_eq!(world.after(0), ["a: NeverFitsQuota"]);
    assert!(world.picture.entries().all(|entry| entry.disagreement.is_none()));
}

#[test]
fn a_victim_stays_charged_until_the_rival_stops_it() {
    let mut world = World::new(2, 16);
    world.see("low", 2, 0, Standing::Started);
    world.bind("low", 2);
    world.see("high", 1, 9, Standing::Waiting);
    world.see("next", 1, 5, Standing::Waiting);
    let first = world.after(0);
    assert_eq!(first, ["high: preempt lab/low", "next: WaitingForVictims"]);
    for _ in 0..3 {
        assert_eq!(world.after(1), NOTHING);
        assert_eq!((world.books(), world.planner.preemption(&"low".into())), ((2, 1, 2000), None));
    }

    world.see("low", 2, 0, Standing::Waiting);
    world.planner.remove_pod(&HUB.into(), "lab", "low");
    assert_eq!(world.after(1), ["high: admit", "low: NoRoom", "next: admit"]);
}

#[test]
fn a_started_job_takes_its_nodes_once_whether_or_not_its_pods_have_come() {
    let mut world = World::new(4, 16);
    assert_eq!(world.after(0), NOTHING);
    world.see("a", 2, 0, Standing::Started);
    world.see("big", 3, 0, Standing::Waiting);
    world.see("small", 2, 0, Standing::Waiting);
    assert_eq!(world.after(0), ["a: admit", "a: agreed", "big: NoRoom", "small: admit"]);
    world.bind("a", 2);
    assert_eq!(world.after(1), NOTHING);
    assert_eq!(world.after(9), ["small: held despite admit"]);

    // From here on only its pods count, so their room is free when they end.
    world.planner.remove_pod(&HUB.into(), "lab", "a");
    assert_eq!(world.after(0), ["big: admit", "small: NoRoom"]);
}

#[test]
fn a_running_job_is_charged_to_a_queue_that_comes_later_and_drained_with_it() {
    let mut world = World::new(16, 2);
    world.planner.set_quota(QuotaConfig::default());
    world.see("a", 2, 0, Standing::Started);
    assert_eq!(world.after(0), NOTHING);
    let mut config = quota(2);
    config.cluster_queues.values_mut().for_each(|queue| queue.stop_policy = StopPolicy::HoldAndDrain);
    world.planner.set_quota(config);
    assert_eq!(world.after(1), ["a: stop ClusterQueueStopped"]);
    assert_eq!(world.after(1), NOTHING);
    assert_eq!(world.books(), (0, 1, 2000));
}

#[test]
fn a_fault_keeps_a_job_out_of_line_but_frees_nothing_that_runs() {
    let mut world = World::new(16, 2);
    world.see("runs", 2, 0, Standing::Started);
    for (name, standing) in [("runs", Standing::Started), ("waits", Standing::Waiting)] {
        let fault = Some(Invalid::Setting("no such class".to_owned()));
        world.picture.put(&mut world.planner, Sighting { fault, ..job(name, 0, 0, standing) }, world.now);
    }
    assert_eq!(world.after(0), ["waits: refuse"]);
    assert_eq!(world.books(), (0, 1, 2000));
}
