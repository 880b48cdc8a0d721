//! Takes the ConfigMaps, Secrets and headless Service that a job's pods name along to its member.
//!
//! A copy keeps its name, so all the jobs of a namespace that use it share it. Each one's anchor is an owner, and
//! Kubernetes deletes the copy with the last of them. An object that the member has of its own always wins.
//!
//! Only the data is copied. Labels and annotations mean something to the hub's tools, and one of kubectl's repeats a
//! Secret's data. Nothing here logs an object or puts its content in an error.

mod references;
mod service;

use std::hash::{BuildHasher as _, RandomState};

use futures::future::join_all;
use roadstead_api::names::HUB_LABEL;
use roadstead_planner::ClusterName;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Propagation, Resource};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use self::references::Need;
pub use self::references::{ConfigKind, References};
use crate::anchor::Anchor;
use crate::{Cluster, Fleet};

/// Tells a shared copy from the objects that belong to one job, which carry the hub's label too.
const COPY_LABEL: &str = "roadstead.dev/copy";
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
const CONTENT: [&str; 4] = ["type", "data", "binaryData", "spec"];
/// Our own writers take turns, so only the garbage collector and people can cause a conflict.
const TRIES: usize = 8;

/// Why an object could not go along.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the fields of each variant are those of its message")]
pub enum FollowError {
    /// A pod cannot start without it, and it is nowhere.
    #[error("{kind} `{namespace}/{name}` exists neither on the hub nor on `{cluster}`; {}", .kind.remedy())]
    Missing { kind: ConfigKind, namespace: String, name: String, cluster: ClusterName },
    /// It is a credential for the hub.
    #[error(
        "Secret `{key}` is a service account's token, which never leaves the hub; \
         create one of that name on `{cluster}`, or keep the job on the hub"
    )]
    NotPortable { key: ObjectKey, cluster: ClusterName },
    /// The member has no credentials that work.
    #[error("`{cluster}` is not a connected member")]
    NotConnected { cluster: ClusterName },
    /// Its copy is being deleted, or something else keeps changing it.
    #[error("{kind} `{key}` on `{cluster}` is being deleted or changed by something else")]
    Contended { kind: ConfigKind, key: ObjectKey, cluster: ClusterName },
    /// A call to the hub or the member failed.
    #[error("cannot copy {kind} `{key}` to `{cluster}`")]
    Api { kind: ConfigKind, key: ObjectKey, cluster: ClusterName, source: ApiError },
}

impl FollowError {
    /// Whether the job names something that does not exist.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Missing { .. })
    }

    /// Whether trying again will not help until somebody acts.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Missing { .. } | Self::NotPortable { .. } => true,
            Self::NotConnected { .. } | Self::Contended { .. } => false,
            Self::Api { source, .. } => source.is_refusal(),
        }
    }
}

/// Makes the jobs that share a copy write it in turn. All at once, every write but one would be a conflict.
#[derive(Default)]
pub(crate) struct Turns {
    hasher: RandomState,
    stripes: [Mutex<()>; 32],
}

impl Turns {
    async fn take(&self, key: &ObjectKey) -> MutexGuard<'_, ()> {
        self.stripes[self.hasher.hash_one(key) as usize % self.stripes.len()].lock().await
    }
}

/// Sees to it that `member` has each of `references` in the anchor's namespace for as long as `anchor` exists.
pub async fn follow(
    fleet: &Fleet,
    member: &Cluster,
    anchor: &Anchor,
    references: &References,
) -> Result<(), FollowError> {
    let link = member.link.as_ref().ok_or_else(|| FollowError::NotConnected { cluster: member.name().clone() })?;
    let copies = references.iter().map(async |(kind, name, need)| {
        let key = ObjectKey::new(&anchor.namespace, name);
        let _turn = link.turns.take(&key).await;
        Copy { fleet, member: &link.connection, cluster: member.name(), anchor, kind, key, need }.make().await
    });
    // None is cut short by another's failure, since replacing a copy takes two writes.
    join_all(copies.collect::<Vec<_>>()).await.into_iter().collect()
}

struct Copy<'a> {
    fleet: &'a Fleet,
    member: &'a Connection,
    cluster: &'a ClusterName,
    anchor: &'a Anchor,
    kind: ConfigKind,
    key: ObjectKey,
    need: Need,
}

