//! Kubeconfig files. Credentials are inline, so a file's text works anywhere that its server can be reached.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;

use crate::{
    files,
    pki::{ADMINISTRATORS, Authority},
};

/// A cluster to make a context for.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub name: &'a str,
    pub server: SocketAddr,
    pub authority: &'a Authority,
}

/// The URL of an API server.
pub(crate) fn url(server: SocketAddr) -> String {
    format!("https://{server}")
}

/// A kubeconfig in which `user` reaches each of `contexts`. The first is current.
pub(crate) fn render(contexts: &[Context], user: &str, groups: &[&str]) -> Result<String> {
    let (mut clusters, mut users, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    for Context { name, server, authority } in contexts {
        let credential = authority.client(user, groups)?;
        clusters.push(json!({"name": name, "cluster": {
            "server": url(*server),
            "certificate-authority-data": STANDARD.encode(&authority.root.certificate),
        }}));
        users.push(json!({"name": name, "user": {
            "client-certificate-data": STANDARD.encode(&credential.certificate),
            "client-key-data": STANDARD.encode(&credential.key),
        }}));
        pairs.push(json!({"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}));
    }
    Ok(serde_json::to_string_pretty(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": contexts.first().map(|context| context.name),
        "contexts": pairs,
        "clusters": clusters,
        "users": users,
    }))?)
}

/// A kubeconfig that may do anything in each of `contexts`.
pub(crate) fn for_administrator(contexts: &[Context]) -> Result<String> {
    render(contexts, "admin", &[ADMINISTRATORS])
}

/// Writes a user's kubeconfig under `folder`, with a name that no other call shares.
pub(crate) fn write_for_user(folder: &Path, text: &str) -> Result<PathBuf> {
    files::create_folder(folder)?;
    let path = tempfile::Builder::new().prefix("kubeconfig-").tempfile_in(folder)?.into_temp_path().keep()?;
    files::write(path, text)
}

/// The client settings for the current context of a kubeconfig.
pub(crate) async fn load(text: &str) -> Result<Config> {
    let mut config =
        Config::from_custom_kubeconfig(Kubeconfig::from_yaml(text)?, &KubeConfigOptions::default()).await?;
    // A proxy named in the environment cannot reach this machine's loopback.
    config.proxy_url = None;
    config.connect_timeout = Some(Duration::from_secs(5));
    Ok(config)
}

/// A new client, tied to the calling Tokio runtime.
pub(crate) fn connect(config: &Config) -> Result<Client> {
    crate::install_crypto_provider();
    Ok(Client::try_from(config.clone())?)
}
