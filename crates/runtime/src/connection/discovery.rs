//! From a manifest's `apiVersion` and `kind` to a [`Resource`].
//!
//! Only the group and version in question are asked for, so a dead aggregated API affects nobody but its own users.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Connection;
use crate::{ApiError, Resource, resource::group_path};

/// How long a kind is taken to be still served.
const HIT_LIFETIME: Duration = Duration::from_secs(300);
/// How long a kind is taken to be still absent. Enough that many objects of one unknown kind make few calls.
const MISS_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Cache(Mutex<HashMap<String, Served>>);

struct Served {
    resources: Vec<Resource>,
    asked: Instant,
}

impl Served {
    fn find(&self, kind: &str) -> Option<Resource> {
        self.resources.iter().find(|resource| resource.kind == kind).cloned()
    }

    fn is_current(&self, hit: bool) -> bool {
        self.asked.elapsed() < if hit { HIT_LIFETIME } else { MISS_LIFETIME }
    }
}

impl Connection {
    /// The resource that serves `kind` at `api_version`, or `None` if the cluster has none.
    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<Option<Resource>, ApiError> {
        let cache = &self.shared.discovery.0;
        if let Some(served) = cache.lock().get(api_version) {
            let found = served.find(kind);
            if served.is_current(found.is_some()) {
                return Ok(found);
            }
        }
        let served = Served { asked: Instant::now(), resources: self.discover(api_version).await? };
        let found = served.find(kind);
        let mut cache = cache.lock();
        // Users choose the keys, so misses must not pile up.
        cache.retain(|_, served| served.is_current(!served.resources.is_empty()));
        cache.insert(api_version.to_owned(), served);
        Ok(found)
    }

    async fn discover(&self, api_version: &str) -> Result<Vec<Resource>, ApiError> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let Ok(path) = group_path(group, version) else { return Ok(Vec::new()) };
        let listed = match self.get_json::<APIResourceList>(&path).await {
            Err(error) if error.is_not_found() => return Ok(Vec::new()),
            list => list?.resources,
        };
        let resources = listed.into_iter().filter(|listed| !listed.name.contains('/')).map(|listed| Resource {
            group: group.to_owned().into(),
            version: version.to_owned().into(),
            plural: listed.name.into(),
            kind: listed.kind.into(),
            namespaced: listed.namespaced,
        });
        Ok(resources.collect())
    }
}
