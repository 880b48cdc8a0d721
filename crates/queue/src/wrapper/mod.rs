//! AppWrappers: the objects of one job, created together once all of their pods fit.
//!
//! One kind serves two projects' rules. A wrapper with `spec.resources` follows [MCAD's](Mcad), and one with
//! `spec.components` [the AppWrapper controller's](Components). Both become the same [`Contents`].

mod authority;
mod components;
mod contents;
mod mcad;
mod volumes;

use std::time::Duration;

use anyhow::Result;
use roadstead_api::workload::{AppWrapperSpec, AppWrapperStatus, Dialect};
use roadstead_planner::Reason;
use roadstead_runtime::{ObjectKey, ParseError, Raw};
use serde::Deserialize;

pub(crate) use self::authority::{seal_of, templates_of};
pub(crate) use self::components::{Components, NodeAlarms, SettingsStore};
pub(crate) use self::contents::Contents;
pub(crate) use self::mcad::Mcad;
use crate::admission::{Stop, Then, reason};
use crate::attempt::{Attempt, Item, Refusal};
use crate::lifecycle::Why;
use crate::reader::Reader;
use crate::turn::Turn;
use crate::workload::{Invalid, Metadata, Reading};

/// A wrapper of either version and either group.
#[derive(Deserialize)]
pub(crate) struct Wrapper {
    #[serde(skip)]
    pub object: ObjectKey,
    #[serde(skip)]
    pub uid: String,
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: AppWrapperSpec,
    pub status: Option<AppWrapperStatus>,
}

pub(crate) fn read(reader: &Reader, raw: &Raw) -> Result<Reading, ParseError> {
    let wrapper = Wrapper::parse(raw)?;
    // What runs is charged whoever wrote it. The author is checked again before anything is created.
    let contents = if wrapper.metadata.is_admitted() {
        wrapper.contents(reader).map_err(Invalid::Spec)
    } else {
        wrapper.authorized_contents(reader)
    };
    Ok(match wrapper.spec.dialect() {
        Dialect::V1beta1 => mcad::read(reader, wrapper, contents),
        Dialect::V1beta2 => components::read(reader, wrapper, contents),
    })
}

impl Wrapper {
    pub fn parse(raw: &Raw) -> Result<Wrapper, ParseError> {
        Ok(Wrapper { object: raw.key().clone(), uid: raw.uid().to_owned(), ..raw.parse()? })
    }

    /// What it would create, or what is wrong with it.
    pub fn contents(&self, reader: &Reader) -> Result<Contents, String> {
        match self.spec.dialect() {
            Dialect::V1beta1 => mcad::contents(reader, self),
            Dialect::V1beta2 => components::contents(reader, self),
        }
    }

    fn authorized_contents(&self, reader: &Reader) -> Result<Contents, Invalid> {
        let contents = self.contents(reader).map_err(Invalid::Spec)?;
        authority::check(reader, self, &contents).map_err(Invalid::Spec)?;
        Ok(contents)
    }
}

/// How creating a wrapper's objects went.
enum Deployment {
    Complete,
    /// The wrapper changed meanwhile, and will get another turn.
    Stale,
    /// Another cluster or another attempt may do better.
    Stopped(Stop),
    /// The wrapper's own rules decide what follows.
    Refused(Refusal),
}

/// Creates the objects of a wrapper, from its templates as they stand on the hub.
async fn deploy(attempt: &Attempt<'_>, patience: Duration) -> Result<Deployment> {
    let Some(raw) = attempt.turn.fetch().await? else { return Ok(Deployment::Stale) };
    let contents = match Wrapper::parse(&raw)?.authorized_contents(&attempt.turn.queue.reader) {
        Ok(contents) => contents,
        Err(invalid) => return Ok(Deployment::Refused(Refusal::Invalid(invalid.to_string()))),
    };
    if contents.items() != attempt.admission.items {
        let message = "The wrapper's objects changed after it was admitted";
        return Ok(Deployment::Stopped(Stop::new(Then::Requeue, reason::RESIZED, message)));
    }
    let (objects, need) = contents.place(attempt);
    Ok(match attempt.deploy(objects, &need, patience).await? {
        Ok(()) => Deployment::Complete,
        Err(refusal) if attempt.cluster.is_hub() || matches!(refusal, Refusal::Invalid(_)) => {
            Deployment::Refused(refusal)
        }
        Err(refusal) => Deployment::Stopped(refusal.stop()),
    })
}

/// Why a waiting wrapper can never run, if so. It then fails, where a Job would wait to be mended.
async fn hopeless(turn: &Turn<'_>, why: &Why, items: &[Item]) -> Result<Option<String>> {
    match why {
        Why::Invalid(Invalid::Spec(message)) => return Ok(Some(message.clone())),
        Why::Planner(Reason::NoUsableCluster) => {}
        _ => return Ok(None),
    }
    let clusters = turn.queue.fleet.clusters();
    let Some(connections): Option<Vec<_>> =
        clusters.iter().map(|cluster| cluster.connection().filter(|_| cluster.is_reachable())).collect()
    else {
        return Ok(None);
    };
    'items: for Item { api_version, kind, .. } in items {
        for connection in &connections {
            match connection.resolve(api_version, kind).await? {
                Some(resource) if resource.namespaced => continue 'items,
                Some(_) => return Ok(Some(format!("{kind} is cluster-scoped, and cannot be part of a job"))),
                None => {}
            }
        }
        return Ok(Some(format!("No cluster serves {kind} at {api_version}")));
    }
    Ok(None)
}
