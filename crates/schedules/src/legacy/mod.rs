//! In place of Crunchy's pgo-scheduler: its ConfigMaps go through the same engine as Schedules do.
//!
//! It needs no right and no kind beyond those of the operator's own account.

pub(crate) mod backup;
mod config;
mod config_map;
mod executor;
mod namespaces;
pub(crate) mod policy;
mod template;

use std::sync::Arc;

use anyhow::Result;
use jiff::tz::TimeZone;
use roadstead_api::crunchy::Pgcluster;
use roadstead_api::syntax::is_label_value;
use roadstead_runtime::{ApiError, Propagation, Resource};

pub(crate) use self::config::Config;
pub use self::config_map::{RUN_KEY, SELECTOR, STATUS_ANNOTATION, outline, read_run};
pub use self::namespaces::{Legacy, Mode};
use crate::run::Progress;
use crate::scheduler::Edition;
use crate::target::Attempt;
use crate::target::job::{self, JobView, State};
use crate::{Context, Scheduler};

/// What pgo-scheduler takes from its environment, and what it lacks.
#[derive(Clone, Debug)]
pub struct Options {
    /// `PGO_INSTALLATION_NAME`.
    pub installation: String,
    /// `PGO_OPERATOR_NAMESPACE`, where `pgo-config` is.
    pub operator_namespace: String,
    /// `NAMESPACE`: those that are served where Namespaces cannot be watched.
    pub namespaces: Vec<String>,
    /// The zone of expressions that name none.
    pub zone: TimeZone,
    /// Absent means as each Pgcluster's label `pgo-version` says.
    pub generation: Option<Generation>,
    /// Whether to carry out backup Pgtasks, for want of an operator.
    pub runs_backups: bool,
}

/// The releases of PGO v4 differ in their images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// Up to v4.5.
    Early,
    /// v4.6 and v4.7.
    Late,
}

/// Serves the namespaces that `mode` says. It fails only if `pgo-config` cannot be used.
pub async fn start(context: Context, options: Options, mode: Mode) -> Result<Arc<Legacy>> {
    let config = Config::load(&context.hub, &options).await?;
    Ok(Legacy::start(Scheduler::launch(context, Arc::default(), Edition::Legacy(config)), options, mode))
}

/// The cluster, or how the attempt ends for want of it.
async fn cluster(attempt: &Attempt<'_>, name: &str) -> Result<Result<Pgcluster, Progress>, ApiError> {
    let found = attempt.hub().get_opt(&Resource::of::<Pgcluster>(), &attempt.handle.beside(name)).await?;
    let cluster = match found.map(|found| found.parse::<Pgcluster>()) {
        None => return Ok(Err(Progress::failed("NoCluster", format!("There is no Pgcluster `{name}`")))),
        Some(Err(error)) => return Ok(Err(Progress::failed("NoCluster", format!("Pgcluster `{name}`: {error}")))),
        Some(Ok(cluster)) => cluster,
    };
    if cluster.metadata.annotations.as_ref().and_then(|all| all.get("is-upgraded")).is_some_and(|it| it == "false") {
        return Ok(Err(Progress::skipped("NotUpgraded", format!("Pgcluster `{name}` must be upgraded first"))));
    }
    Ok(Ok(cluster))
}

/// Every firing uses the same name for its Job. This deletes an earlier one, once it has ended or if its pod cannot
/// start. `None` once the name is free.
async fn make_way(attempt: &Attempt<'_>, name: &str, earlier: Option<JobView>) -> Result<Option<Progress>, ApiError> {
    let Some(job) = earlier else { return Ok(None) };
    let has_ended = matches!(job.state, State::Complete(_) | State::Failed(..));
    if has_ended || matches!(job::progress(attempt, name, &job).await?, Progress::Stuck(_)) {
        let key = attempt.handle.beside(name);
        attempt.hub().delete(&Resource::JOBS, &key, Some(&job.uid), Propagation::Foreground).await?;
    }
    Ok(Some(Progress::Waiting(format!("It waits for the earlier Job `{name}` to end and go"))))
}

async fn observe_job(attempt: &Attempt<'_>, name: &str) -> Result<Option<JobView>, ApiError> {
    Ok(attempt.observe(&Resource::JOBS, name).await?.as_ref().map(JobView::read).transpose()?)
}

/// Whether it is fit to name an object and to be a label's value.
pub fn is_name(text: &str) -> bool {
    !text.is_empty() && is_label_value(text) && !text.contains(|it: char| it == '_' || it.is_ascii_uppercase())
}
