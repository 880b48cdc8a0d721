//! Makes the API server call Roadstead, by a question to the live API or by the dry run of a creation.
//!
//! Each object is one that a hook which fails closed is called for. So a refusal by that hook is as good an answer as
//! an acceptance.

use std::time::Duration;

use roadstead_api::gardener::operations::Bastion;
use roadstead_api::hobbyfarm::Setting;
use roadstead_api::names::QUEUE_NAME_LABEL;
use roadstead_api::schedule::Schedule;
use roadstead_api::{Reservation, live};
use roadstead_runtime::{ApiError, Connection, Resource};
use serde_json::{Value, json};

use super::super::installation::Installation;
use super::super::survey::{API_SERVICES, Fields as _, MUTATING, Registration};
use crate::component::Component;

/// The one namespace that every cluster has, and that no hook leaves out.
const NAMESPACE: &str = "default";
const NAME: &str = "roadstead-doctor";

/// The API server waits far longer for an aggregated API whose address has gone dead.
const LIVE_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Answered,
    Failed(String),
    /// The request did not get as far as Roadstead's hook.
    Untried(String),
}

pub enum Probe<'a> {
    /// With the APIService.
    Live(&'a Value),
    DryRun {
        registration: &'a Registration,
        resource: Resource,
        namespace: &'a str,
        object: Value,
    },
}

/// The queue's two configurations have one server, so one call stands for both.
pub fn of<'a>(registration: &'a Registration, installation: &'a Installation) -> Option<Probe<'a>> {
    if registration.resource == API_SERVICES {
        return Some(Probe::Live(&registration.object));
    }
    let guards = |resource: &Resource| {
        let mut rules = registration.hooks().iter().flat_map(|hook| hook.items("/rules"));
        rules.any(|rule| rule.items("/resources").contains(&json!(resource.plural)))
    };
    let is_mutating = registration.resource == MUTATING;
    let (resource, namespace, object) = match registration.family().first()? {
        Component::Queue if is_mutating && guards(&Resource::JOBS) => (Resource::JOBS, NAMESPACE, job()),
        Component::Queue if is_mutating => {
            (Resource::of::<Reservation>(), NAMESPACE, json!({"spec": {"maintenance": {"nodes": [NAME]}}}))
        }
        Component::Schedules => (Resource::of::<Schedule>(), NAMESPACE, json!({})),
        Component::Bastion => (Resource::of::<Bastion>(), NAMESPACE, json!({})),
        Component::Labs => {
            let setting = json!({"dataType": "string", "valueType": "scalar", "displayName": NAME, "value": ""});
            (Resource::of::<Setting>(), installation.labs.labs_namespace.as_str(), setting)
        }
        Component::Queue | Component::Offload | Component::Console => return None,
    };
    Some(Probe::DryRun { registration, resource, namespace, object })
}

impl Probe<'_> {
    /// What the call was for, and what came of it.
    pub async fn send(self, hub: &Connection) -> (String, Outcome) {
        match self {
            Self::Live(service) => ("the live API".to_owned(), ask_live_api(hub, service).await),
            Self::DryRun { registration, resource, namespace, object } => {
                let answer = dry_run(hub, &resource, namespace, object).await;
                (format!("{}s", resource.kind), interpret(answer.err(), registration))
            }
        }
    }
}

fn job() -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": NAME, "image": NAME}]});
    json!({"metadata": {"labels": {QUEUE_NAME_LABEL: NAME}}, "spec": {"suspend": true, "template": {"spec": pod}}})
}

async fn dry_run(hub: &Connection, resource: &Resource, namespace: &str, mut object: Value) -> Result<Value, ApiError> {
    object["apiVersion"] = json!(resource.api_version());
    object["kind"] = json!(resource.kind);
    object["metadata"]["name"] = json!(NAME);
    hub.post_json(&(resource.collection_path(namespace)? + "?dryRun=All"), object).await
}

fn interpret(error: Option<ApiError>, registration: &Registration) -> Outcome {
    let Some(error) = error else { return Outcome::Answered };
    let message = error.message();
    let after = |words: &str| {
        let mut names = registration.hooks().iter().map(|hook| hook.text("/name"));
        names.find_map(|name| Some(message.split_once(&format!("{words} \"{name}\""))?.1))
    };
    // The schema is checked after the mutating hooks, and before the validating ones.
    let is_past_hook = error.is_already_exists() || (error.code() == Some(422) && registration.resource == MUTATING);
    if let Some(cause) = after("failed calling webhook") {
        Outcome::Failed(cause.trim_start_matches(": ").trim_start_matches("failed to call webhook: ").to_owned())
    } else if after("admission webhook").is_some() || is_past_hook {
        Outcome::Answered
    } else if error.code().is_some_and(|code| code != 504) {
        Outcome::Untried(message)
    } else {
        Outcome::Failed(message)
    }
}

async fn ask_live_api(hub: &Connection, service: &Value) -> Outcome {
    let failed = |cause: &str| Outcome::Failed(format!("{cause}. Until it answers, no namespace can be deleted"));
    let available = service.condition("Available");
    if available["status"] == "False" {
        return failed(&format!("its APIService is not available ({})", available.text("/reason")));
    }
    match hub.with_deadline(LIVE_DEADLINE).get_json::<Value>(live::PATH).await {
        Ok(_) => Outcome::Answered,
        Err(error) if error.is_forbidden() => Outcome::Untried(error.message()),
        Err(error) => failed(error.message().trim_end()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::survey::VALIDATING;
    use super::*;

    #[test]
    fn only_what_got_as_far_as_our_hook_counts() {
        let untried = |message: &str| Outcome::Untried(message.to_owned());
        let down = r#"Internal error occurred: failed calling webhook "ours": failed to call webhook: refused"#;
        let other = r#"failed calling webhook "theirs": refused"#;
        let cases = [
            (MUTATING, 500, down, Outcome::Failed("refused".to_owned())),
            (MUTATING, 403, r#"admission webhook "ours" denied the request: no"#, Outcome::Answered),
            (MUTATING, 422, "spec: Required value", Outcome::Answered),
            (VALIDATING, 422, "spec: Required value", untried("spec: Required value")),
            (MUTATING, 403, "ada cannot create jobs", untried("ada cannot create jobs")),
            (MUTATING, 500, other, untried(other)),
            (MUTATING, 504, "timeout", Outcome::Failed("timeout".to_owned())),
        ];
        for (resource, code, message, expected) in cases {
            let registration = Registration { resource, object: json!({"webhooks": [{"name": "ours"}]}) };
            let error = ApiError::Status { code, reason: String::new(), message: message.to_owned() };
            assert_eq!(interpret(Some(error), &registration), expected, "{message}");
        }
    }
}
