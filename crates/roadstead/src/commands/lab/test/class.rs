//! A class of one: a copy of the scenario, an event on demand and a user, all with the same new name.
//!
//! If the command is killed, the session lapses and takes its machines along. The event ends by its own time, and owns
//! the rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::{BOOKED_CONDITION, EVENT_LABEL};
use roadstead_api::hobbyfarm::{
    Counts, Environment, Scenario, ScheduledEvent, ScheduledEventSpec, Session, User, time,
};
use roadstead_labs_content::folder::Folder;
use roadstead_labs_content::variables::Values;
use roadstead_labs_core::sessions::{self, Change, Request, Started};
use roadstead_labs_core::{Kind, Meta as _, Records, Table, accounts, codes, ids, machines};
use roadstead_runtime::ApiError;
use tokio::sync::Notify;

use super::Args;
use crate::commands::lab::open;
use crate::error::UserError;
use crate::output::{self, printable};

const KEEPALIVE: &str = "2m";
const HEARTBEAT: Duration = Duration::from_secs(30);
/// How far the event reaches beyond the test at both ends, since the hub's clock may not be ours.
const MARGIN: Duration = Duration::from_secs(60);

pub struct Class {
    records: Records,
    scenario: Scenario,
    event: ScheduledEvent,
    user: User,
    changed: Arc<Notify>,
}

/// What a look at the cached objects finds.
enum Sight<T> {
    Ready(T),
    /// With what is waited for.
    Waiting(String),
}

impl Class {
    /// Decides everything, and writes nothing.
    pub async fn plan(records: Records, folder: &Folder, args: &Args) -> Result<Self> {
        let it = &records;
        tokio::try_join!(open(it, &it.environments), open(it, &it.templates), open(it, &it.scenarios))?;
        tokio::try_join!(open(it, &it.courses), open(it, &it.events), open(it, &it.access_codes))?;
        tokio::try_join!(open(it, &it.one_time_codes), open(it, &it.sessions), open(it, &it.progress))?;
        tokio::try_join!(open(it, &it.claims), open(it, &it.machines))?;
        let changed = Arc::new(Notify::new());
        notify(&it.events, &changed);
        notify(&it.access_codes, &changed);
        notify(&it.claims, &changed);
        notify(&it.machines, &changed);

        let name = format!("lab-test-{}", ids::random(8));
        let mut scenario = Scenario::new(&name, folder.spec(&name));
        // With categories, the copy would turn up in courses.
        scenario.spec.categories.clear();
        scenario.spec.keepalive_duration = KEEPALIVE.to_owned();
        let mut counts = Counts::new();
        for template in scenario.spec.virtualmachines.iter().flat_map(|group| group.values()) {
            *counts.entry(template.clone()).or_default() += 1;
        }
        let required_vms = match counts.is_empty() {
            true => BTreeMap::new(),
            false => [(environment(it, &counts, args.environment.as_deref())?, counts)].into(),
        };

        let now = Timestamp::now();
        let spec = ScheduledEventSpec {
            event_name: format!("Test of {}", args.scenario),
            description: "Made by `roadstead lab test`, which removes it.".to_owned(),
            start_time: time::format(now - MARGIN),
            end_time: time::format(now.checked_add(args.timeout + MARGIN)?),
            on_demand: true,
            required_vms,
            access_code: format!("test-{}", ids::random(24)),
            restricted_bind: true,
            restricted_bind_value: name.clone(),
            scenarios: vec![name.clone()],
            queue_name: args.queue.clone().unwrap_or_default(),
            ..ScheduledEventSpec::default()
        };
        // No password matches an empty hash, so nobody can sign in as this user.
        let mut user = accounts::new_user(&format!("{name}@roadstead.invalid"), String::new());
        user.metadata.name = Some(name.clone());
        user.spec.access_codes.push(spec.access_code.clone());
        Ok(Self { records, scenario, event: ScheduledEvent::new(name, spec), user, changed })
    }

    fn name(&self) -> &str {
        self.event.name()
    }

    pub async fn create(&self) -> Result<()> {
        let Records { scenarios, events, users, .. } = &self.records;
        let event = events.create(&self.event).await.context("cannot create an event for the test")?;
        scenarios.create(&self.scenario.clone().owned_by(&*event)).await.context("cannot copy the scenario")?;
        users.create(&self.user.clone().owned_by(&*event)).await.context("cannot create a user for the test")?;
        Ok(())
    }

    pub async fn start_session(&self) -> Result<Arc<Session>> {
        let (records, name) = (&self.records, self.name());
        self.until(|| {
            let event = records.events.get(name).context(UserError::new("the test's event was deleted"))?;
            let booked = event.status.conditions.iter().find(|condition| condition.type_ == BOOKED_CONDITION);
            if let Some(refusal) = booked.filter(|booked| booked.status == "False") {
                bail!(UserError::new(format!("the machines cannot be booked: {}", refusal.message)));
            }
            let is_open = event.status.provisioned && !codes::grants(records, &self.user, Timestamp::now()).is_empty();
            Ok(if is_open {
                Sight::Ready(())
            } else {
                Sight::Waiting(format!("the controller to open event `{name}`"))
            })
        })
        .await?;
        let user = records.users.fresh(name).await?.context(UserError::new("the test's user was deleted"))?;
        let request = Request { scenario: name, claim_prefix: "lab-test", ..Request::default() };
        let started = sessions::start(records, &user, request, Timestamp::now()).await;
        let (Started::Created(session) | Started::Exists(session)) = started.context("cannot start a session")?;
        Ok(session)
    }

