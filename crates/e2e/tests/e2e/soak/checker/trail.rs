//! Every version of every object of one kind in one cluster, in order and with no gap.
//!
//! An API server that has restarted refuses to watch from before its start, and the usual cure, a new list, hides
//! whatever came and went meanwhile. etcd still has those revisions, so a trail lists them one by one until a watch is
//! accepted again.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    convert::Infallible,
    fmt,
    pin::pin,
    time::Duration,
};

use anyhow::{Result, bail};
use futures::StreamExt as _;
use kube::{
    Client, Config, Error,
    api::{ListParams, VersionMatch, WatchEvent, WatchParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use roadstead_e2e::{Cluster, Object};
use tokio::time::sleep;

const GONE: u16 = 410;
const PAUSE: Duration = Duration::from_millis(200);
const VERSION: &str = "/metadata/resourceVersion";

pub struct Trail {
    pub cluster: String,
    pub path: &'static str,
    client: Client,
    /// All up to this has been shown.
    revision: Cell<u64>,
    replayed: Cell<u64>,
    /// Those that exist, by UID.
    objects: RefCell<BTreeMap<String, Object>>,
}

impl Trail {
    /// A trail of the collection at `path`, which begins now.
    pub async fn start(cluster: &Cluster, path: &'static str) -> Result<Self> {
        let kubeconfig = Kubeconfig::read_from(&cluster.kubeconfig)?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        (config.proxy_url, config.default_retry) = (None, false);
        let client = Client::try_from(config)?;
        let (revision, replayed, objects) = Default::default();
        let trail = Self { cluster: cluster.name.clone(), path, client, revision, replayed, objects };
        trail.list(&ListParams::default(), &mut |_, _| {}).await?;
        Ok(trail)
    }

    pub fn revision(&self) -> u64 {
        self.revision.get()
    }

    /// How many revisions it had to list.
    pub fn replayed(&self) -> u64 {
        self.replayed.get()
    }

    pub fn is_empty(&self) -> bool {
        self.objects.borrow().is_empty()
    }

    /// Shows each version to `see`, and whether the object still exists. Returns only if some are lost for good.
    pub async fn follow(&self, mut see: impl FnMut(&Object, bool)) -> Result<Infallible> {
        loop {
            if !is_gone(&self.watch(&mut see).await) {
                sleep(PAUSE).await;
                continue;
            }
            let next = ListParams::default().at(&(self.revision() + 1).to_string()).matching(VersionMatch::Exact);
            match self.list(&next, &mut see).await {
                Ok(()) => self.replayed.update(|count| count + 1),
                failure if is_gone(&failure) => bail!("{self} cannot go on, since etcd has forgotten what came next"),
                Err(_) => sleep(PAUSE).await,
            }
        }
    }

    async fn watch(&self, see: &mut impl FnMut(&Object, bool)) -> Result<()> {
        let request = Request::new(self.path).watch(&WatchParams::default(), &self.revision().to_string())?;
        let mut events = pin!(self.client.request_events::<Object>(request).await?);
        while let Some(event) = events.next().await {
            match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.revision.set(object.text(VERSION).parse()?);
                    see(&object, true);
                    self.objects.borrow_mut().insert(object.uid().to_owned(), object);
                }
                WatchEvent::Deleted(object) => {
                    self.revision.set(object.text(VERSION).parse()?);
                    see(&object, false);
                    self.objects.borrow_mut().remove(object.uid());
                }
                WatchEvent::Bookmark(mark) => self.revision.set(mark.metadata.resource_version.parse()?),
                WatchEvent::Error(status) => return Err(Error::Api(status).into()),
            }
        }
        Ok(())
    }

    /// Shows how a list differs from what was known.
    async fn list(&self, parameters: &ListParams, see: &mut impl FnMut(&Object, bool)) -> Result<()> {
        let list: Object = self.client.request(Request::new(self.path).list(parameters)?).await?;
        self.revision.set(list.text(VERSION).parse()?);
        let mut before = self.objects.take();
        for object in list.items("/items").iter().cloned().map(Object) {
            if before.remove(object.uid()).is_none_or(|known| known.text(VERSION) != object.text(VERSION)) {
                see(&object, true);
            }
            self.objects.borrow_mut().insert(object.uid().to_owned(), object);
        }
        before.values().for_each(|object| see(object, false));
        Ok(())
    }
}

impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the trail of {} in {}, at revision {},", self.path, self.cluster, self.revision())
    }
}

fn is_gone(outcome: &Result<()>) -> bool {
    let error = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Error>());
    matches!(error, Some(Error::Api(status)) if status.code == GONE)
}
