//! Whether each member and target can be used: what Roadstead last recorded, its Secret, and what the member says now.
//!
//! Only a MemberCluster is called, as the hub's account there. A tenant may have written a Target, and so must not
//! choose what an administrator's machine connects to. No kubeconfig may run a command or read a file.

use std::convert::identity;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures::future::join_all;
use jiff::Timestamp;
use roadstead_api::MemberCluster;
use roadstead_api::admiralty::{ClusterTarget, Target};
use roadstead_api::names::READY_CONDITION;
use roadstead_api::roadstead::KubeconfigSecret;
use roadstead_fleet::enroll::member_rights;
use roadstead_runtime::{ClientOptions, Connection, ObjectKey, Resource, Scope, Trust};
use serde_json::Value;

use super::installation::Installation;
use super::report::{Finding, Mend, Status, or_ok};
use super::survey::{Fields as _, Survey, get, list};
use super::{expiry, rights};
use crate::component::Component;
use crate::render::counted;

/// For one call to a member, and for all of them together.
const CALL_DEADLINE: Duration = Duration::from_secs(5);
const VISIT_DEADLINE: Duration = Duration::from_secs(20);

/// The key of a Target's Secret that is read when none is named.
const TARGET_KEY: &str = "config";

/// A MemberCluster, Target or ClusterTarget.
struct Member {
    resource: Resource,
    object: Value,
}

/// What was learned of a member's credentials.
#[derive(Default)]
struct Credentials {
    end: Option<Timestamp>,
    trouble: Option<Trouble>,
}

enum Trouble {
    /// This follows the Secret's name.
    Absent(String),
    Unusable(String),
    Rejected,
    /// The member does not answer this machine, which need not mean that it does not answer the hub.
    Silent(String),
    Lacking(Vec<String>),
    Unread(Finding),
}

pub async fn check(hub: &Connection, survey: &Survey, installation: &Installation) -> Vec<Finding> {
    if installation.components.iter().all(|it| matches!(it, Component::Schedules | Component::Console)) {
        return Vec::new();
    }
    let mut resources = vec![Resource::of::<MemberCluster>()];
    if installation.has(Component::Offload) {
        resources.extend([Resource::of::<ClusterTarget>(), Resource::of::<Target>()]);
    }
    let (mut members, mut findings) = (Vec::new(), Vec::new());
    for resource in resources {
        match list(hub, Scope::all(resource.clone()), identity).await {
            Ok(objects) => {
                members.extend(objects.into_iter().map(|object| Member { resource: resource.clone(), object }))
            }
            Err(unread) => findings.push(unread),
        }
    }
    let credentials = join_all(members.iter().map(|member| member.examine(hub))).await;
    for (member, credentials) in members.iter().zip(credentials) {
        findings.extend(member.judge(credentials, survey.now, installation));
    }
    or_ok(findings, "There are none, so all work runs on the hub")
}

impl Member {
    fn is_target(&self) -> bool {
        self.resource != Resource::of::<MemberCluster>()
    }

    fn title(&self) -> String {
        format!("{} `{}`", self.resource.kind, self.object.key())
    }

    /// The Secret and its key. The hub, and a target that is the hub, have none.
    fn secret(&self) -> Option<(ObjectKey, &str)> {
        let reference = self.object["spec"].get("kubeconfigSecret")?;
        let own = self.object.text("/metadata/namespace");
        let namespace = if own.is_empty() { reference.text("/namespace") } else { own };
        let key = match reference.text("/key") {
            "" if self.is_target() => TARGET_KEY,
            "" => KubeconfigSecret::DEFAULT_KEY,
            key => key,
        };
        Some((ObjectKey::new(namespace, reference.text("/name")), key))
    }

    async fn examine(&self, hub: &Connection) -> Credentials {
        let Some((secret, key)) = self.secret() else { return Credentials::default() };
        let kubeconfig = match read_kubeconfig(hub, &secret, key).await {
            Ok(kubeconfig) => kubeconfig,
            Err(trouble) => return Credentials { end: None, trouble: Some(trouble) },
        };
        let end = expiry::of_kubeconfig(&kubeconfig, self.object.text("/spec/kubeconfigSecret/context"));
        if self.is_target() {
            return Credentials { end, trouble: None };
        }
        let visited = tokio::time::timeout(VISIT_DEADLINE, self.visit(&kubeconfig)).await;
        let late = |_| Some(Trouble::Silent(format!("it took more than {VISIT_DEADLINE:?}")));
        Credentials { end, trouble: visited.unwrap_or_else(late) }
    }

