//! From a kubeconfig to a client's configuration, without ever quoting the file: it holds credentials.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail, ensure};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

/// The most that a Secret holds.
const LARGEST_KUBECONFIG: usize = 1 << 20;

/// Who wrote a kubeconfig, and so what it may make this process do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Whoever runs this process. It may run credential plugins and name files.
    Operator,
    /// Anyone else. It must hold its credentials inline: a command would run with our rights, and a file name could
    /// send our own token to a server of the author's choice.
    Tenant,
}

pub(super) async fn infer(explicit: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let files = match explicit {
        Some(path) => vec![path.to_owned()],
        None => default_files(),
    };
    if files.is_empty() {
        ensure!(
            context.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
            "no kubeconfig was found; pass `--kubeconfig`, set `KUBECONFIG` or create `~/.kube/config`"
        );
        return Config::incluster().context("cannot use the pod's service account");
    }
    let mut merged = Kubeconfig::default();
    for file in files {
        ensure!(!is_truncated_utf16(&file), "the kubeconfig `{}` ends in the middle of a character", file.display());
        merged = Kubeconfig::read_from(&file)
            .and_then(|next| merged.merge(next))
            .map_err(without_content)
            .with_context(|| format!("cannot read the kubeconfig `{}`", file.display()))?;
    }
    select(merged, context).await
}

/// kube panics on such a file. A pipe can be read only once, and is left to it.
fn is_truncated_utf16(file: &Path) -> bool {
    file.metadata().is_ok_and(|about| about.is_file() && about.len() % 2 == 1)
        && std::fs::read(file).is_ok_and(|bytes| matches!(bytes[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]))
}

/// Like kubectl, this passes over entries of `KUBECONFIG` that do not exist.
fn default_files() -> Vec<PathBuf> {
    let mut files: Vec<_> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    files.retain(|file| file.exists());
    files
}

pub(super) async fn from_text(text: &str, context: Option<&str>, trust: Trust) -> anyhow::Result<Config> {
    ensure!(text.len() <= LARGEST_KUBECONFIG, "the kubeconfig is larger than 1 MiB");
    let kubeconfig = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}'))
        .map_err(without_content)
        .context("cannot read the kubeconfig")?;
    if trust == Trust::Tenant
        && let Some(field) = outside_reference(&kubeconfig)
    {
        bail!(
            "the kubeconfig uses `{field}`, but may not run commands or read files; \
             put a token or a client certificate, and the certificate authority, in the kubeconfig itself"
        );
    }
    select(kubeconfig, context).await
}

fn outside_reference(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let clusters = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    users.chain(clusters).find_map(|(field, used)| used.then_some(field))
}

async fn select(kubeconfig: Kubeconfig, context: Option<&str>) -> anyhow::Result<Config> {
    let names: Vec<_> = kubeconfig.contexts.iter().map(|named| named.name.as_str()).collect();
    let current = kubeconfig.current_context.as_deref().filter(|name| !name.is_empty());
    let name = match (context.or(current), names.as_slice()) {
        (_, []) => bail!("the kubeconfig has no contexts"),
        (Some(name), _) if names.contains(&name) => name,
        (Some(name), _) => bail!("the kubeconfig has no context `{name}`; it has {}", names.join(", ")),
        (None, [only]) => only,
        (None, _) => bail!("the kubeconfig has no `current-context`; choose one of {}", names.join(", ")),
    }
    .to_owned();
    let cluster = kubeconfig.contexts.iter().find(|named| named.name == name).and_then(|named| named.context.as_ref());
    let cluster = cluster.and_then(|context| kubeconfig.clusters.iter().find(|named| named.name == context.cluster));
    let names_proxy = cluster.and_then(|named| named.cluster.as_ref()).is_some_and(|it| it.proxy_url.is_some());

    let options = KubeConfigOptions { context: Some(name.clone()), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(without_content)
        .with_context(|| format!("cannot use the kubeconfig's context `{name}`"))?;
    if !names_proxy {
        // kube took this from `HTTPS_PROXY` without regard to `NO_PROXY`. The transport reads both.
        config.proxy_url = None;
    }
    ensure!(
        matches!(config.cluster_url.scheme_str(), Some("http" | "https")),
        "the `server` of the kubeconfig's context `{name}` must start with `https://`"
    );
    if config.auth_info.auth_provider.as_ref().is_some_and(|provider| provider.name == "gcp") {
        bail!(
            "the kubeconfig uses the `gcp` auth provider, which Kubernetes removed in 1.26; install \
             `gke-gcloud-auth-plugin` and run `gcloud container clusters get-credentials` again"
        );
    }
    Ok(config)
}

/// The YAML parser's messages show the lines around a mistake, so only its position is kept.
fn without_content(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => anyhow!("line {}, column {} is not valid in a kubeconfig", at.line(), at.column()),
            None => anyhow!("it is not a kubeconfig in YAML or JSON"),
        },
        KubeconfigError::ReadConfig(error, _) => error.into(),
        other => anyhow!("{other}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "clusters:\n- name: c\n  cluster: {{server: 'https://127.0.0.1:1', {cluster}}}\n\
             users:\n- name: u\n  user: {{{user}}}\n\
             contexts:\n- name: only\n  context: {{cluster: c, user: u, namespace: team}}\n"
        )
    }

    async fn refusal(text: &str, trust: Trust) -> String {
        format!("{:#}", from_text(text, None, trust).await.unwrap_err())
    }

    #[tokio::test]
    async fn a_tenant_may_not_run_commands_or_name_files() {
        for (cluster, user, field) in [
            ("", "exec: {command: plugin}", "`exec`"),
            ("", "auth-provider: {name: oidc, config: {}}", "`auth-provider`"),
            ("", "tokenFile: token", "`tokenFile`"),
            ("", "client-certificate: user.crt", "`client-certificate`"),
            ("", "client-key: user.key", "`client-key`"),
            ("certificate-authority: ca.crt", "token: t", "`certificate-authority`"),
        ] {
            let message = refusal(&kubeconfig(cluster, user), Trust::Tenant).await;
            assert!(message.contains(field), "{message}");
        }
    }

    #[tokio::test]
    async fn the_gcp_provider_is_refused_with_its_replacement() {
        let message = refusal(&kubeconfig("", "auth-provider: {name: gcp}"), Trust::Operator).await;
        assert!(message.contains("gke-gcloud-auth-plugin"), "{message}");
    }

    #[tokio::test]
    async fn a_file_saved_on_windows_reads_the_same() {
        let text = format!("\u{feff}{}", kubeconfig("", "token: t").replace('\n', "\r\n"));
        assert_eq!(from_text(&text, None, Trust::Tenant).await.unwrap().default_namespace, "team");

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        assert_eq!(infer(Some(file.path()), Some("only")).await.unwrap().default_namespace, "team");
        let unknown = infer(Some(file.path()), Some("other")).await.unwrap_err();
        assert_eq!(unknown.to_string(), "the kubeconfig has no context `other`; it has only");

        std::fs::write(&file, b"\xFF\xFEa").unwrap();
        assert!(infer(Some(file.path()), None).await.unwrap_err().to_string().contains("middle of a character"));
    }

    #[tokio::test]
    async fn a_syntax_error_is_located_but_not_quoted() {
        let message = refusal(&kubeconfig("", "token: hunter2, ["), Trust::Tenant).await;
        assert!(message.contains("line 6") && !message.contains("hunter2"), "{message}");
    }
}
