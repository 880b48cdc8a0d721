//! Filters, sorts and cuts a list of jobs, so that a browser gets one page however long the queue is.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::live::{JobKind, JobState, QueuedJob};
use serde::de::IntoDeserializer as _;
use serde::{Deserialize, Deserializer, Serialize};

const USUAL_LIMIT: usize = 50;
const HIGHEST_LIMIT: usize = 500;
const MOST_WORDS: usize = 16;

/// The order in which states are listed.
const STATES: [JobState; 7] = {
    use JobState::*;
    [Running, Starting, Stopping, Unknown, Waiting, Failed, Succeeded]
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JobQuery {
    search: String,
    #[serde(deserialize_with = "states")]
    state: Vec<JobState>,
    kind: Option<JobKind>,
    /// A LocalQueue or a ClusterQueue.
    queue: Option<String>,
    cluster: Option<String>,
    author: Option<String>,
    sort: Sort,
    descending: bool,
    offset: usize,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Sort {
    #[default]
    State,
    Created,
    Name,
    Namespace,
    Queue,
    Author,
    Cluster,
    ExpectedStart,
}

#[derive(Serialize)]
pub struct JobPage<'a> {
    items: Vec<&'a QueuedJob>,
    total: usize,
    /// How many would match in each state, if no state were asked for.
    states: BTreeMap<String, usize>,
    queues: BTreeSet<&'a str>,
    clusters: BTreeSet<&'a str>,
    authors: BTreeSet<&'a str>,
}

impl JobQuery {
    pub fn page<'a>(&self, jobs: &[&'a QueuedJob]) -> Result<JobPage<'a>, String> {
        let (limit, search) = (self.limit.unwrap_or(USUAL_LIMIT), self.search.to_lowercase());
        let words = Vec::from_iter(search.split_whitespace());
        if limit > HIGHEST_LIMIT || words.len() > MOST_WORDS {
            return Err(format!("a page has at most {HIGHEST_LIMIT} jobs, and a search {MOST_WORDS} words"));
        }
        let mut items = Vec::from_iter(jobs.iter().copied().filter(|job| self.admits(job) && has_all(job, &words)));
        let counts = STATES.map(|state| (state.to_string(), items.iter().filter(|job| job.state == state).count()));
        items.retain(|job| self.state.is_empty() || self.state.contains(&job.state));

        let (total, order) = (items.len(), |one: &&QueuedJob, other: &&QueuedJob| self.order(one, other));
        // Only what comes before the page's end needs to be in order.
        let end = self.offset.saturating_add(limit);
        if end < total {
            items.select_nth_unstable_by(end, order);
            items.truncate(end);
        }
        items.sort_unstable_by(order);
        items.drain(..self.offset.min(items.len()));

        let (mut queues, mut clusters, mut authors) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for &job in jobs {
            queues.extend(queues_of(job));
            clusters.extend(clusters_of(job));
            authors.extend(job.author.as_deref());
        }
        let states = counts.into_iter().filter(|(_, count)| *count > 0).collect();
        Ok(JobPage { items, total, states, queues, clusters, authors })
    }

    fn admits(&self, job: &QueuedJob) -> bool {
        self.kind.is_none_or(|kind| kind == job.job_kind)
            && self.queue.as_deref().is_none_or(|queue| queues_of(job).any(|it| it == queue))
            && self.cluster.as_deref().is_none_or(|cluster| clusters_of(job).any(|it| it == cluster))
            && (self.author.is_none() || self.author == job.author)
    }

    /// No two jobs are equal in it, so pages neither overlap nor leave one out.
    fn order(&self, one: &QueuedJob, other: &QueuedJob) -> Ordering {
        let directed = |order: Ordering| if self.descending { order.reverse() } else { order };
        // What a job lacks comes last in both directions.
        macro_rules! by {
            ($($field:ident).+) => {{
                let (one, other) = (&one.$($field).+, &other.$($field).+);
                one.is_none().cmp(&other.is_none()).then_with(|| directed(one.cmp(other)))
            }};
        }
        let chosen = match self.sort {
            Sort::State => directed(progress(one).cmp(&progress(other))),
            Sort::Created => by!(metadata.creation_timestamp),
            Sort::Name => by!(metadata.name),
            Sort::Namespace => by!(metadata.namespace),
            Sort::Queue => by!(queue),
            Sort::Author => by!(author),
            Sort::Cluster => by!(cluster),
            Sort::ExpectedStart => by!(expected_start),
        };
        chosen.then_with(|| identity(one).cmp(&identity(other)))
    }
}

/// Running work first, then the queue in its order, then what ended last.
fn progress(job: &QueuedJob) -> impl Ord {
    let stage = (job.state.is_finished(), job.state == JobState::Waiting);
    (stage, job.position.unwrap_or(usize::MAX), Reverse(job.finished_at.as_ref()), &job.metadata.creation_timestamp)
}