    async fn visit(&self, kubeconfig: &str) -> Option<Trouble> {
        let options = ClientOptions { cluster: self.object.key().name, deadline: CALL_DEADLINE, ..Default::default() };
        let member = match Connection::from_kubeconfig(kubeconfig, Trust::Tenant, options).await {
            Ok(member) => member,
            Err(error) => return Some(Trouble::Unusable(format!("{error:#}"))),
        };
        let needed = rights::each(&member_rights(self.object["spec"]["createNamespaces"] == true));
        match rights::lacking(&member, None, &needed).await {
            Ok(lacking) => (!lacking.is_empty()).then(|| Trouble::Lacking(rights::describe(&lacking))),
            Err(error) if error.is_unauthorized() => Some(Trouble::Rejected),
            Err(error) => Some(Trouble::Silent(error.message())),
        }
    }

    /// What is seen now outranks the status, which is as old as the controllers' last turn.
    fn judge(&self, Credentials { end, trouble }: Credentials, now: Timestamp, found: &Installation) -> Vec<Finding> {
        let (title, renew, recorded) = (self.title(), self.renew(found), self.recorded(found));
        let ending = end.and_then(|end| expiry::check(&format!("The credential of {title}"), end, now, renew.clone()));
        let skipped =
            |cause: &str| Finding::skipped(format!("The rights in {title} cannot be checked from here: {cause}"));
        let seen = match trouble {
            None => None,
            Some(Trouble::Absent(cause)) => return vec![Finding::error(format!("{title}: {cause}"), renew)],
            Some(Trouble::Rejected) => {
                let rejected = Finding::error(format!("{title} rejects Roadstead's credentials"), renew);
                return vec![ending.filter(|ending| ending.status == Status::Error).unwrap_or(rejected)];
            }
            Some(Trouble::Unusable(_) | Trouble::Silent(_)) if recorded.status == Status::Error => None,
            Some(Trouble::Unusable(cause) | Trouble::Silent(cause)) => Some(skipped(&cause)),
            // An account that was made by hand may leave out what it is never used for.
            Some(Trouble::Lacking(lacking)) => {
                let message = format!("In {title}, Roadstead lacks rights on {}", counted(lacking.len(), "kind"));
                Some(Finding::warning(message, renew).with_details(lacking))
            }
            Some(Trouble::Unread(unread)) => Some(unread),
        };
        [Some(recorded), seen, ending].into_iter().flatten().collect()
    }

    fn recorded(&self, installation: &Installation) -> Finding {
        let (title, ready) = (self.title(), self.object.condition(READY_CONDITION));
        let (reason, message) = (ready.text("/reason"), ready.text("/message"));
        let unready = format!("{title} is not ready ({reason}): {message}");
        let remove = || installation.tools.roadstead(&["cluster", "remove", &self.object.key().name, "--force"]);
        match (ready.text("/status"), reason) {
            _ if !installation.writes_status() => {
                Finding::skipped(format!("{title} has no current status, which only `queue` and `offload` write"))
            }
            ("", _) => Finding::skipped(format!("{title} has no status yet")),
            ("True", "Unschedulable") => Finding::ok(format!("{title} is ready, but is set to take no new jobs")),
            ("True", _) => Finding::ok(format!("{title} is ready")),
            (_, "Leaving" | "Connecting") => Finding::warning(unready, Mend::new("Wait, or do as it says")),
            (_, "Unreachable") if !self.is_target() => Finding::error(
                unready,
                Mend::new(format!("Bring it back. If it has gone for good, run `{}`", remove())),
            ),
            (_, "Unauthorized" | "Forbidden" | "BadKubeconfig" | "InventoryUnreadable") => {
                Finding::error(unready, self.renew(installation))
            }
            _ => Finding::error(unready, Mend::new("Remove that cause. Roadstead tries again by itself")),
        }
    }