/// What to do about one name. It holds a Secret's data, and so has no `Debug`.
enum Step {
    Done,
    Absent,
    Wait,
    Create(Value),
    Update(Value),
    /// Delete the copy of this UID, and create this.
    Replace(String, Value),
}

impl Copy<'_> {
    async fn make(self) -> Result<(), FollowError> {
        let (kind, key, cluster) = (self.kind, self.key.clone(), self.cluster.clone());
        let mut is_token = false;
        for _ in 0..TRIES {
            match self.try_once(&mut is_token).await {
                Ok(Step::Wait) => {}
                Ok(Step::Absent) if self.need == Need::Optional => return Ok(()),
                Ok(Step::Absent) if is_token => return Err(FollowError::NotPortable { key, cluster }),
                Ok(Step::Absent) => {
                    return Err(FollowError::Missing { kind, namespace: key.namespace, name: key.name, cluster });
                }
                Ok(_) => return Ok(()),
                Err(error) if error.is_lost_race() => {}
                Err(source) => return Err(FollowError::Api { kind, key, cluster, source }),
            }
        }
        Err(FollowError::Contended { kind, key, cluster })
    }

    async fn try_once(&self, is_token: &mut bool) -> Result<Step, ApiError> {
        let resource = &match self.kind {
            ConfigKind::ConfigMap => Resource::CONFIG_MAPS,
            ConfigKind::Secret => Resource::SECRETS,
            ConfigKind::Service => Resource::SERVICES,
        };
        let (member, key) = (self.member, &self.key);
        let read = async |connection: &Connection| {
            let object = connection.get_opt(resource, key).await?;
            Ok::<_, ApiError>(object.map(|object| object.parse::<Value>()).transpose()?)
        };
        let (mut original, mut present) = tokio::try_join!(read(self.fleet.hub_connection()), read(member))?;
        if self.kind == ConfigKind::Service {
            original = original.filter(service::is_headless);
            original.iter_mut().chain(&mut present).for_each(service::make_portable);
        }
        *is_token = original.as_ref().is_some_and(|original| original["type"] == TOKEN_TYPE);

        let step = decide(original.filter(|_| !*is_token), present, self.anchor, self.fleet.hub_id());
        match &step {
            Step::Done | Step::Absent | Step::Wait => {}
            Step::Create(copy) => drop(member.create(resource, &key.namespace, copy).await?),
            Step::Update(copy) => match member.replace(resource, key, copy).await {
                // Its last owner went since it was read.
                Err(error) if error.is_not_found() => return Ok(Step::Wait),
                updated => drop(updated?),
            },
            Step::Replace(uid, copy) => {
                member.delete(resource, key, Some(uid), Propagation::Background).await?;
                member.create(resource, &key.namespace, copy).await?;
            }
        }
        Ok(step)
    }
}

/// `original` is the hub's object, and `present` the member's.
fn decide(original: Option<Value>, present: Option<Value>, anchor: &Anchor, hub_id: &str) -> Step {
    let new_copy = |original: &Value, owners: Vec<Value>| {
        let labels = json!({HUB_LABEL: hub_id, COPY_LABEL: "true"});
        let metadata = json!({"name": original["metadata"]["name"], "labels": labels, "ownerReferences": owners});
        with_content(json!({"metadata": metadata}), original)
    };
    let Some(present) = present else {
        let owners = vec![json!(anchor.owner_reference())];
        return original.map_or(Step::Absent, |original| Step::Create(new_copy(&original, owners)));
    };
    let metadata = &present["metadata"];
    if metadata["labels"][HUB_LABEL] != hub_id || metadata["labels"][COPY_LABEL] != "true" {
        return Step::Done;
    }
    if !metadata["deletionTimestamp"].is_null() {
        return Step::Wait;
    }
    let mut owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
    let is_owned = owners.iter().any(|owner| owner["uid"] == anchor.uid.as_str());
    // What was deleted on the hub stays with the jobs that have it, but is given to no other.
    let Some(original) = original else { return if is_owned { Step::Done } else { Step::Absent } };
    let is_current = CONTENT.iter().all(|field| original[field] == present[field]);
    if is_owned && is_current {
        return Step::Done;
    }
    owners.extend((!is_owned).then(|| json!(anchor.owner_reference())));
    // Copies are made mutable, so that an original that was made anew can be followed without a gap.
    if !is_current && (present["immutable"] == true || present["type"] != original["type"]) {
        return Step::Replace(metadata["uid"].as_str().unwrap_or_default().to_owned(), new_copy(&original, owners));
    }
    let mut copy = with_content(present, &original);
    copy["metadata"]["ownerReferences"] = owners.into();
    Step::Update(copy)
}

