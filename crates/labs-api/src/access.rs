//! Who may call a route.

use std::fmt;

use roadstead_api::hobbyfarm::GROUP;
use roadstead_labs_core::accounts::{Permissions, RBAC_GROUP};
use roadstead_labs_core::{Meta as _, catalog, codes, sessions};

use crate::server::{Call, Result};

/// The scope whose settings the sign-in page shows.
const PUBLIC_SCOPE: &str = "public";

/// What a route asks of its caller. A right is written `RESOURCE:VERB`, after `rbac/` for roles and bindings.
#[derive(Clone, Copy)]
pub enum Needs {
    Nothing,
    /// Any valid token.
    Token,
    Right(&'static str),
    Both(&'static str, &'static str),
    All(&'static [&'static str]),
    /// A tie to what the path names.
    Only(Tie),
    /// That tie, or else a right. For something that does not exist, the handler says so.
    Or(Tie, &'static str),
    /// The right to list the scope that the path names, unless that is the public one.
    ListScope,
    /// The right to update the scope of each setting in the body, which the handler must check with [`may_update`].
    UpdateScope,
}

/// How a learner can be tied to what a path names.
#[derive(Clone, Copy)]
pub enum Tie {
    OwnSession,
    OwnClaim,
    OwnMachine,
    HeldCode,
    /// They may work on the scenario, or have done so, or it is in the catalog.
    SeenScenario,
    /// They may work on the scenario.
    OpenScenario,
    PrintableScenario,
    /// The quiz is in a scenario that they may work on.
    OpenQuiz,
}

impl Needs {
    /// Whether this call needs no token.
    pub fn is_open(self, call: &Call) -> bool {
        matches!(self, Self::Nothing) || (matches!(self, Self::ListScope) && call.id() == PUBLIC_SCOPE)
    }

    /// What a caller who falls short is told.
    pub fn refusal(self, call: &Call) -> String {
        match self {
            Self::ListScope => format!("this needs settings/{}:list", call.id()),
            Self::Only(Tie::OwnSession | Tie::OwnClaim | Tie::OwnMachine) => "it is not yours, or is gone".to_owned(),
            _ => format!("this needs {self}"),
        }
    }
}

/// Whether a caller who has shown a token may go on.
pub async fn permits(needs: Needs, call: &mut Call) -> Result<bool> {
    Ok(match needs {
        Needs::Nothing | Needs::Token | Needs::UpdateScope => true,
        Needs::Right(right) => has(&call.permissions(), right),
        Needs::Both(first, second) => [first, second].iter().all(|right| has(&call.permissions(), right)),
        Needs::All(rights) => rights.iter().all(|right| has(&call.permissions(), right)),
        Needs::Only(tie) => tie.holds(call).await? == Some(true),
        Needs::Or(tie, right) => has(&call.permissions(), right) || tie.holds(call).await? != Some(false),
        Needs::ListScope => call.permissions().allows(&format!("settings/{}", call.id()), "list"),
    })
}

pub fn may_update(call: &Call, scope: &str) -> bool {
    call.permissions().allows(&format!("settings/{scope}"), "update")
}

fn has(permissions: &Permissions, right: &str) -> bool {
    let (group, right) = right.strip_prefix("rbac/").map_or((GROUP, right), |right| (RBAC_GROUP, right));
    right.split_once(':').is_some_and(|(resource, verb)| permissions.allows_in(group, resource, verb))
}

impl Tie {
    /// `None` if the path names nothing.
    async fn holds(self, call: &mut Call) -> Result<Option<bool>> {
        let verdict = self.judge(call).await?;
        let rests_on_codes = !matches!(self, Self::OwnSession | Self::OwnClaim | Self::OwnMachine);
        if verdict == Some(false) && rests_on_codes && call.refresh_user().await? {
            return self.judge(call).await;
        }
        Ok(verdict)
    }

    async fn judge(self, call: &Call) -> Result<Option<bool>> {
        let (records, id, user) = (&call.records, call.id(), call.user.name());
        Ok(match self {
            Self::OwnSession => records.sessions.find(id).await?.map(|it| it.spec.user == user),
            Self::OwnClaim => records.claims.find(id).await?.map(|it| it.spec.user == user),
            Self::OwnMachine => match records.machines.get(id) {
                Some(machine) if machine.spec.user == user => Some(true),
                // Another replica may have shown the learner a binding that this one has yet to hear of.
                _ => records.machines.fresh(id).await?.map(|it| it.spec.user == user),
            },
            Self::HeldCode => Some(codes::holds(&call.user, id)),
            Self::SeenScenario => records.scenarios.find(id).await?.map(|_| may_work_on(call, id) || is_seen(call, id)),
            Self::OpenScenario => records.scenarios.find(id).await?.map(|_| may_work_on(call, id)),
            Self::PrintableScenario => Some(may_print(call, id)),
            Self::OpenQuiz => records.quizzes.find(id).await?.map(|_| {
                let shows_it = |it: &roadstead_api::hobbyfarm::Scenario| it.spec.steps.iter().any(|it| it.quiz == id);
                records.scenarios.all().iter().any(|it| shows_it(it) && may_work_on(call, it.name()))
            }),
        })
    }
}

/// Whether a live code covers the scenario. A session that goes on counts too, should its code be removed.
pub fn may_work_on(call: &Call, scenario: &str) -> bool {
    let Call { user, now, .. } = call;
    let records = &call.records;
    let sessions = records.sessions.keyed(user.name());
    sessions.iter().any(|it| it.spec.scenario == scenario && sessions::is_live(records, it, *now))
        || codes::grants(records, user, *now).iter().any(|grant| grant.covers_scenario(records, scenario))
}

pub fn may_print(call: &Call, scenario: &str) -> bool {
    let grants = codes::grants(&call.records, &call.user, call.now);
    grants.iter().any(|grant| grant.code.spec.printable && grant.covers_scenario(&call.records, scenario))
}

fn is_seen(call: &Call, scenario: &str) -> bool {
    let records = &call.records;
    let mut in_catalog = records.courses.all().into_iter().filter(|course| course.spec.in_catalog);
    records.progress.keyed(call.user.name()).iter().any(|progress| progress.spec.scenario == scenario)
        || in_catalog.any(|course| catalog::scenarios_of(records, &course).iter().any(|it| it == scenario))
}

impl fmt::Display for Needs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => f.write_str("none"),
            Self::Token => f.write_str("user"),
            Self::Right(right) => f.write_str(right),
            Self::Both(first, second) => write!(f, "{first} & {second}"),
            Self::All(rights) => f.write_str(&rights.join(" & ")),
            Self::Only(tie) => write!(f, "{tie}"),
            Self::Or(tie, right) => write!(f, "{tie} | {right}"),
            Self::ListScope => f.write_str("none for public, else settings/{scope}:list"),
            Self::UpdateScope => f.write_str("settings/{scope}:update"),
        }
    }
}

impl fmt::Display for Tie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OwnSession | Self::OwnClaim | Self::OwnMachine => "own",
            Self::HeldCode => "user holding the code",
            Self::SeenScenario => "user with a covering code, or the catalog",
            Self::OpenScenario | Self::OpenQuiz => "user with a covering code",
            Self::PrintableScenario => "user with a printable code",
        })
    }
}
