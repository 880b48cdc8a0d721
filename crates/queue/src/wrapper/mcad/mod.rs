//! AppWrapper v1beta1, by MCAD's rules.

mod items;
mod rules;
mod status;

use std::time::Duration;

use anyhow::Result;
use roadstead_api::names::DEFAULT_QUOTA_LEAF;
use roadstead_api::workload::AppWrapperStatus;
use roadstead_api::workload::v1beta1::{Scheduling, State, condition, reason};
use roadstead_ledger::PodPhase;
use roadstead_planner::{Labels, Reason};
use serde_json::{Map, Value, json};

pub(super) use self::items::contents;
use self::status::History;
use super::{Contents, Deployment, Wrapper, deploy, hopeless};
use crate::admission::{Admission, Stop, Then};
use crate::attempt::{Attempt, Item, Refusal};
use crate::clock::seconds;
use crate::lifecycle::{Lifecycle, Why};
use crate::reader::Reader;
use crate::turn::{Turn, Write};
use crate::workload::{Body, Invalid, Needs, Reading, Request, Stage};

pub(crate) struct Mcad {
    pub status: AppWrapperStatus,
    items: Vec<Item>,
    /// For each item, the condition types of which any one ends it.
    endings: Vec<Vec<String>>,
    /// For each pod set, how many of its pods must succeed.
    completions: Vec<Option<u32>>,
    scheduling: Scheduling,
    priority: i32,
    labels: Labels,
}

pub(super) fn read(reader: &Reader, wrapper: Wrapper, contents: Result<Contents, Invalid>) -> Reading {
    let Wrapper { metadata, spec, status, .. } = wrapper;
    let (status, scheduling) = (status.unwrap_or_default(), spec.scheduling_spec.unwrap_or_default());
    let stage = match status.state {
        Some(State::Completed | State::Failed | State::Deleted) => Stage::Finished,
        // MCAD sent it to an agent's MCAD, whose copy is out of our hands.
        _ if status.is_dispatched && !metadata.is_admitted() => Stage::Foreign,
        // MCAD dispatched it before Roadstead took over.
        _ if is_deployed(&status) => Stage::Direct,
        _ => Stage::Waiting,
    };
    let request = contents.as_ref().map_err(Invalid::clone).and_then(|contents| {
        let time_limit = Some(seconds(scheduling.dispatch_duration.limit)).filter(|limit| !limit.is_zero());
        let request = metadata.request(reader, Needs { time_limit, pod_priority_class: None, ..contents.needs() })?;
        let priority = if metadata.names_priority_class() { request.priority } else { spec.priority };
        Ok(Request { priority, slope: spec.priority_slope, quota_labels: metadata.labels.clone(), ..request })
    });
    let items = spec.resources.iter().flat_map(|resources| &resources.generic_items);
    let body = Mcad {
        status,
        endings: items.map(|item| rules::endings(&item.completion_status)).collect(),
        items: contents.as_ref().map(Contents::items).unwrap_or_default(),
        completions: contents.map(|contents| contents.completions).unwrap_or_default(),
        scheduling,
        priority: request.as_ref().map_or(spec.priority, |request| request.priority),
        labels: metadata.labels.clone(),
    };
    Reading { metadata, stage, request, body: Body::Mcad(Box::new(body)) }
}

/// Whether its items were created. MCAD sets `canrun` first, and may have stopped there.
fn is_deployed(status: &AppWrapperStatus) -> bool {
    status.can_run && matches!(status.state, Some(State::Running | State::RunningHoldCompletion))
}

impl Mcad {
    /// The status, to be carried on from.
    fn history(&self, turn: &Turn<'_>) -> History {
        History::resume(&self.status, self.priority, turn.clock.now)
    }

    async fn write(&self, turn: &Turn<'_>, history: History) -> Result<Write> {
        turn.write_status(&self.status, &history.status).await
    }

    /// Labels that put the wrapper on the default leaf of each quota tree that it does not mention.
    fn missing_leaves(&self, turn: &Turn<'_>) -> Map<String, Value> {
        if turn.workload.queue.is_some() {
            return Map::new();
        }
        turn.queue.ledger.read(|planner| {
            let missing = planner.tree_names().into_iter().filter(|tree| !self.labels.contains_key(*tree));
            missing.map(|tree| (tree.to_owned(), DEFAULT_QUOTA_LEAF.into())).collect()
        })
    }

    /// Whether some item says how it ends, and every such item has ended.
    async fn have_items_ended(&self, attempt: &Attempt<'_>) -> Result<bool> {
        let mut verdict = None;
        for (item, endings) in attempt.admission.items.iter().zip(&self.endings).filter(|(_, it)| !it.is_empty()) {
            let has_ended = attempt.find(item).await?.is_some_and(|it| rules::has_ended(endings, &it.conditions()));
            verdict = Some(verdict.unwrap_or(true) && has_ended);
        }
        Ok(verdict.unwrap_or(false))
    }