fn with_content(mut copy: Value, original: &Value) -> Value {
    if let Some(fields) = copy.as_object_mut() {
        for field in CONTENT {
            match original.get(field) {
                Some(value) => fields.insert(field.to_owned(), value.clone()),
                None => fields.remove(field),
            };
        }
    }
    copy
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::anchor::AnchorSpec;

    fn anchor() -> Anchor {
        let [job_uid, job_group, job_plural, job_name] = ["j", "batch", "jobs", "train"].map(String::from);
        let spec = AnchorSpec { job_uid, job_group, job_plural, job_name, attempt: 1 };
        Anchor { namespace: "team".into(), name: "anchor".into(), uid: "mine".into(), spec, is_deleting: false }
    }

    /// Our copy, as `owner` made it from `value`, with `changes` at the given pointers' parents.
    fn copy(owner: &str, value: &str, changes: &[(&str, &str, Value)]) -> Option<Value> {
        let labels = json!({HUB_LABEL: "hub-id", COPY_LABEL: "true"});
        let metadata = json!({"uid": "copy", "labels": labels, "ownerReferences": [{"uid": owner}]});
        let mut copy = json!({"metadata": metadata, "type": "Opaque", "data": {"key": value}});
        for (parent, field, value) in changes {
            copy.pointer_mut(parent).unwrap()[field] = value.clone();
        }
        Some(copy)
    }

    fn describe(step: Step) -> String {
        let (verb, copy) = match step {
            Step::Done => return "done".to_owned(),
            Step::Absent => return "absent".to_owned(),
            Step::Wait => return "wait".to_owned(),
            Step::Create(copy) => ("create", copy),
            Step::Update(copy) => ("update", copy),
            Step::Replace(_, copy) => ("replace", copy),
        };
        assert!(copy["metadata"]["annotations"].is_null());
        let owners = copy["metadata"]["ownerReferences"].as_array().unwrap().iter();
        let owners: Vec<_> = owners.map(|owner| owner["uid"].as_str().unwrap()).collect();
        format!("{verb} {} for {}", copy["data"]["key"].as_str().unwrap(), owners.join(" and "))
    }

    #[test]
    fn only_our_own_copies_are_ever_written() {
        let metadata = json!({"name": "token", "annotations": {"last-applied": "new"}});
        let original = || Some(json!({"metadata": metadata, "type": "Opaque", "data": {"key": "new"}}));
        let immutable = [("", "immutable", json!(true))];
        let cases = [
            ("only on the hub", original(), None, "create new for mine"),
            ("nowhere", None, None, "absent"),
            ("the member's own", original(), Some(json!({"data": {"key": "theirs"}})), "done"),
            ("only the member's own", None, Some(json!({})), "done"),
            ("another hub's", original(), copy("x", "old", &[("/metadata/labels", HUB_LABEL, json!("other"))]), "done"),
            ("made already", original(), copy("mine", "new", &[]), "done"),
            ("out of date", original(), copy("mine", "old", &[]), "update new for mine"),
            ("another job's", original(), copy("other", "old", &[]), "update new for other and mine"),
            ("immutable and current", original(), copy("other", "new", &immutable), "update new for other and mine"),
            ("immutable and old", original(), copy("other", "old", &immutable), "replace new for other and mine"),
            ("of another type", original(), copy("mine", "new", &[("", "type", json!("a/b"))]), "replace new for mine"),
            ("going", original(), copy("other", "new", &[("/metadata", "deletionTimestamp", json!("now"))]), "wait"),
            ("withdrawn, and ours", None, copy("mine", "old", &[]), "done"),
            ("withdrawn, and another job's", None, copy("other", "old", &[]), "absent"),
        ];
        for (case, original, present, expected) in cases {
            assert_eq!(describe(decide(original, present, &anchor(), "hub-id")), expected, "{case}");
        }
    }
}
