//! Authenticating calls to an aggregated API.
//!
//! The API server authenticates the user, and passes the call on with their identity in headers. Anybody who can
//! reach our port can send such headers, so they count only from a client whose certificate is the API server's.
//! The cluster publishes which certificates and headers those are. Until that is known, every call is refused.

use std::sync::Arc;

use anyhow::Context as _;
use axum::{
    Json, Router,
    extract::{FromRequestParts, Request},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, StatusCode, request::Parts};
use parking_lot::RwLock;
use percent_encoding::percent_decode_str;
use roadstead_runtime::{ObjectKey, PeerCertificates, Raw, Resource, Scope, Subscriber, Watch, Watches};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, UnixTime, pem::PemObject as _},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use serde_json::{Value, json};

use crate::Identity;

pub(crate) const SETTINGS_NAMESPACE: &str = "kube-system";
pub(crate) const SETTINGS_NAME: &str = "extension-apiserver-authentication";

/// Why a call is not taken to come from the API server. As a response, it is a Kubernetes `Status` with code 401.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unauthenticated {
    /// The cluster's settings are missing, unusable or not read yet.
    #[error("no front-proxy authority is known from ConfigMap `{SETTINGS_NAMESPACE}/{SETTINGS_NAME}`")]
    NotConfigured,
    /// The caller has no certificate, or not one that the API server would have.
    #[error("this API answers only through the Kubernetes API server")]
    NotTheApiServer,
    /// The call names nobody.
    #[error("the call does not say which user it is for")]
    NoUser,
}

/// Recognizes the API server, by settings that are kept current. Clones share them.
#[derive(Clone)]
pub struct FrontProxy {
    current: Arc<Current>,
    watch: Watch,
}

#[derive(Default)]
struct Current(RwLock<Option<Arc<Settings>>>);

struct Settings {
    verifier: Arc<dyn ClientCertVerifier>,
    /// Common names. Empty allows any that the authority signed.
    allowed_names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    /// Starts to follow the cluster's settings.
    pub fn start(watches: &Watches) -> Self {
        let current = Arc::new(Current::default());
        let scope = Scope::object(Resource::CONFIG_MAPS, &ObjectKey::new(SETTINGS_NAMESPACE, SETTINGS_NAME));
        Self { watch: watches.subscribe(scope, current.clone()), current }
    }

    /// Whether the settings have been looked for.
    pub fn is_synced(&self) -> bool {
        self.watch.is_synced()
    }

    /// Refuses calls to `router`'s routes that do not come from the API server, and lets handlers of the others
    /// extract an [`Identity`]. The TLS server must ask for client certificates.
    pub fn protect(&self, router: Router) -> Router {
        let proxy = self.clone();
        router.route_layer(middleware::from_fn(move |mut request: Request, next: Next| {
            let identity = proxy.authenticate(request.extensions().get(), request.headers());
            async move {
                request.extensions_mut().insert(identity?);
                Ok::<_, Unauthenticated>(next.run(request).await)
            }
        }))
    }

    fn authenticate(&self, peer: Option<&PeerCertificates>, headers: &HeaderMap) -> Result<Identity, Unauthenticated> {
        let settings = self.current.0.read().clone().ok_or(Unauthenticated::NotConfigured)?;
        if !peer.is_some_and(|peer| settings.is_api_server(&peer.0)) {
            return Err(Unauthenticated::NotTheApiServer);
        }
        settings.identity(headers).ok_or(Unauthenticated::NoUser)
    }
}

impl Subscriber for Current {
    fn apply(&self, config_map: &Raw) {
        let settings = Settings::read(config_map).inspect_err(|error| {
            tracing::warn!("the aggregated API will refuse all calls: ConfigMap `{}`: {error:#}", config_map.key());
        });
        *self.0.write() = settings.ok().map(Arc::new);
    }

    fn delete(&self, _: &ObjectKey) {
        *self.0.write() = None;
    }
}