fn identity(job: &QueuedJob) -> impl Ord {
    let metadata = &job.metadata;
    (&metadata.namespace, job.task.as_ref().map(|task| task.index), &metadata.name, job.job_kind, &metadata.uid)
}

fn queues_of(job: &QueuedJob) -> impl Iterator<Item = &str> {
    job.queue.iter().chain(&job.cluster_queue).map(String::as_str)
}

fn clusters_of(job: &QueuedJob) -> impl Iterator<Item = &str> {
    job.cluster.iter().chain(job.sweep.iter().flat_map(|sweep| &sweep.clusters)).map(String::as_str)
}

fn has_all(job: &QueuedJob, words: &[&str]) -> bool {
    if words.is_empty() {
        return true;
    }
    let own = [&job.metadata.name, &job.metadata.namespace, &job.author, &job.reason];
    let parts = own.into_iter().flatten().map(String::as_str).chain(queues_of(job)).chain(clusters_of(job));
    let text = Vec::from_iter(parts).join(" ").to_lowercase();
    words.iter().all(|word| text.contains(word))
}

fn states<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<JobState>, D::Error> {
    let list = String::deserialize(deserializer)?;
    list.split_terminator(',').map(|state| JobState::deserialize(state.into_deserializer())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn job(name: &str, mut fields: Value) -> QueuedJob {
        fields["metadata"] = json!({"namespace": "team", "name": name});
        serde_json::from_value(fields).unwrap()
    }

    fn few() -> Vec<QueuedJob> {
        vec![
            job("old", json!({"state": "Succeeded", "finishedAt": "2027-01-01T00:00:00Z", "cluster": "west"})),
            job("second", json!({"state": "Waiting", "position": 2, "queue": "gpu", "reason": "OverQuota"})),
            job("new", json!({"state": "Failed", "finishedAt": "2027-01-02T00:00:00Z", "author": "Åsa"})),
            job("top", json!({"state": "Waiting", "position": 1, "clusterQueue": "gpu"})),
            job("wide", json!({"state": "Running", "jobKind": "Sweep", "sweep": {"clusters": ["east", "west"]}})),
        ]
    }

    fn page<'a>(jobs: &'a [QueuedJob], query: &str) -> Result<JobPage<'a>, String> {
        let query: JobQuery = serde_urlencoded::from_str(query).map_err(|error| error.to_string())?;
        query.page(&Vec::from_iter(jobs))
    }

    fn names<'a>(page: &JobPage<'a>) -> Vec<&'a str> {
        page.items.iter().filter_map(|job| job.metadata.name.as_deref()).collect()
    }

    #[test]
    fn a_query_chooses_and_orders_jobs() {
        for (query, expected) in [
            ("", "wide top second new old"),
            ("descending=true&limit=2", "old new"),
            ("state=Waiting,Failed", "top second new"),
            ("queue=gpu", "top second"),
            ("cluster=west", "wide old"),
            ("kind=Sweep", "wide"),
            ("search=åSA", "new"),
            ("search=+quota++GPU", "second"),
            ("sort=author&descending=true&limit=2", "new old"),
            ("sort=name&offset=3", "top wide"),
            ("offset=18446744073709551615", ""),
        ] {
            assert_eq!(names(&page(&few(), query).unwrap()).join(" "), expected, "{query}");
        }
    }

    #[test]
    fn counts_ignore_the_state_that_is_asked_for_and_choices_every_filter() {
        let jobs = few();
        let mut page = json!(page(&jobs, "cluster=west&state=Running").unwrap());
        page["items"].take();
        let states = json!({"Running": 1, "Succeeded": 1});
        let expected = json!({
            "items": null, "total": 1, "states": states, "queues": ["gpu"], "clusters": ["east", "west"], "authors": ["Åsa"],
        });
        assert_eq!(page, expected);
    }

    #[test]
    fn pages_of_ten_thousand_jobs_that_tie_show_each_once() {
        let jobs = Vec::from_iter((0..10_000).map(|it| job(&format!("{:05}", it * 7919 % 10_000), json!({}))));
        let pages = (0..20).map(|number| page(&jobs, &format!("limit=500&offset={}", number * 500)).unwrap());
        let shown = Vec::from_iter(pages.flat_map(|page| names(&page)));
        assert_eq!(shown, Vec::from_iter((0..10_000).map(|it| format!("{it:05}"))));
    }

    #[test]
    fn a_bad_query_is_refused_by_name() {
        for (query, cause) in [("state=Asleep", "Asleep"), ("sort=size", "size"), ("limit=501", "at most 500")] {
            assert!(page(&[], query).err().unwrap().contains(cause), "{query}");
        }
    }
}
