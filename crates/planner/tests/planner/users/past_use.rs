//! Whoever has used least goes first.

use super::*;

const HALF_LIFE: Duration = Duration::from_secs(1000);

fn weighing(quota: &str) -> World {
    queue_of(quota, |queue| queue.users.half_life = Some(HALF_LIFE))
}

impl World {
    /// Runs one job alone for so many seconds.
    fn uses(&mut self, job: Job, seconds: i64) {
        let name = job.name.clone();
        assert_eq!(self.run([job]), name);
        self.now.0 += (seconds - 1) * 1000;
        self.finish(&name);
    }
}

#[test]
fn the_lighter_user_goes_first_under_every_discipline() {
    for (strategy, backfill) in DISCIPLINES {
        let mut world = weighing("1");
        world.edit_queue(|queue| (queue.strategy, queue.time.backfill) = (strategy, backfill));
        world.uses(by("ada-0", "1"), 100);
        world.uses(by("bob-0", "1"), 50);
        assert_eq!(world.run(["ada-1", "bob-2", "eve-3"].map(|it| by(it, "1"))), "eve-3", "{strategy:?} {backfill:?}");
        assert_eq!(["bob-2", "ada-1"].map(|job| world.explanation(job).position.unwrap().place), [1, 2]);
        assert_eq!(world.finish("eve-3"), "bob-2", "{strategy:?} {backfill:?}");
    }
}

#[test]
fn priority_comes_before_past_use() {
    let mut world = weighing("1");
    world.uses(by("ada-0", "1"), 100);
    assert_eq!(world.run([by("bob-1", "1"), by("ada-2", "1").priority(1)]), "ada-2");
}

#[test]
fn users_with_no_past_take_turns() {
    let jobs = ["ada-1", "ada-2", "ada-3", "ada-4", "bob-5", "bob-6", "bob-7"].map(|name| by(name, "1"));
    assert_eq!(weighing("5").run(jobs), "ada-1 bob-5 ada-2 bob-6 ada-3");
}

#[test]
fn use_counts_half_after_each_half_life() {
    let mut world = weighing("4 gpu=2");
    world.uses(by("ada-0", "1 gpu=2"), 1000);
    assert_eq!(world.past_share("ada"), 0.5);
    world.now = world.now + 2 * HALF_LIFE;
    assert_eq!(world.past_share("ada"), 0.125);

    // Less than a quarter of the use, but fresh.
    world.uses(by("bob-0", "4"), 200);
    assert_eq!(world.run([by("bob-1", "4"), by("ada-2", "4")]), "ada-2");
}

#[test]
fn a_strict_queue_changes_its_first_job_as_use_mounts() {
    let mut world = weighing("3");
    world.edit_queue(|queue| queue.strategy = QueueingStrategy::StrictFifo);
    world.uses(by("bob-0", "2"), 100);
    assert_eq!(world.run([by("ada-1", "2"), by("ada-2", "2"), by("bob-3", "1")]), "ada-1");
    assert_eq!(world.why("bob-3"), "BehindAnotherJob");
    let started = world.now;
    let admitted = (0..20).find(|_| {
        world.now = world.next_wake().expect("a wake while anything is held") - Duration::from_secs(1);
        world.plan() == "bob-3"
    });
    assert!(admitted.is_some() && (60..100).contains(&world.now.since(started).as_secs()), "{:?}", world.now);
}

#[test]
fn local_queues_are_weighed_before_their_users() {
    for (weight, expected) in [(1000, "ada-2"), (10_000, "eve-1")] {
        let config = queues(&[("q", "1"), ("side", "1")]).edit("q", |queue| queue.users.half_life = Some(HALF_LIFE));
        let config = config.edit_local("side", |it| (it.cluster_queue, it.weight) = ("q".into(), Weight(weight)));
        let mut world = World::roomy(Options::default(), config);
        world.uses(by("ada-0", "1"), 50);
        world.uses(by("bob-0", "1").queue("side"), 100);
        assert_eq!(world.run([by("eve-1", "1").queue("side"), by("ada-2", "1")]), expected);
    }
}

#[test]
fn a_local_queue_of_weight_zero_goes_last() {
    let config = queues(&[("q", "1"), ("side", "1")]).edit("q", |queue| queue.users.half_life = Some(HALF_LIFE));
    let config = config.edit_local("side", |it| (it.cluster_queue, it.weight) = ("q".into(), Weight(0)));
    let mut world = World::roomy(Options::default(), config);
    world.uses(by("ada-0", "1"), 50);
    assert_eq!(world.run([by("eve-1", "1").queue("side"), by("ada-2", "1")]), "ada-2");
}

#[test]
fn an_older_job_does_not_preempt_the_lighter_user_who_passed_it() {
    let mut world = weighing("1");
    world.edit_queue(|queue| queue.preemption.within_cluster_queue = PreemptionPolicy::LowerOrNewerEqualPriority);
    world.uses(by("ada-0", "1"), 100);
    assert_eq!([world.run([by("ada-1", "1"), by("bob-2", "1")]), world.plan()], ["bob-2", ""]);
}

#[test]
fn past_use_outlasts_a_change_of_quota() {
    let mut world = weighing("1");
    world.uses(by("ada-0", "1"), 100);
    world.edit_queue(|queue| queue.resource_groups = vec![group(&[("any", "2")])]);
    assert_eq!(world.run([by("ada-1", "2"), by("bob-2", "2")]), "bob-2");
}

#[test]
fn there_is_something_to_store_only_while_jobs_run() {
    let mut world = weighing("1");
    let stored = |world: &mut World| {
        world.now.0 += 60_000;
        let now = world.now;
        world.take_past_use(now).map(|past| past.len())
    };
    assert_eq!(stored(&mut world), None);
    world.uses(by("ada-0", "1"), 2);
    assert!(world.next_wake().is_some());
    assert_eq!([stored(&mut world), stored(&mut world)], [Some(2), None]);
    assert_eq!(world.next_wake(), None);
}

#[test]
fn a_job_counts_only_from_its_start_however_old_the_record_is() {
    let mut world = weighing("1");
    world.now = Time(0) + 100 * HALF_LIFE;
    world.run([by("ada-0", "1")]);
    let now = world.now + HALF_LIFE;
    world.restore_past_use(&[], Time(0), now);
    world.now = now;
    assert_eq!(world.past_share("ada"), 0.5);
}
