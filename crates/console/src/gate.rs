//! What a person may do, which the hub decides. Every answer and every write passes through here.
//!
//! Kubernetes cannot say in which namespaces somebody has a right. So RoleBindings are read, only to learn which
//! namespaces are worth asking about. The cost then follows a person's own namespaces, and not the hub's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures::future::BoxFuture;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use k8s_openapi::api::rbac::v1::{RoleBinding, Subject};
use roadstead_access::{Action, Identity, Reviewer, Verdict};
use roadstead_runtime::{ObjectKey, Resource, Scope, Watches};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::failure::{Failure, Result};
use crate::memo::Memo;
use crate::shelf::Shelf;

/// Longer than pages wait between two questions.
const LIFETIME: Duration = Duration::from_secs(3);
/// Reviews pass the connection's limits, and a person may be bound in hundreds of namespaces.
const AT_ONCE: usize = 8;

pub struct Gate {
    reviewer: Reviewer,
    verdicts: Memo<(Identity, Action), Verdict>,
    bindings: Shelf<Binding>,
}

#[derive(Deserialize, PartialEq)]
struct Binding {
    #[serde(default)]
    subjects: Vec<Subject>,
}

/// The namespaces in which somebody has a right.
#[derive(Debug, PartialEq, Eq)]
pub enum Reach {
    All,
    Only(BTreeSet<String>),
}

impl Gate {
    pub fn new(watches: &Watches) -> Self {
        Self {
            reviewer: Reviewer::new(watches.connection().clone()),
            verdicts: Memo::new(LIFETIME),
            bindings: Shelf::new(watches, Scope::all(Resource::of::<RoleBinding>())),
        }
    }

    pub async fn may(&self, user: &Identity, action: Action) -> Result<bool> {
        Ok(self.review(user, action).await? == Verdict::Allowed)
    }

    /// Fails unless `user` may do `action`.
    pub async fn require(&self, user: &Identity, action: Action) -> Result<()> {
        match self.review(user, action).await? {
            Verdict::Allowed => Ok(()),
            Verdict::Denied(message) => Err(Failure::new(StatusCode::FORBIDDEN, message)),
        }
    }

    /// Where `user` may do `action`: of `namespace`, or of all if that is empty.
    pub async fn reach(&self, user: &Identity, action: Action, namespace: &str) -> Result<Reach> {
        let candidates = match namespace {
            "" if self.may(user, action.clone()).await? => return Ok(Reach::All),
            "" => self.bound_in(user).await?,
            one => BTreeSet::from([one.to_owned()]),
        };
        let verdicts = in_turns(candidates.iter().map(|it| self.may(user, action.clone().in_namespace(it)))).await?;
        Ok(Reach::Only(candidates.into_iter().zip(verdicts).filter_map(|(it, may)| may.then_some(it)).collect()))
    }

    /// Whether [`reach`](Self::reach) would find any namespace. It stops asking once it knows.
    pub async fn may_somewhere(&self, user: &Identity, action: Action, namespace: &str) -> Result<bool> {
        let may = self.may(user, action.clone().in_namespace(namespace)).await?;
        if may || !namespace.is_empty() {
            return Ok(may);
        }
        let bound = Vec::from_iter(self.bound_in(user).await?);
        for some in bound.chunks(AT_ONCE) {
            if in_turns(some.iter().map(|it| self.may(user, action.clone().in_namespace(it)))).await?.contains(&true) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The objects of `shelf` that `user` may list, in `namespace` or in all.
    pub async fn visible<T>(
        &self,
        user: &Identity,
        shelf: &Shelf<T>,
        namespace: &str,
    ) -> Result<Vec<(ObjectKey, Arc<T>)>>
    where
        T: DeserializeOwned + PartialEq + Send + Sync + 'static,
    {
        Ok(match self.reach(user, Action::new("list", shelf.resource()), namespace).await? {
            Reach::All => shelf.open().await?.objects(),
            Reach::Only(namespaces) => {
                let store = shelf.open().await?;
                namespaces.iter().flat_map(|namespace| store.in_namespace(namespace)).collect()
            }
        })
    }

    /// The namespaces with a RoleBinding that names `user`, or a group of theirs.
    pub async fn bound_in(&self, user: &Identity) -> Result<BTreeSet<String>> {
        let mut bindings = self.bindings.open().await?.objects();
        bindings.retain(|(key, binding)| binding.subjects.iter().any(|subject| names(subject, &key.namespace, user)));
        Ok(bindings.into_iter().map(|(key, _)| key.namespace).collect())
    }

    async fn review(&self, user: &Identity, action: Action) -> Result<Verdict> {
        let verdict = self.verdicts.get((user.clone(), action.clone()), self.reviewer.may(user, &action)).await;
        verdict.map_err(|error| Failure::unavailable(format!("cannot check your rights: {error}")))
    }
}

/// The answers in order, of which only a few are awaited at a time.
pub fn in_turns<'a, T, F>(questions: impl IntoIterator<Item = F>) -> BoxFuture<'a, Result<Vec<T>>>
where
    T: Send + 'a,
    F: Future<Output = Result<T>> + Send + 'a,
{
    let questions: Vec<F> = questions.into_iter().collect();
    Box::pin(stream::iter(questions).buffered(AT_ONCE).try_collect::<Vec<T>>())
}

fn names(subject: &Subject, namespace: &str, user: &Identity) -> bool {
    match subject.kind.as_str() {
        "User" => subject.name == user.username,
        "Group" => user.groups.contains(&subject.name),
        _ => {
            let home = subject.namespace.as_deref().filter(|home| !home.is_empty()).unwrap_or(namespace);
            let account = user.username.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
            account == Some((home, &subject.name))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[tokio::test]
    async fn many_questions_are_asked_a_few_at_a_time_and_answered_in_order() {
        let (open, most) = (&AtomicUsize::new(0), &AtomicUsize::new(0));
        let ask = |number: usize| async move {
            most.fetch_max(open.fetch_add(1, Relaxed) + 1, Relaxed);
            tokio::task::yield_now().await;
            open.fetch_sub(1, Relaxed);
            Ok::<_, Failure>(number)
        };
        assert_eq!(in_turns((0..200).map(ask)).await.ok(), Some(Vec::from_iter(0..200)));
        assert_eq!(most.load(Relaxed), AT_ONCE);
    }

    #[test]
    fn a_binding_names_users_groups_and_accounts_as_rbac_reads_them() {
        let account = "system:serviceaccount:team:ci";
        let user = Identity { username: account.to_owned(), groups: vec!["staff".to_owned()], ..Identity::default() };
        for (kind, name, home, bound_in, is_named) in [
            ("User", account, None, "other", true),
            ("User", "staff", None, "team", false),
            ("Group", "staff", None, "other", true),
            ("ServiceAccount", "ci", Some("team"), "other", true),
            ("ServiceAccount", "ci", None, "team", true),
            ("ServiceAccount", "ci", None, "other", false),
        ] {
            let subject =
                Subject { kind: kind.into(), name: name.into(), namespace: home.map(Into::into), api_group: None };
            assert_eq!(names(&subject, bound_in, &user), is_named, "{subject:?} in {bound_in}");
        }
    }
}