    fn give_back_room(&self, attempt: &Attempt<'_>) {
        for (index, completions) in self.completions.iter().enumerate() {
            let succeeded =
                attempt.pods.iter().filter(|pod| pod.pod_set == Some(index) && pod.phase == PodPhase::Succeeded);
            if let (Some(completions), succeeded @ 1..) = (completions, succeeded.count()) {
                attempt.shrink(index, completions.saturating_sub(succeeded.try_into().unwrap_or(u32::MAX)));
            }
        }
    }
}

impl Lifecycle for Mcad {
    async fn wait(&self, turn: &Turn<'_>, why: &Why) -> Result<()> {
        let mut history = self.history(turn);
        let failure = match rules::overrun(&self.scheduling, &self.status, &turn.clock) {
            Some(message) => Some((reason::DISPATCH_DEADLINE_EXCEEDED, message)),
            None => hopeless(turn, why, &self.items).await?.map(|message| (reason::ITEM_CREATION_FAILURE, message)),
        };
        if let Some((reason, message)) = failure {
            history.end(State::Failed, condition::FAILED, reason, &message);
            if self.write(turn, history).await? == Write::Done {
                turn.warn("Failed", &message);
            }
            return Ok(());
        }
        let (_, message) = why.describe(turn.workload.requeue.as_deref());
        match why {
            Why::Planner(Reason::BehindAnotherJob) => {
                history.step(condition::QUEUEING, reason::AWAITING_HEAD_OF_LINE, &message)
            }
            Why::Planner(Reason::BackingOff) => {
                history.step(condition::BACKOFF, reason::PREEMPTION_TRIGGERED, &message)
            }
            _ => {
                history.reach_head();
                history.step(condition::BACKOFF, rules::backoff_reason(why), &message);
            }
        }
        if self.write(turn, history).await? == Write::Unneeded {
            let leaves = self.missing_leaves(turn);
            if !leaves.is_empty() {
                turn.patch(json!({"metadata": {"labels": leaves}})).await?;
            }
        }
        Ok(())
    }

    fn admit(&self, turn: &Turn<'_>, admission: &mut Admission) -> Value {
        admission.items.clone_from(&self.items);
        json!({"metadata": {"labels": self.missing_leaves(turn)}})
    }

    async fn run(&self, attempt: &Attempt<'_>) -> Result<Option<Stop>> {
        let (turn, mut history) = (attempt.turn, self.history(attempt.turn));
        if !is_deployed(&self.status) {
            match deploy(attempt, attempt.start_timeout()).await? {
                Deployment::Complete => history.dispatch(attempt.cluster_name().as_str(), &attempt.summary()),
                Deployment::Stale => return Ok(None),
                Deployment::Stopped(stop) => return Ok(Some(stop)),
                Deployment::Refused(refusal @ Refusal::Failing(_)) => return Ok(Some(refusal.stop())),
                Deployment::Refused(refusal) => {
                    return Ok(Some(Stop::new(Then::Fail, status::CREATION_FAILED, refusal.to_string())));
                }
            }
        }
        attempt.lift_gates().await;
        self.give_back_room(attempt);
        history.count_pods(&attempt.pods);
        let has_ended =
            self.status.state == Some(State::RunningHoldCompletion) || self.have_items_ended(attempt).await?;
        if has_ended && !attempt.has_live_pods() {
            history.end(State::Completed, condition::COMPLETED, reason::PODS_COMPLETED, "");
        } else if let Some(stop) = rules::verdict(&self.scheduling, &history.status, attempt, has_ended) {
            return Ok(Some(stop));
        } else if has_ended {
            history.status.state = Some(State::RunningHoldCompletion);
            history.step(condition::RUNNING_HOLD_COMPLETION, reason::SOME_ITEMS_COMPLETED, "");
        } else if history.status.running > 0 {
            history.step(condition::RUNNING, reason::PODS_RUNNING, "");
        }
        self.write(turn, history).await?;
        Ok(None)
    }

    async fn show_unknown(&self, turn: &Turn<'_>, message: &str) -> Result<()> {
        let mut history = self.history(turn);
        history.lose_sight(message);
        self.write(turn, history).await.map(drop)
    }

    fn suspension(&self) -> Value {
        json!({})
    }

    async fn wind_down(&self, attempt: &Attempt<'_>) -> Result<bool> {
        let is_gone = attempt.withdraw(&attempt.admission.items).await?;
        if let Some(stop) = attempt.admission.stop.as_ref().filter(|_| !is_gone) {
            let mut history = self.history(attempt.turn);
            history.count_pods(&attempt.pods);
            history.begin_stop(stop);
            self.write(attempt.turn, history).await?;
        }
        Ok(is_gone)
    }

    async fn show_stopped(&self, turn: &Turn<'_>, stop: &Stop) -> Result<Write> {
        let mut history = self.history(turn);
        history.finish_stop(stop, &self.scheduling.requeuing);
        self.write(turn, history).await
    }

    /// It is the time that its pods have to start which grows.
    fn backoff(&self, first: Duration, _setbacks: u32) -> Duration {
        first
    }
}
