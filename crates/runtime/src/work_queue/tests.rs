use Urgency::{Routine, Urgent};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

type Queue = WorkQueue<&'static str>;

/// Runs `queue` for `time`, with a handler that takes a second and is told how often it has seen the key before.
/// Returns each key with the millisecond at which work on it began.
async fn run(
    queue: &Queue,
    workers: usize,
    time: Duration,
    outcome: fn(&str, usize) -> Outcome,
) -> Vec<(&'static str, u128)> {
    let (start, shutdown, log) = (Instant::now(), Shutdown::new(), Mutex::new(Vec::new()));
    let work = queue.run(workers, &shutdown, |key| {
        let earlier = log.lock().iter().filter(|(seen, _)| *seen == key).count();
        log.lock().push((key, start.elapsed().as_millis()));
        async move {
            tokio::time::sleep(SECOND).await;
            outcome(key, earlier)
        }
    });
    tokio::join!(work, tokio::time::sleep(time).map(|()| shutdown.request()));
    log.into_inner()
}

fn queue_of(keys: &[(&'static str, Urgency)]) -> Queue {
    let queue = Queue::new();
    keys.iter().for_each(|&(key, urgency)| queue.add(key, urgency));
    queue
}

#[tokio::test(start_paused = true)]
async fn requests_collapse_and_urgent_ones_go_first() {
    let queue =
        queue_of(&[("a", Routine), ("b", Routine), ("a", Routine), ("c", Urgent), ("b", Urgent), ("c", Routine)]);
    assert_eq!(run(&queue, 1, HOUR, |_, _| Ok(None)).await, [("c", 0), ("b", 1000), ("a", 2000)]);
    assert!(queue.0.state.lock().keys.is_empty());
}

#[tokio::test(start_paused = true)]
async fn routine_work_leaves_workers_free() {
    let queue = queue_of(&[("a", Routine), ("b", Routine)]);
    queue.add_after("late", SECOND / 2, Urgent);
    assert_eq!(run(&queue, 4, HOUR, |_, _| Ok(None)).await, [("a", 0), ("late", 500), ("b", 1000)]);
}

#[tokio::test(start_paused = true)]
async fn a_key_added_while_it_runs_waits_and_runs_again() {
    let queue = queue_of(&[("a", Urgent)]);
    queue.add_after("a", SECOND / 2, Urgent);
    assert_eq!(run(&queue, 4, HOUR, |_, _| Ok(None)).await, [("a", 0), ("a", 1000)]);
}

#[tokio::test(start_paused = true)]
async fn the_earliest_timer_wins_and_the_handler_sets_the_next() {
    let queue = Queue::new();
    for delay in [9 * SECOND, 3 * SECOND, Duration::MAX] {
        queue.add_after("a", delay, Routine);
    }
    let once_more = |_: &str, earlier| Ok((earlier == 0).then_some(20 * SECOND));
    assert_eq!(run(&queue, 1, HOUR, once_more).await, [("a", 3000), ("a", 24_000)]);
}

#[tokio::test(start_paused = true)]
async fn a_distant_deadline_keeps_a_key_only_while_its_handler_asks_again() {
    let queue = queue_of(&[("a", Urgent)]);
    let until_deleted = |_: &str, earlier| Ok((earlier < 2).then_some(168 * HOUR));
    assert_eq!(run(&queue, 1, 3 * HOUR, until_deleted).await, [("a", 0), ("a", 3_601_000), ("a", 7_202_000)]);
    assert!(queue.0.state.lock().keys.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_backs_off_and_a_panic_harms_no_other() {
    let queue = queue_of(&[("panics", Urgent), ("fails", Urgent), ("works", Urgent)]);
    let log = run(&queue, 4, HOUR, |key, earlier| match (key, earlier) {
        ("panics", 0) => panic!("as this test intends"),
        ("fails", 0..8) => Err(anyhow!("not yet")),
        _ => Ok(None),
    })
    .await;
    let starts = |wanted| log.iter().filter(|(key, _)| *key == wanted).map(|(_, at)| *at).collect::<Vec<_>>();
    assert_eq!((starts("works").len(), starts("panics").len(), starts("fails").len()), (1, 2, 9));
    for (failures, pair) in starts("fails").windows(2).enumerate() {
        let (pause, step) = (pair[1] - pair[0] - 1000, 50 << failures);
        assert!((step / 2..=step + 1).contains(&pause), "{pause} ms after failure {failures}");
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_what_is_in_flight_and_starts_nothing() {
    let (queue, start) = (queue_of(&[("a", Urgent), ("b", Urgent)]), Instant::now());
    assert_eq!(run(&queue, 1, SECOND / 2, |_, _| Ok(None)).await, [("a", 0)]);
    assert_eq!(start.elapsed(), SECOND);
}
