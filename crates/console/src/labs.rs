//! What the console knows of labs: whose account an email is, and where terminals are. Its pages call the labs API.

use std::collections::BTreeSet;

use jiff::Timestamp;
use roadstead_labs_core::Records;
use roadstead_labs_core::accounts::{self, Tokens};
use serde::Serialize;

use crate::failure::{Failure, Result};

/// The labs API that shares the console's listener.
#[derive(Clone)]
pub struct Labs {
    /// Its tables, of which users and environments must be open.
    pub records: Records,
    /// What it signs people in with.
    pub tokens: Tokens,
    /// Where browsers reach the shell server, as `HOST[:PORT]`. Empty if only Environments say.
    pub shell_endpoint: String,
    /// The domain under which each machine's pages have a host.
    pub machine_domain: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Account {
    email: String,
    token: String,
}

impl Labs {
    /// Signs in to the account of `email`, if there is one, until `expires`.
    pub(crate) async fn account(&self, email: &str, expires: Timestamp) -> Result<Option<Account>> {
        if !self.records.is_synced() {
            return Err(Failure::unavailable("the server is starting; try again in a moment"));
        }
        let now = Timestamp::now();
        let lifetime = expires.duration_since(now).try_into().unwrap_or_default();
        let user = accounts::by_email(&self.records, email).await?;
        Ok(user.map(|user| Account { email: user.spec.email.clone(), token: self.tokens.issue(&user, now, lifetime) }))
    }

    /// Every host from which terminals and machines' pages may come.
    pub(crate) fn shell_hosts(&self) -> BTreeSet<String> {
        let environments = self.records.environments.all();
        let named = environments.iter().map(|it| &it.spec.ws_endpoint).chain([&self.shell_endpoint]);
        let hosts = named.map(|endpoint| endpoint.split('/').next().unwrap_or_default().to_owned());
        hosts.chain(self.machine_domain.iter().map(|domain| format!("*.{domain}"))).collect()
    }
}
