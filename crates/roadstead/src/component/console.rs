//! The flags, facts and wiring of the web console.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use axum::Router;
use clap::builder::NonEmptyStringValueParser;
use roadstead_console::{Labs, Mapping, Options, Provider, ProviderOptions};
use roadstead_runtime::{Rights, serve_http};

use super::{Component, Facts, labs};
use crate::controller::settings::period;
use crate::controller::{Process, Running, cannot_listen};
use crate::error::UserError;

pub const FACTS: Facts = Facts {
    family: "roadstead-console",
    crds: roadstead_api::console::crds,
    main_kinds: &[("roadstead.dev/v1alpha1", "ConsoleSession")],
    rights: roadstead_console::rights,
    // Whoever may create a session can sign in as anybody, so no built-in role is given any of it.
    viewers: Rights::new,
    editors: Rights::new,
};

/// The labs API, which labs leaves to the console to serve when both run in one process.
pub struct LabsApi {
    pub router: Router,
    pub labs: Labs,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "console")]
pub struct Settings {
    /// How long a sign-in lasts
    #[arg(long, env = "ROADSTEAD_CONSOLE_SESSION_LIFETIME", value_name = "DURATION", default_value = "12h")]
    #[arg(value_parser = period)]
    pub console_session_lifetime: Duration,
    /// A folder of built pages, in place of those in the binary
    #[arg(long, env = "ROADSTEAD_CONSOLE_PAGES", value_name = "FOLDER")]
    pub console_pages: Option<PathBuf>,
    /// The OpenID Connect provider to sign in with
    #[arg(long, env = "ROADSTEAD_OIDC_ISSUER_URL", value_name = "URL", requires = "oidc_client_id")]
    pub oidc_issuer_url: Option<String>,
    /// What the provider knows the console as
    #[arg(long, env = "ROADSTEAD_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer_url")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub oidc_client_id: Option<String>,
    /// A file with that client's secret. A public client has none
    #[arg(long, env = "ROADSTEAD_OIDC_CLIENT_SECRET_FILE", value_name = "FILE", requires = "oidc_issuer_url")]
    pub oidc_client_secret_file: Option<PathBuf>,
    /// The authorities of the provider's certificate, in place of the system's
    #[arg(long, env = "ROADSTEAD_OIDC_CA_FILE", value_name = "FILE", requires = "oidc_issuer_url")]
    pub oidc_ca_file: Option<PathBuf>,
    /// The provider's name on the sign-in button [default: its host]
    #[arg(long, env = "ROADSTEAD_OIDC_NAME", value_name = "TEXT", requires = "oidc_issuer_url")]
    pub oidc_name: Option<String>,
    /// What to ask for beside `openid`. Some providers send groups only for the scope `groups`
    #[arg(long, env = "ROADSTEAD_OIDC_SCOPES", value_name = "LIST", default_value = "email,profile")]
    #[arg(value_delimiter = ',')]
    pub oidc_scopes: Vec<String>,
    /// The claim that is the user's name in RBAC
    #[arg(long, env = "ROADSTEAD_OIDC_USERNAME_CLAIM", value_name = "CLAIM", default_value = "email")]
    pub oidc_username_claim: String,
    /// What is put before that name
    #[arg(long, env = "ROADSTEAD_OIDC_USERNAME_PREFIX", value_name = "TEXT")]
    pub oidc_username_prefix: Option<String>,
    /// The claim that has the user's groups
    #[arg(long, env = "ROADSTEAD_OIDC_GROUPS_CLAIM", value_name = "CLAIM", default_value = "groups")]
    pub oidc_groups_claim: String,
    /// What is put before each group
    #[arg(long, env = "ROADSTEAD_OIDC_GROUPS_PREFIX", value_name = "TEXT")]
    pub oidc_groups_prefix: Option<String>,
}

