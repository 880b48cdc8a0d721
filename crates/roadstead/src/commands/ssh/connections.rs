//! `roadstead ssh --list` and `--cut`.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::future::try_join_all;
use jiff::Timestamp;
use roadstead_api::bastion::BastionConnection;
use roadstead_api::{List, duration};
use roadstead_runtime::{ObjectKey, Propagation, Raw, Resource, Scope};

use crate::error::UserError;
use crate::hub::{Hub, INSTALL_HINT};
use crate::output::{self, ListFormat, Table};

pub async fn list(hub: &Hub, all_namespaces: bool, format: Option<ListFormat>) -> Result<()> {
    let namespace = if all_namespaces { "" } else { &hub.namespace };
    let listed = match hub.connection.list(&Scope::all(kind()).in_namespace(namespace)).await {
        Err(error) if error.is_unserved() => bail!(UserError::new("cannot list connections").with_hint(INSTALL_HINT)),
        listed => listed.context("cannot list connections")?,
    };
    let items: Vec<BastionConnection> = listed.iter().map(Raw::parse).collect::<Result<_, _>>()?;
    match (format, format.and_then(ListFormat::data)) {
        (_, Some(data)) => output::print(data.render(&List { items })?),
        (Some(ListFormat::Name), _) => {
            output::print(listed.iter().map(|it| format!("bastionconnection/{}\n", it.name())).collect::<String>())
        }
        _ if items.is_empty() => {
            output::note(if all_namespaces {
                "No connections.".into()
            } else {
                format!("No connections in `{namespace}`.")
            });
            Ok(())
        }
        _ => output::print(table(&items, all_namespaces, format.is_some(), Timestamp::now())),
    }
}

pub async fn cut(hub: &Hub, names: &[String]) -> Result<()> {
    let find = async |name: &String| {
        // `kubectl get -o name` puts the kind first.
        let key = ObjectKey::new(&hub.namespace, name.rsplit('/').next().unwrap_or(name));
        hub.connection.get_opt(&kind(), &key).await.context("cannot read the connection")?.with_context(|| {
            UserError::new(format!("there is no connection `{}` in namespace `{}`", key.name, key.namespace))
                .with_hint("`roadstead ssh --list -A` shows them all")
        })
    };
    // Every name is looked up first, so that a slip in one cuts nothing.
    for found in try_join_all(names.iter().map(find)).await? {
        let deleted = hub.connection.delete(&kind(), found.key(), Some(found.uid()), Propagation::Background).await;
        deleted.with_context(|| format!("cannot cut `{}`", found.name()))?;
        output::confirm(format!("bastionconnection/{} cut\n", found.name()))?;
    }
    Ok(())
}

fn table(connections: &[BastionConnection], with_namespace: bool, is_wide: bool, now: Timestamp) -> String {
    let headings =
        ["NAMESPACE", "NAME", "CREATOR", "SOURCE", "CLUSTER", "NODE", "AGE", "REASON", "TARGET", "KEY", "JUMP HOST"];
    let shown = usize::from(!with_namespace)..if is_wide { headings.len() } else { 8 };
    let mut table = Table::new(&headings[shown.clone()]);
    for BastionConnection { metadata, spec, .. } in connections {
        let seconds = spec.open_time.as_ref().map_or(0, |time| now.as_second() - time.0.as_second());
        let age = duration::format(Duration::from_secs(seconds.try_into().unwrap_or(0)));
        let doubt = if spec.creator_verified || spec.created_by.is_empty() { "" } else { " (unverified)" };
        let cells: [&str; 11] = [
            metadata.namespace.as_deref().unwrap_or_default(),
            metadata.name.as_deref().unwrap_or_default(),
            &format!("{}{doubt}", spec.created_by),
            &spec.source,
            &spec.cluster,
            &spec.node,
            &age,
            &spec.reason,
            &spec.target,
            &spec.fingerprint,
            &spec.jump_host,
        ];
        table.row(cells[shown.clone()].iter().map(|&cell| if cell.is_empty() { "-" } else { cell }));
    }
    table.take()
}

fn kind() -> Resource {
    Resource::of::<BastionConnection>()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_creator_that_nobody_checked_is_marked() {
        let connection = |name: &str, verified: bool, reason: &str| {
            let spec = json!({
                "createdBy": "ada", "creatorVerified": verified, "source": "192.0.2.7:50022", "cluster": "hub",
                "node": "gpu-1", "openTime": "1970-01-01T00:00:00Z", "reason": reason,
            });
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
        };
        let connections = [connection("ssh-a", true, "a full disk"), connection("ssh-b", false, "")];
        insta::assert_snapshot!(table(&connections, false, false, Timestamp::from_second(95).unwrap()), @r"
        NAME    CREATOR            SOURCE            CLUSTER   NODE    AGE     REASON
        ssh-a   ada                192.0.2.7:50022   hub       gpu-1   1m35s   a full disk
        ssh-b   ada (unverified)   192.0.2.7:50022   hub       gpu-1   1m35s   -
        ");
    }
}
