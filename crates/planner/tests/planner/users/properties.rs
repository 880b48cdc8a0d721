//! Random histories of one queue, judged from a plain log of who ran what and when.

use fastrand::Rng;

use super::*;

const USERS: [&str; 4] = ["ada", "bob", "eve", "kim"];
const CPUS: u64 = 8;
/// Samples then fall on whole seconds, and users are judged by their use two seconds ahead.
const HALF_LIFE: Duration = Duration::from_secs(50);
const AHEAD: Duration = Duration::from_secs(2);

struct Entry {
    job: Job,
    allocation: Allocation,
    end: Option<Time>,
}

struct History {
    world: World,
    queue: ClusterQueue,
    waiting: Vec<Job>,
    log: Vec<Entry>,
}

fn cpus(job: &Job) -> u64 {
    job.demand.pod_sets[0].requests.get("cpu") / 1000
}

impl History {
    fn new(rng: &mut Rng) -> Self {
        let (strategy, backfill) = DISCIPLINES[rng.usize(..DISCIPLINES.len())];
        let world = queue_of(&CPUS.to_string(), |queue| {
            (queue.strategy, queue.time.backfill) = (strategy, backfill);
            queue.users.half_life = Some(HALF_LIFE);
            queue.users.cap = UserCap(resources(["", "4", "jobs=2", "5 jobs=3"][rng.usize(..4)]));
        });
        Self { queue: world.quota().cluster_queues["q"].clone(), world, waiting: Vec::new(), log: Vec::new() }
    }

    fn running(&self) -> impl Iterator<Item = &Entry> {
        self.log.iter().filter(|entry| entry.end.is_none())
    }

    /// The integral of what a user held, each moment weighed by its age at `time`.
    fn share(&self, user: &Option<UserName>, time: Time) -> f64 {
        let weight = |at: Time| 0.5_f64.powf(time.since(at).as_secs_f64() / HALF_LIFE.as_secs_f64());
        let of = |it: &Entry| cpus(&it.job) as f64 * (weight(it.end.unwrap_or(time)) - weight(it.allocation.start));
        self.log.iter().filter(|entry| entry.job.author == *user).map(of).sum::<f64>() / CPUS as f64
    }

    fn is_within_cap(&self, job: &Job) -> bool {
        let own: Vec<u64> = self.running().filter(|it| it.job.author == job.author).map(|it| cpus(&it.job)).collect();
        let cap = &self.queue.users.cap.0;
        cap.stated("jobs").is_none_or(|most| (own.len() as u64) < most)
            && cap.stated("cpu").is_none_or(|most| own.iter().sum::<u64>() + cpus(job) <= most / 1000)
    }

    fn fits(&self, job: &Job) -> bool {
        self.running().map(|entry| cpus(&entry.job)).sum::<u64>() + cpus(job) <= CPUS
    }

    /// Whether `job` should go before `other`, beyond rounding.
    fn is_ahead(&self, job: &Job, other: &Job) -> bool {
        let [own, others] = [job, other].map(|it| self.share(&it.author, self.world.now + AHEAD));
        job.priority > other.priority || (job.priority == other.priority && own + 1e-6 < others)
    }

    fn step(&mut self, rng: &mut Rng, second: usize) {
        self.world.now.0 += 1000 * rng.i64(1..8);
        let now = self.world.now;
        for entry in self.log.iter_mut().filter(|entry| entry.end.is_none() && rng.u8(..4) == 0) {
            entry.end = Some(now);
            self.world.remove(&entry.job.key);
        }
        for user in
            USERS.into_iter().filter(|user| rng.u8(..if *user == "ada" { 1 } else { 4 }) == 0).collect::<Vec<_>>()
        {
            let job = lasting(1000, by(&format!("{user}-{second}"), &rng.u8(1..4).to_string()));
            self.waiting.push(job.priority(i32::from(rng.u8(..6) == 0)));
            self.world.submit(self.waiting[self.waiting.len() - 1].clone());
        }
        for decision in Planner::plan(&mut self.world, now, usize::MAX) {
            let Decision::Admit { job, allocation } = decision else { panic!("nothing preempts here") };
            let job = self.waiting.remove(self.waiting.iter().position(|it| it.key == job).expect("a waiting job"));
            self.check_admission(&job);
            self.log.push(Entry { job, allocation, end: None });
        }
        self.check_rest();
    }

    fn check_admission(&self, job: &Job) {
        assert!(self.fits(job) && self.is_within_cap(job), "{} is over a limit", job.key);
        let is_strict = self.queue.strategy == QueueingStrategy::StrictFifo;
        // A backfill queue holds back what would delay its first job, which has a checker of its own.
        let could_go =
            |it: &&Job| self.is_within_cap(it) && (is_strict || self.fits(it)) && self.queue.time.backfill.is_none();
        let passed = self.waiting.iter().filter(could_go).find(|other| self.is_ahead(other, job));
        assert_eq!(passed.map(|it| &it.key), None, "{} went first", job.key);
    }

    fn check_rest(&self) {
        let in_line: Vec<&Job> = self.waiting.iter().filter(|job| self.is_within_cap(job)).collect();
        let is_best_effort = (self.queue.strategy, self.queue.time.backfill) == DISCIPLINES[0];
        let is_idle = if is_best_effort {
            in_line.iter().any(|it| self.fits(it))
        } else {
            in_line.iter().all(|it| self.fits(it))
        };
        assert!(in_line.is_empty() || !is_idle, "room is left idle");
        for job in &self.waiting {
            assert_eq!(self.world.why(&job.name) == "UserCapReached", !self.is_within_cap(job), "{}", job.key);
        }
        for user in USERS {
            let (shown, expected) = (self.world.past_share(user), self.share(&Some(user.into()), self.world.now));
            assert!((shown - expected).abs() < 2e-6, "{user} has used {expected}, not {shown}");
        }
    }

    /// A new planner takes over after a pause, and knows only the objects and the last record.
    fn restart(&mut self, rng: &mut Rng) {
        let at = self.world.now + Duration::from_secs(1);
        let Some(record) = self.world.take_past_use(at) else { return };
        let mut world = queue_of("0", |queue| *queue = self.queue.clone());
        self.waiting.iter().for_each(|job| world.submit(job.clone()));
        self.running().for_each(|entry| world.restore(entry.job.clone(), entry.allocation.clone()));
        let now = at + Duration::from_secs(rng.u64(..60));
        world.restore_past_use(&record, at, now);
        world.now = now;
        self.world = world;
    }
}

#[test]
fn caps_hold_and_the_lightest_user_goes_first_across_restarts() {
    for_each_seed(|seed| {
        let mut rng = Rng::with_seed(seed);
        let mut history = History::new(&mut rng);
        for second in 0..100 {
            history.step(&mut rng, second);
            if rng.u8(..10) == 0 {
                history.restart(&mut rng);
            }
        }
        assert!(history.log.len() > 10);
    });
}
