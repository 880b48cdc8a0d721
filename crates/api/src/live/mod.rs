//! `live.roadstead.dev/v1alpha1`: answers that Roadstead computes when asked, served through the hub's API server.
//!
//! | `GET` under [`PATH`] | Answer |
//! |---|---|
//! | `queuedjobs`, `namespaces/NS/queuedjobs` | [`QueuedJobList`], with each sweep as one job |
//! | `namespaces/NS/queuedjobs?sweep=NAME` | [`QueuedJobList`]: its tasks that have a Job or a record |
//! | `namespaces/NS/queuedjobs/NAME?`[`JobOptions`] | [`QueuedJob`], with its [`Explanation`] if it waits |
//! | `namespaces/NS/queuedjobs/NAME/log?`[`LogOptions`] | text, each line led by its pod's name if there are several |
//! | `calendars`, `namespaces/NS/calendars`, each with `?`[`CalendarOptions`] | [`CalendarList`] |
//! | `usagereports`, `namespaces/NS/usagereports`, each with `?`[`UsageOptions`] | [`UsageReportList`] |
//! | `clusters` | [`ClusterList`] |
//! | `quotas` | [`QuotaList`] |
//! | `unqueueduses`, `namespaces/NS/unqueueduses` | [`UnqueuedUseList`] |
//!
//! A [`ReservationReview`] is posted to `namespaces/NS/reservationreviews`.

mod calendar;
mod ending;
mod explanation;
mod fairness;
mod job;
mod review;
mod stored;
mod sweep;
mod usage;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

pub use self::calendar::*;
pub use self::ending::*;
pub use self::explanation::*;
pub use self::fairness::*;
pub use self::job::*;
pub use self::review::*;
pub use self::sweep::*;
pub use self::usage::*;
use crate::object::resource;
use crate::{List, Quantities, Quantity, TypeOf};

/// The API group.
pub const GROUP: &str = "live.roadstead.dev";

/// The one version.
pub const VERSION: &str = "v1alpha1";

/// Where the group is served.
pub const PATH: &str = "/apis/live.roadstead.dev/v1alpha1";

/// Every cluster of the fleet, the hub included.
pub type ClusterList = List<Cluster>;

/// The root of every quota tree.
pub type QuotaList = List<Quota>;

/// The size and use of one cluster.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    pub metadata: ObjectMeta,
    /// Whether it can take jobs.
    pub ready: bool,
    /// Why not.
    pub message: Option<String>,
    /// Its version of Kubernetes.
    pub version: Option<String>,
    /// How many nodes it has.
    pub nodes: usize,
    /// How many jobs are admitted there.
    pub jobs: usize,
    /// What its usable nodes offer.
    pub capacity: Quantities,
    /// What is taken of that, by pods of any owner and by pods that are planned.
    pub used: Quantities,
}
resource!(Cluster, "live.roadstead.dev" / "v1alpha1", "clusters", ClusterResourceScope);

/// A cohort, ClusterQueue or node of one of MCAD's trees, with everything below it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Quota {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    pub metadata: ObjectMeta,
    /// What it is.
    pub quota_kind: QuotaKind,
    /// How many jobs wait, here and below.
    pub waiting: usize,
    /// How many jobs are admitted, here and below.
    pub admitted: usize,
    /// Its quota and use, by flavor and resource.
    pub usage: Vec<QuotaUsage>,
    /// In a ClusterQueue with caps or past use: its users, or only the caller unless the caller may get the queue.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<QuotaUser>,
    /// What is wrong with it.
    pub problems: Vec<String>,
    /// What is below it.
    pub children: Vec<Quota>,
}
resource!(Quota, "live.roadstead.dev" / "v1alpha1", "quotas", ClusterResourceScope);

/// What a [`Quota`] stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QuotaKind {
    /// A Cohort.
    Cohort,
    /// A ClusterQueue.
    #[default]
    ClusterQueue,
    /// One of MCAD's trees. Its only child is its root.
    Tree,
    /// A node of such a tree that may borrow.
    SoftNode,
    /// A node of such a tree with a hard limit.
    HardNode,
}

/// The use of one resource under one quota.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaUsage {
    /// The flavor. MCAD's trees have none.
    pub flavor: Option<String>,
    /// The resource.
    pub resource: String,
    /// The quota. A cohort's includes what its members lend.
    pub nominal: Quantity,
    /// What admitted jobs hold, here and below.
    pub used: Quantity,
    /// The part of that which comes from above.
    pub borrowed: Quantity,
}
