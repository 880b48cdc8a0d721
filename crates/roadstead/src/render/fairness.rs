//! Who holds what within each queue, and who holds GPUs outside them.

use roadstead_api::live::{Quota, QuotaUser, UnqueuedUse};
use roadstead_planner::JOBS;

use super::{amount, amounts, or_none};
use crate::output::Table;

/// The users of every queue that has caps or weighs past use. It is empty if there are none.
pub fn users(roots: &[Quota]) -> String {
    fn rows(quota: &Quota) -> Vec<[String; 6]> {
        let own = quota.users.iter().map(|user| {
            [
                or_none(quota.metadata.name.as_ref()),
                user.name.clone().unwrap_or_else(|| "(no author)".to_owned()),
                user.waiting.to_string(),
                user.admitted.to_string(),
                or_none(user.past_use.map(percent)),
                or_none(against_cap(user)),
            ]
        });
        own.chain(quota.children.iter().flat_map(rows)).collect()
    }
    table(["QUEUE", "USER", "WAITING", "ADMITTED", "PAST USE", "USED/CAP"], roots.iter().flat_map(rows).collect())
}

/// `cpu=3/8,jobs=2/10`.
fn against_cap(user: &QuotaUser) -> Option<String> {
    let entries = user.cap.iter().map(|(resource, cap)| {
        let used = match user.used.get(resource) {
            _ if resource == JOBS => user.admitted.to_string(),
            Some(used) => amount(resource, used),
            None => "0".to_owned(),
        };
        format!("{resource}={used}/{}", amount(resource, cap))
    });
    entries.reduce(|list, entry| format!("{list},{entry}"))
}

/// The GPUs for which no quota was charged. It is empty if there are none.
pub fn unqueued(all: &[UnqueuedUse]) -> String {
    let row = |UnqueuedUse { metadata, pods, gpus, .. }: &UnqueuedUse| {
        let [namespace, cluster] = [&metadata.namespace, &metadata.name].map(|name| or_none(name.as_ref()));
        [namespace, cluster, pods.to_string(), or_none(amounts(gpus, "=", ","))]
    };
    table(["NAMESPACE", "CLUSTER", "PODS", "UNQUEUED GPUS"], all.iter().map(row).collect())
}

/// A week's half-life makes small shares common, and they still decide the order.
pub(super) fn percent(share: f64) -> String {
    format!("{:.*}%", if share < 0.1 { 2 } else { 0 }, share * 100.0)
}

fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut table = Table::new(headings);
    rows.into_iter().for_each(|row| table.row(row));
    table.take()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::tests::fixture;

    fn cells(text: &str) -> Vec<String> {
        text.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    #[test]
    fn users_are_shown_against_their_caps_at_any_depth() {
        let roots: Vec<Quota> = fixture(
            "
- metadata: {name: campus}
  children:
  - metadata: {name: vision}
    users:
    - {waiting: 1, pastUse: 0.0004}
    - {name: ada, waiting: 7, admitted: 2, used: {cpu: 3, pods: 2}, cap: {cpu: 8, jobs: 2, a/gpu: 1}, pastUse: 0.418}
",
        );
        let expected = ["vision (no author) 1 0 0.04% -", "vision ada 7 2 42% a/gpu=0/1,cpu=3/8,jobs=2/2"];
        assert_eq!(cells(&users(&roots)), expected);
        assert_eq!(users(&[Quota::default()]), "");
    }

    #[test]
    fn unqueued_gpus_are_shown_by_namespace_and_cluster() {
        let all: Vec<UnqueuedUse> = fixture("[{metadata: {namespace: lab, name: east}, pods: 2, gpus: {a/gpu: 3}}]");
        assert_eq!(cells(&unqueued(&all)), ["lab east 2 a/gpu=3"]);
        assert_eq!(unqueued(&[]), "");
    }
}