/// Where nobody asked for this component by name, having no listener does not stop the others.
pub(super) async fn start(process: &Process) -> Result<Running> {
    let Process { settings, namespace, watches, shutdown, .. } = process;
    let Settings { console_session_lifetime, console_pages, .. } = &settings.console;
    if let Some(folder) = console_pages.as_ref().filter(|folder| !folder.join("index.html").is_file()) {
        let error = UserError::new(format!("`--console-pages {}` has no `index.html`", folder.display()));
        bail!(error.with_hint("`make pages` builds them into `web/dist`"));
    }
    let labs_api = process.labs_api.get();
    let options = Options {
        namespace: namespace.clone(),
        session_lifetime: *console_session_lifetime,
        pages: console_pages.clone(),
        provider: provider(&settings.console).context(UserError::new("cannot use the OpenID Connect provider"))?,
        labs: labs_api.map(|api| api.labs.clone()),
    };
    let mut router = roadstead_console::router(watches, shutdown, options);
    if let Some(api) = labs_api {
        router = router.fallback_service(api.router.clone());
    }
    match listen(process, router).await {
        Err(error) if settings.components.is_empty() => {
            let lost = if labs_api.is_some() { "the console and the labs API" } else { "the console" };
            tracing::warn!("{lost} will not work: {error:#}");
        }
        listening => listening?,
    }
    Ok(Running::default())
}

async fn listen(Process { settings, components, shutdown, .. }: &Process, router: Router) -> Result<()> {
    if components.contains(&Component::Labs) && labs::shell_shares_listener(settings) {
        let error = UserError::new(
            "`--http-listen` is also `--shell-listen`, where a lab machine's pages could read the console's credentials",
        );
        bail!(error.with_hint("give each a port of its own"));
    }
    let address = serve_http(settings.listeners.http_listen, router, shutdown).await;
    let address = address.with_context(|| cannot_listen("http"))?;
    tracing::info!(listener = "http", %address, "listening");
    Ok(())
}

fn provider(settings: &Settings) -> Result<Option<Provider>> {
    let Some((issuer, client_id)) = settings.oidc_issuer_url.clone().zip(settings.oidc_client_id.clone()) else {
        return Ok(None);
    };
    let options = ProviderOptions {
        issuer,
        name: settings.oidc_name.clone(),
        client_id,
        client_secret: settings.oidc_client_secret_file.as_deref().map(read).transpose()?,
        authorities: settings.oidc_ca_file.as_deref().map(read).transpose()?.map(String::into_bytes),
        scopes: settings.oidc_scopes.clone(),
        mapping: Mapping {
            username_claim: settings.oidc_username_claim.clone(),
            username_prefix: settings.oidc_username_prefix.clone().unwrap_or_default(),
            groups_claim: settings.oidc_groups_claim.clone(),
            groups_prefix: settings.oidc_groups_prefix.clone().unwrap_or_default(),
        },
    };
    Provider::new(options).map(Some)
}

/// A file's text, without what an editor puts around it.
fn read(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read `{}`", file.display()))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(!text.is_empty(), "`{}` is empty", file.display());
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use clap::Parser as _;

    use super::*;

    fn start_with(flags: &[&str]) -> Result<Option<Provider>> {
        roadstead_runtime::install_crypto();
        provider(&crate::controller::Settings::try_parse_from([&["run"], flags].concat())?.console)
    }

    #[test]
    fn a_provider_that_cannot_work_is_refused_at_the_start() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}s3cret\r\n").unwrap();
        assert_eq!(read(file.path()).unwrap(), "s3cret");

        let (issuer, client) = ("--oidc-issuer-url=https://sso.test", "--oidc-client-id=console");
        for (flags, cause) in [
            (&[issuer][..], "--oidc-client-id"),
            (&["--oidc-issuer-url=http://sso.test", client], "must begin with `https://`"),
            (&[issuer, client, "--oidc-client-secret-file=absent"], "cannot read `absent`"),
            (&[issuer, client, "--oidc-ca-file", file.path().to_str().unwrap()], "no PEM certificate"),
        ] {
            let error = format!("{:#}", start_with(flags).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
        assert!(start_with(&[]).unwrap().is_none());
    }
}