    pub async fn wait_for_machines(&self, session: &Session) -> Result<Values> {
        let records = &self.records;
        self.until(|| {
            let mut values = Values { session: session.name().to_owned(), machines: BTreeMap::new() };
            for claim in &session.spec.vm_claim {
                let claim = records.claims.get(claim).context(UserError::new("the test's session was ended"))?;
                let claim = machines::current(records, &claim);
                if claim.status.error {
                    bail!(UserError::new(format!("the machines cannot be made: {}", claim.status.message)));
                }
                for (name, wanted) in &claim.spec.vm {
                    let machine = records.machines.get(&wanted.vm_id).filter(|_| claim.status.bound);
                    if let Some(machine) = machine.as_deref().filter(|machine| machines::is_running(machine)) {
                        values.machines.insert(name.to_lowercase(), machine.clone());
                        continue;
                    }
                    let reasons = machine.iter().map(|it| &it.status.message).chain([&claim.status.message]);
                    let reason = reasons.filter(|it| !it.is_empty()).map(|it| format!(": {it}")).next();
                    return Ok(Sight::Waiting(format!("machine `{name}`{}", reason.unwrap_or_default())));
                }
            }
            Ok(Sight::Ready(values))
        })
        .await
    }

    /// Ends only if the session does.
    pub async fn keep_alive(&self, session: &Session) -> anyhow::Error {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let now = Timestamp::now();
            let Some(session) = self.records.sessions.get(session.name()) else { break };
            match sessions::change(&self.records, &session, Change::KeepAlive, now).await {
                Ok(Some(status)) if now < sessions::deadline(&status) => {}
                Ok(_) => break,
                Err(error) => output::warn(format_args!("cannot keep the session alive: {error}")),
            }
        }
        anyhow!(UserError::new("the test's session was ended"))
    }

    /// Removes whatever was made. The controllers then destroy the machines.
    pub async fn remove(&self) {
        let (records, name) = (&self.records, self.name());
        let mut outcomes = Vec::new();
        for session in records.sessions.keyed(name) {
            outcomes.push(sessions::change(records, &session, Change::End, Timestamp::now()).await.map(drop));
        }
        for progress in records.progress.labelled(EVENT_LABEL, name) {
            outcomes.push(records.progress.delete(&progress).await);
        }
        let deleted =
            tokio::join!(delete(&records.events, name), delete(&records.scenarios, name), delete(&records.users, name));
        outcomes.extend(<[_; 3]>::from(deleted));
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            output::warn(format_args!("cannot clean up, so event `{name}` is left to expire: {error}"));
        }
    }

    /// Looks again after each change, and says what is waited for when that is news.
    async fn until<T>(&self, look: impl Fn() -> Result<Sight<T>>) -> Result<T> {
        let mut said = String::new();
        loop {
            match look()? {
                Sight::Ready(outcome) => return Ok(outcome),
                Sight::Waiting(what) if what != said => {
                    output::note(format_args!("Waiting for {}", printable(&what)));
                    said = what;
                }
                Sight::Waiting(_) => {}
            }
            self.changed.notified().await;
        }
    }
}

fn notify<K: Kind>(table: &Table<K>, changed: &Arc<Notify>) {
    let changed = changed.clone();
    table.observe(move |_, _| changed.notify_one());
}

async fn delete<K: Kind>(table: &Table<K>, name: &str) -> Result<(), ApiError> {
    match table.fresh(name).await? {
        Some(object) => table.delete(&object).await,
        None => Ok(()),
    }
}

/// The Environment that was asked for, or the only one that can hold these machines.
fn environment(records: &Records, counts: &Counts, asked: Option<&str>) -> Result<String> {
    if let Some(missing) = counts.keys().find(|template| records.templates.get(template).is_none()) {
        bail!(UserError::new(format!("namespace `{}` has no VirtualMachineTemplate `{missing}`", records.namespace)));
    }
    let fits =
        |it: &Environment| counts.iter().all(|(template, count)| it.spec.count_capacity.get(template) >= Some(count));
    let all = records.environments.all();
    let named: Vec<_> = all.iter().filter(|it| asked.is_none_or(|asked| asked == it.name())).collect();
    let fitting: Vec<_> = named.iter().filter(|it| fits(it)).map(|it| it.name()).collect();
    let needs = Vec::from_iter(counts.iter().map(|(template, count)| format!("{count} of `{template}`"))).join(", ");
    bail!(match (&fitting[..], asked) {
        ([only], _) => return Ok((*only).to_owned()),
        ([], Some(asked)) if named.is_empty() => UserError::new(format!("there is no Environment `{asked}`")),
        ([], Some(asked)) => UserError::new(format!("the `count_capacity` of `{asked}` does not allow {needs}")),
        ([], None) => UserError::new(format!("no Environment has a `count_capacity` that allows {needs}")),
        (several, _) => UserError::new("several Environments have the scenario's templates")
            .with_hint(format!("pass `--environment` with one of {}", several.join(", "))),
    })
}