    fn renew(&self, installation: &Installation) -> Mend {
        let name = self.object.key().name;
        match self.secret() {
            Some((secret, _)) if !self.is_target() => {
                let add = ["cluster", "add", &name, "-n", &secret.namespace, "--member-context", &name];
                let advice = "Add it again, by your own context for it, and with `--server` if the hub has another way";
                Mend::new(advice).by(installation.tools.roadstead(&add))
            }
            Some((secret, key)) => Mend::new(format!("Put a new kubeconfig in Secret `{secret}`, under `{key}`")),
            None => Mend::new("Give Roadstead's account in the hub the rights that it lacks"),
        }
    }
}

async fn read_kubeconfig(hub: &Connection, secret: &ObjectKey, key: &str) -> Result<String, Trouble> {
    let absent = |what: &str| Trouble::Absent(format!("Secret `{secret}` {what}"));
    let found = match get(hub, &Resource::SECRETS, secret).await {
        Ok(found) => found.ok_or_else(|| absent("does not exist"))?,
        Err(error) if error.code().is_none() && error.is_refusal() => return Err(absent("cannot exist")),
        Err(error) => return Err(Trouble::Unread(Finding::unable(&format!("read Secret `{secret}`"), &error))),
    };
    let encoded = found["data"][key].as_str().ok_or_else(|| absent(&format!("has no key `{key}`")))?;
    let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.ok_or_else(|| absent(&format!("has no text under `{key}`")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report::assert_finds;
    use super::*;

    fn member(resource: Resource, status: &str, reason: &str) -> Member {
        let object = json!({
            "metadata": {"name": "east", "namespace": resource.namespaced.then_some("team")},
            "spec": {"kubeconfigSecret": {"namespace": "ops", "name": "keys"}},
            "status": {"conditions": [{"type": "Ready", "status": status, "reason": reason, "message": "why"}]},
        });
        Member { resource, object }
    }

    #[test]
    fn what_is_seen_now_is_weighed_with_what_was_recorded() {
        let cluster = |status, reason| member(Resource::of::<MemberCluster>(), status, reason);
        let (ready, target) = (|| cluster("True", "Connected"), member(Resource::of::<Target>(), "True", "Connected"));
        let silent = || Some(Trouble::Silent("no route".to_owned()));
        let lacking = Some(Trouble::Lacking(vec!["list on nodes".to_owned()]));
        let absent = Some(Trouble::Absent("no Secret".to_owned()));
        let (fine, add) = ((Status::Ok, "is ready"), "roadstead cluster add east -n ops --member-context east");
        // The last number is the days that the credentials have left.
        let cases = [
            (ready(), None, 365, vec![fine]),
            (ready(), None, 3, vec![fine, (Status::Warning, add)]),
            (ready(), absent, 365, vec![(Status::Error, add)]),
            (ready(), Some(Trouble::Rejected), 3, vec![(Status::Error, "rejects")]),
            (ready(), Some(Trouble::Rejected), -3, vec![(Status::Error, "expired 3d ago")]),
            (ready(), lacking, 365, vec![fine, (Status::Warning, "- list on nodes")]),
            (ready(), silent(), 365, vec![fine, (Status::Skipped, "no route")]),
            (cluster("False", "Unreachable"), silent(), 365, vec![(Status::Error, "cluster remove east --force")]),
            (cluster("False", "Forbidden"), None, 365, vec![(Status::Error, add)]),
            (cluster("False", "Leaving"), None, 365, vec![(Status::Warning, "(Leaving): why")]),
            (cluster("", ""), None, 365, vec![(Status::Skipped, "no status yet")]),
            (target, None, 3, vec![fine, (Status::Warning, "Secret `team/keys`, under `config`")]),
        ];
        let installation = Survey::empty().installation();
        for (row, (member, trouble, days, expected)) in cases.into_iter().enumerate() {
            let credentials = Credentials { end: Timestamp::from_second(days * 86_400).ok(), trouble };
            let findings = member.judge(credentials, Timestamp::UNIX_EPOCH, &installation);
            assert_finds(&format!("row {row}"), &findings, &expected);
        }
    }
}