impl Settings {
    fn read(config_map: &Raw) -> anyhow::Result<Self> {
        let config_map: Value = config_map.parse()?;
        let entry = |name: &str| config_map["data"][name].as_str().filter(|text| !text.is_empty());
        let list = |name: &str| {
            let list: Option<Vec<String>> = serde_json::from_str(entry(name).unwrap_or("[]"))
                .with_context(|| format!("`{name}` is not a JSON list of strings"))?;
            anyhow::Ok(list.unwrap_or_default())
        };
        let authorities = entry("requestheader-client-ca-file")
            .context("it names no front-proxy authority; start the API server with `--requestheader-client-ca-file`")?;
        Ok(Self {
            verifier: verifier(authorities).context("`requestheader-client-ca-file` holds no usable certificate")?,
            allowed_names: list("requestheader-allowed-names")?,
            username_headers: list("requestheader-username-headers")?,
            uid_headers: list("requestheader-uid-headers")?,
            group_headers: list("requestheader-group-headers")?,
            extra_prefixes: list("requestheader-extra-headers-prefix")?,
        })
    }

    fn is_api_server(&self, chain: &[CertificateDer<'_>]) -> bool {
        let Some((own, intermediates)) = chain.split_first() else { return false };
        self.verifier.verify_client_cert(own, intermediates, UnixTime::now()).is_ok()
            && (self.allowed_names.is_empty() || common_name(own).is_some_and(|it| self.allowed_names.contains(&it)))
    }

    fn identity(&self, headers: &HeaderMap) -> Option<Identity> {
        // Names need not be ASCII.
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| -> Vec<_> {
            names.iter().flat_map(|name| headers.get_all(name)).filter(|value| !value.is_empty()).map(text).collect()
        };
        let mut identity = Identity {
            username: values(&self.username_headers).into_iter().next()?,
            uid: values(&self.uid_headers).into_iter().next().unwrap_or_default(),
            groups: values(&self.group_headers),
            ..Identity::default()
        };
        for prefix in self.extra_prefixes.iter().map(|prefix| prefix.to_ascii_lowercase()) {
            for (name, value) in headers {
                if let Some(key) = name.as_str().strip_prefix(&prefix) {
                    let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
                    identity.extra.entry(key).or_default().push(text(value));
                }
            }
        }
        Some(identity)
    }
}

/// Accepts the clients that one of `authorities`, in PEM, vouches for. `None` if that holds no usable certificate.
pub(crate) fn verifier(authorities: &str) -> Option<Arc<dyn ClientCertVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
    WebPkiClientVerifier::builder_with_provider(roots.into(), roadstead_runtime::crypto_provider()).build().ok()
}

/// Of several, Kubernetes takes the last.
pub(crate) fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    certificate.subject().iter_common_name().last()?.as_str().ok().map(str::to_owned)
}

impl<S: Sync> FromRequestParts<S> for Identity {
    type Rejection = Unauthenticated;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Unauthenticated> {
        parts.extensions.get().cloned().ok_or(Unauthenticated::NoUser)
    }
}

impl IntoResponse for Unauthenticated {
    fn into_response(self) -> Response {
        refusal(StatusCode::UNAUTHORIZED, &self.to_string())
    }
}

/// A Kubernetes `Status`, which is how an aggregated API says no.
pub(crate) fn refusal(code: StatusCode, message: &str) -> Response {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "reason": code.canonical_reason().unwrap_or_default().replace(' ', ""),
        "message": message,
    });
    (code, Json(status)).into_response()
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    #[test]
    fn the_authority_vouches_only_for_the_allowed_names() {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let passes = |name: &str, allowed: &str| {
            let data = json!({"requestheader-client-ca-file": authority.pem(), "requestheader-allowed-names": allowed});
            let settings = Settings::read(&Raw::from_object(json!({"data": data})).unwrap()).unwrap();
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            settings.is_api_server(&[params.signed_by(&KeyPair::generate().unwrap(), &authority).unwrap().into()])
        };
        assert!(passes("aggregator", r#"["aggregator"]"#));
        assert!(!passes("alice", r#"["aggregator"]"#));
        assert!(passes("alice", "[]"));
    }
}
