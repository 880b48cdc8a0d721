//! `roadstead crds --apply`: decides about every definition, and writes only if none is refused.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use futures::future::try_join_all;
use roadstead_api::{CustomResourceDefinition, roadstead};
use roadstead_runtime::{ApiError, Backoff, Connection, ObjectKey, Resource};
use serde_json::Value;
use tokio::time::Instant;

use super::decision::{Claim, Decision, decide, is_ours, release};
use super::{name, rivals};
use crate::error::UserError;
use crate::output::{self, printable};

const DEFINITIONS: Resource = Resource::CUSTOM_RESOURCE_DEFINITIONS;

/// No object has this version. An apply that names it creates what is absent, and overwrites nothing.
const ABSENT: &str = "1";
/// A running controller writes to Kueue's definitions too.
const ATTEMPTS: u32 = 5;
const ESTABLISHMENT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Created,
    Updated,
    TakenOver,
    Unchanged,
    Left,
}

pub(super) async fn run(
    hub: &Connection,
    wanted: &[CustomResourceDefinition],
    taken_over: &BTreeSet<String>,
) -> Result<()> {
    let installed = try_join_all(wanted.iter().map(|definition| read(hub, name(definition)))).await?;
    let rivals = rivals::find(hub, wanted).await.context("cannot learn which other projects run in the hub")?;
    let pairs = || wanted.iter().zip(&installed);
    let foreign = pairs().filter(|(_, installed)| installed.as_ref().is_some_and(|installed| !is_ours(installed)));
    let shared: BTreeSet<_> = foreign.map(|(definition, _)| &definition.spec.group).collect();
    let claim = |definition: &CustomResourceDefinition| {
        let group = &definition.spec.group;
        match rivals.get(group).copied() {
            Some(cause) => Claim::Rival(cause),
            None if taken_over.contains(group) => Claim::TakenOver,
            None if shared.contains(group) && group != roadstead::GROUP => Claim::Shared,
            None => Claim::Open,
        }
    };

    let mut refusals = Vec::new();
    for (definition, installed) in pairs() {
        if let Decision::Refuse(cause) = decide(definition, installed.as_ref(), claim(definition)) {
            refusals.push(format!("cannot replace `{}`: {cause}", name(definition)));
        }
    }
    ensure!(refusals.is_empty(), UserError::new(refusals.join("\n")).with_hint("no definition was changed"));

    let mut outcomes = Vec::new();
    for (definition, installed) in pairs() {
        let outcome = write(hub, definition, installed.clone(), claim(definition)).await;
        outcomes.push(outcome.with_context(|| format!("cannot install `{}`", name(definition)))?);
    }
    let deadline = Instant::now() + ESTABLISHMENT;
    for (definition, _) in wanted.iter().zip(&outcomes).filter(|(_, outcome)| **outcome != Outcome::Left) {
        wait_until_established(hub, name(definition), deadline).await?;
    }
    output::confirm(summary(&outcomes))
}

async fn read(hub: &Connection, name: &str) -> Result<Option<Value>> {
    let found = hub.get_opt(&DEFINITIONS, &ObjectKey::cluster(name)).await;
    Ok(found.with_context(|| format!("cannot read `{name}`"))?.map(|found| found.parse()).transpose()?)
}

async fn write(
    hub: &Connection,
    wanted: &CustomResourceDefinition,
    mut installed: Option<Value>,
    claim: Claim,
) -> Result<Outcome> {
    let (name, mut attempts) = (name(wanted), 1..ATTEMPTS);
    loop {
        match carry_out(hub, name, installed.as_ref(), decide(wanted, installed.as_ref(), claim)).await {
            Err(error) if error.downcast_ref().is_some_and(ApiError::is_conflict) && attempts.next().is_some() => {
                installed = read(hub, name).await?;
            }
            outcome => return outcome,
        }
    }
}

async fn carry_out(hub: &Connection, name: &str, installed: Option<&Value>, decision: Decision) -> Result<Outcome> {
    let key = ObjectKey::cluster(name);
    let version = installed.map_or_else(|| ABSENT.into(), |it| it["metadata"]["resourceVersion"].clone());
    let (outcome, verb) = match decision {
        Decision::Refuse(cause) => bail!(UserError::new(cause)),
        Decision::Leave(cause) => {
            output::confirm(format!("Left {name} alone: {}\n", printable(&cause)))?;
            return Ok(Outcome::Left);
        }
        Decision::TakeOver { mut patch, warnings } => {
            patch["metadata"]["resourceVersion"] = version;
            hub.merge_patch(&DEFINITIONS, &key, patch).await?;
            warnings.iter().for_each(|warning| output::warn(format_args!("`{name}`: {warning}")));
            (Outcome::TakenOver, "Took over")
        }
        Decision::Apply(mut definition) => {
            definition["metadata"]["resourceVersion"] = version;
            let written: Value = hub.apply(&DEFINITIONS, &key, definition).await?.parse()?;
            match installed {
                None => (Outcome::Created, "Created"),
                Some(before) if before["spec"] != written["spec"] || release(before) != release(&written) => {
                    (Outcome::Updated, "Updated")
                }
                Some(_) => return Ok(Outcome::Unchanged),
            }
        }
    };
    output::confirm(format!("{verb} {name}\n"))?;
    Ok(outcome)
}

async fn wait_until_established(hub: &Connection, name: &str, deadline: Instant) -> Result<()> {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    loop {
        let definition = read(hub, name).await?.with_context(|| format!("`{name}` was deleted meanwhile"))?;
        let condition = |kind: &str| {
            let mut conditions = definition["status"]["conditions"].as_array().into_iter().flatten();
            conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
        };
        if condition("Established")["status"] == "True" {
            return Ok(());
        }
        let names = condition("NamesAccepted");
        if let Some(cause) = names["message"].as_str().filter(|_| names["status"] == "False") {
            let error = UserError::new(format!("the hub does not serve `{name}`: {cause}"));
            bail!(error.with_hint("another definition of its group has that name; rename or delete that one"));
        }
        ensure!(Instant::now() < deadline, "the hub does not serve `{name}` after {ESTABLISHMENT:?}");
        backoff.wait().await;
    }
}

fn summary(outcomes: &[Outcome]) -> String {
    let words = [
        (Outcome::Created, "created"),
        (Outcome::Updated, "updated"),
        (Outcome::TakenOver, "taken over"),
        (Outcome::Unchanged, "unchanged"),
        (Outcome::Left, "left alone"),
    ];
    let counts = words.map(|(outcome, word)| (outcomes.iter().filter(|it| **it == outcome).count(), word));
    let parts: Vec<_> = counts.iter().filter(|(count, _)| *count > 0).map(|(n, word)| format!("{n} {word}")).collect();
    format!("Definitions: {}\n", parts.join(", "))
}
