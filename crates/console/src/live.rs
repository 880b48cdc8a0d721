//! Asks the live API on a person's behalf, so that the console shows just what the command line would show them.

use std::time::Duration;

use roadstead_access::{Action, Identity, delegation};
use roadstead_runtime::{ApiError, ByteStream, Connection, ObjectKey, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Console;
use crate::failure::{Failure, Result};

/// The hub waits long for an aggregated API whose address has gone dead; a person does not.
const DEADLINE: Duration = Duration::from_secs(10);

impl Console {
    /// Lists a kind of the live API, in `namespace` or in all.
    pub(crate) async fn live_list<T: DeserializeOwned>(
        &self,
        user: &Identity,
        resource: &Resource,
        namespace: &str,
        options: &impl Serialize,
    ) -> Result<Vec<T>> {
        self.gate.require(user, Action::new("list", resource).in_namespace(namespace)).await?;
        let path = on_behalf(user, &resource.collection_path(namespace)?, options)?;
        Ok(Box::pin(self.live().get_json::<roadstead_api::List<T>>(&path)).await.map_err(trouble)?.items)
    }

    pub(crate) async fn live_get<T: DeserializeOwned>(
        &self,
        user: &Identity,
        resource: &Resource,
        key: &ObjectKey,
        options: &impl Serialize,
    ) -> Result<T> {
        self.gate.require(user, reading(resource, key)).await?;
        self.live().get_json(&on_behalf(user, &resource.object_path(key)?, options)?).await.map_err(trouble)
    }

    pub(crate) async fn live_log(
        &self,
        user: &Identity,
        resource: &Resource,
        key: &ObjectKey,
        options: &impl Serialize,
    ) -> Result<ByteStream> {
        self.gate.require(user, reading(resource, key).subresource("log")).await?;
        self.live().stream(&on_behalf(user, &(resource.object_path(key)? + "/log"), options)?).await.map_err(trouble)
    }

    pub(crate) fn live(&self) -> Connection {
        self.hub.with_deadline(DEADLINE)
    }
}

fn reading(resource: &Resource, key: &ObjectKey) -> Action {
    Action::new("get", resource).in_namespace(&key.namespace).named(&key.name)
}

/// The options are written afresh, so nothing that the browser sent can name another person.
fn on_behalf(user: &Identity, path: &str, options: &impl Serialize) -> Result<String> {
    let options = serde_urlencoded::to_string(options).map_err(|error| Failure::bad(error.to_string()))?;
    Ok(format!("{path}?{}&{options}", delegation::query(user)))
}

pub fn trouble(error: ApiError) -> Failure {
    if error.is_unserved() {
        return Failure::unavailable("Roadstead's live API is not there. It needs the queue, with `--webhooks on`");
    }
    match error {
        ApiError::Status { code: 500.., .. } | ApiError::Timeout(_) => {
            Failure::unavailable(format!("Roadstead's live API does not answer: {error}"))
        }
        error => error.into(),
    }
}
