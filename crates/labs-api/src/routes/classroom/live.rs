//! Long polls. A version is a hash of the answer, so any replica can say whether the caller's is out of date.

use std::pin::pin;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_labs_core::{Records, ids};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::server::*;

/// Well within the minute after which proxies give up. The caller's rights are checked again at the next call.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Seen {
    /// The `version` that the caller has. The answer then waits for another, for up to 20 s.
    after: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Live<T> {
    version: String,
    /// The server's clock, to count down by.
    now: String,
    #[serde(flatten)]
    view: T,
}

/// `view`, as soon as it is not what was `seen`. It is computed at most once in each `pace`, however busy the class.
pub async fn once_changed<T: Serialize>(
    records: &Records,
    seen: Seen,
    pace: Duration,
    view: impl Fn(Timestamp) -> Result<T>,
) -> Result<Content<Live<T>>> {
    let deadline = Instant::now() + LONGEST_WAIT;
    loop {
        let changes = [
            records.events.changed(),
            records.users.changed(),
            records.sessions.changed(),
            records.progress.changed(),
            records.claims.changed(),
            records.machines.changed(),
        ];
        let (started, now) = (Instant::now(), Timestamp::now());
        let view = view(now)?;
        let version = ids::hash(&serde_json::to_string(&view).map_err(Refusal::failed)?, 16);
        if version != seen.after || started >= deadline {
            return content(Live { version, now: now.to_string(), view });
        }
        drop(view);
        futures::future::select(futures::future::select_all(changes.map(Box::pin)), pin!(sleep_until(deadline))).await;
        sleep_until(started + pace).await;
    }
}
