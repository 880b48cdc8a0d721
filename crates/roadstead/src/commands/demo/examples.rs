//! The files of the repository's `examples/` folder. They are built in, so that the demo runs anywhere.

/// One file.
pub struct Example {
    pub path: &'static str,
    pub text: &'static str,
    pub jobs: &'static [ExampleJob],
}

/// A job in an example.
pub struct ExampleJob {
    pub name: &'static str,
    /// What its containers print, if they really run.
    pub prints: &'static [&'static str],
}

macro_rules! example {
    ($path:literal $(, $name:literal prints $prints:expr)*) => {
        Example {
            path: $path,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../", $path)),
            jobs: &[$(ExampleJob { name: $name, prints: &$prints }),*],
        }
    };
}

pub static QUOTA: Example = example!("examples/quota.yaml");

/// These take every CPU of the fleet.
pub static FIRST: [Example; 3] = [
    example!("examples/words.yaml", "words" prints ["the commonest word is ships, 3 times"]),
    example!("examples/primes.yaml", "primes" prints [
        "168 primes from 1 to 1000",
        "135 primes from 1001 to 2000",
        "127 primes from 2001 to 3000",
        "120 primes from 3001 to 4000"
    ]),
    example!("examples/pi.yaml", "pi" prints ["pi is about 3.14"]),
];

/// These come while the fleet is full.
pub static LATER: [Example; 2] = [
    example!("examples/sweep.yaml", "sweep-1" prints ["tried a rate of 0.1"], "sweep-2" prints ["tried a rate of 0.2"]),
    example!("examples/urgent.yaml", "urgent" prints ["made the deadline"]),
];

/// A Deployment that is offloaded, and its Service.
pub static WEB: Example = example!("examples/web.yaml");

/// A queued Job on a calendar.
pub static SCHEDULE: Example = example!("examples/schedule.yaml");

/// Jobs that fill the fleet before the class.
pub static BUSY: Example =
    example!("examples/labs/busy.yaml", "long-1" prints [], "long-2" prints [], "long-3" prints []);

/// The class, whose times the demo sets.
pub static CLASS: Example = example!("examples/labs/class.yaml");

/// Where its machines come from.
pub static ENVIRONMENT: Example = example!("examples/labs/environment.yaml");

/// The files of its scenario.
static SCENARIO: [Example; 4] = [
    example!("examples/labs/first-steps/scenario.yml"),
    example!("examples/labs/first-steps/content/step-1.md"),
    example!("examples/labs/first-steps/content/step-2.md"),
    example!("examples/labs/first-steps/content/step-3.md"),
];

/// Every file.
pub fn all() -> impl Iterator<Item = &'static Example> {
    manifests().chain(&SCENARIO)
}

fn manifests() -> impl Iterator<Item = &'static Example> {
    [&QUOTA, &SCHEDULE, &WEB, &BUSY, &CLASS, &ENVIRONMENT].into_iter().chain(&FIRST).chain(&LATER)
}

/// The jobs of [`FIRST`] and [`LATER`], in the order of submission.
pub fn jobs() -> impl Iterator<Item = &'static ExampleJob> {
    FIRST.iter().chain(&LATER).flat_map(|example| example.jobs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest;

    #[test]
    fn the_jobs_listed_are_those_in_the_files() {
        for example in manifests() {
            let documents = manifest::parse(example.path, example.text.as_bytes()).unwrap();
            let objects = documents.iter().map(|document| &document.object);
            let jobs = objects.filter(|object| object["kind"] == "Job" || object["kind"] == "AppWrapper");
            let found = Vec::from_iter(jobs.map(|job| job["metadata"]["name"].as_str().unwrap()));
            assert_eq!(found, Vec::from_iter(example.jobs.iter().map(|job| job.name)), "{}", example.path);
        }
    }
}
