//! Connections to the clusters that pod machines are in.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_api::names::HUB;
use roadstead_labs_core::Records;
use roadstead_runtime::{ClientOptions, Connection, Trust};
use tokio::time::Instant;

use crate::Members;
use crate::machines::{MachineError, Secrets};

/// How long a member's Secret is used before it is read again. We may not watch Secrets.
const FRESH_TIME: Duration = Duration::from_secs(30);

pub struct Clusters {
    records: Records,
    fallback: Option<Members>,
    known: Mutex<HashMap<String, (Instant, Connection)>>,
}

impl Clusters {
    pub fn new(records: Records, fallback: Option<Members>) -> Self {
        Self { records, fallback, known: Mutex::default() }
    }

    pub async fn get(&self, cluster: &str) -> Result<Connection, MachineError> {
        let known = self.known.lock().get(cluster).filter(|(read, _)| read.elapsed() < FRESH_TIME).cloned();
        let connection = match known {
            _ if cluster == HUB => self.records.hub.clone(),
            Some((_, connection)) => connection,
            None => {
                let connection = self.connect(cluster).await?;
                self.known.lock().insert(cluster.to_owned(), (Instant::now(), connection.clone()));
                connection
            }
        };
        // Any replica may open a stream, and somebody is waiting for it.
        Ok(connection.unfenced().unlimited())
    }

    async fn connect(&self, cluster: &str) -> Result<Connection, MachineError> {
        let name = format!("roadstead-shell-{cluster}");
        let fallback = || self.fallback.as_ref().and_then(|members| members(cluster));
        match Secrets::named(&self.records, &name).await {
            Ok(Some(secrets)) => {
                let options = ClientOptions { cluster: cluster.to_owned(), ..ClientOptions::default() };
                Connection::from_kubeconfig(secrets.get("kubeconfig"), Trust::Tenant, options).await.map_err(|error| {
                    tracing::warn!(secret = name, "cannot use a member's kubeconfig: {error:#}");
                    MachineError::Misconfigured(format!("`kubeconfig` in Secret `{name}` cannot be used"))
                })
            }
            Ok(None) => fallback().ok_or_else(|| {
                MachineError::Misconfigured(format!("there is no Secret `{name}`; `roadstead lab enroll` makes it"))
            }),
            Err(error) => fallback().ok_or(error.into()),
        }
    }
}
