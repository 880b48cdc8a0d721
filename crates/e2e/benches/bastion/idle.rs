//! What idle tunnels cost. Their clients are russh's, since a thousand processes of ssh would not fit.

use std::{fs, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use roadstead_e2e::eventually;
use russh::{
    client::{self, Config, Handler},
    keys::{PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate},
};

use crate::stage::{Contestant, EMPTY, FAR_END, Stage};

const AT_ONCE: usize = 8;

struct Trusting;

impl Handler for Trusting {
    type Error = russh::Error;

    async fn check_server_key(&mut self, _: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        Ok(true)
    }
}

/// Opens so many tunnels, each on a connection of its own, and describes the jump host's memory before and then.
pub async fn memory(stage: &Stage, contestant: &Contestant, count: u16) -> Result<String> {
    let address = stage.testbed.sandbox.forward(contestant.address.port()).await?;
    let key = PrivateKeyWithHashAlg::new(Arc::new(PrivateKey::from_openssh(fs::read(stage.key.path())?)?), None);
    let (config, is_ours) = (Arc::new(Config { nodelay: true, ..Config::default() }), contestant.user == "gardener");
    let open = async |_| {
        let mut connection = client::connect(config.clone(), address, Trusting).await?;
        ensure!(
            connection.authenticate_publickey(contestant.user, key.clone()).await?.success(),
            "the key was refused"
        );
        anyhow::Ok((connection.channel_open_direct_tcpip(FAR_END, EMPTY.into(), "127.0.0.1", 0).await?, connection))
    };
    // sshd's processes share most of their pages, so each counts for its share. Roadstead's one counts in full.
    let measure = || kibibytes(contestant.process, if is_ours { "Rss:" } else { "Pss:" });
    let before = measure()?;
    let tunnels: Vec<_> = stream::iter(0..count).map(open).buffer_unordered(AT_ONCE).try_collect().await?;
    if is_ours {
        until_listed(stage, count.into()).await?;
    }
    let after = measure()?;
    for (_, connection) in &tunnels {
        ensure!(!connection.is_closed(), "a tunnel was closed");
        connection.disconnect(russh::Disconnect::ByApplication, "", "").await?;
    }
    until_listed(stage, 0).await?;
    let each = after.saturating_sub(before) / u64::from(count);
    Ok(format!("{:.1} MiB in all with {count}; {each} KiB for each", after as f64 / 1024.0))
}

async fn until_listed(stage: &Stage, count: usize) -> Result<()> {
    let hub = &stage.testbed.hub;
    let records = hub.resource("roadstead.dev/v1alpha1", "BastionConnection").await?;
    eventually(&format!("{count} connections are listed"), async || {
        (hub.list(&records, "", "").await?.len() == count).then_some(()).context("they are not")
    })
    .await
}

/// One figure of a process and all of its descendants.
fn kibibytes(process: u32, figure: &str) -> Result<u64> {
    let rollup = fs::read_to_string(format!("/proc/{process}/smaps_rollup"))?;
    let own = rollup.lines().find_map(|line| line.strip_prefix(figure)?.split_whitespace().next()?.parse::<u64>().ok());
    let parent = format!("PPid:\t{process}\n");
    let is_child =
        |id: &u32| fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|status| status.contains(&parent));
    let children =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).filter(is_child);
    Ok(own.context("the kernel does not say")? + children.map(|child| kibibytes(child, figure)).sum::<Result<u64>>()?)
}
