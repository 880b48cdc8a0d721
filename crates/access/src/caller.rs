//! Authenticating those who call us directly, as a kubelet does: by a client certificate or a token of the cluster.
//!
//! The cluster publishes the authority of its users' certificates. Until that is known, no certificate counts.

use std::sync::Arc;

use http::{HeaderMap, header::AUTHORIZATION};
use k8s_openapi::api::authentication::v1::TokenReview;
use parking_lot::RwLock;
use roadstead_runtime::{
    ApiError, Connection, ObjectKey, PeerCertificates, Raw, Resource, Rights, Scope, Subscriber, Watch, Watches,
};
use rustls::{
    pki_types::{CertificateDer, UnixTime},
    server::danger::ClientCertVerifier,
};
use serde_json::{Value, json};

use crate::{
    Identity,
    front_proxy::{SETTINGS_NAME, SETTINGS_NAMESPACE, common_name, verifier},
    review::DEADLINE,
};

const AUTHENTICATED: &str = "system:authenticated";

/// Says who is calling. Clones share what they know of the cluster.
#[derive(Clone)]
pub struct Authenticator {
    connection: Connection,
    authority: Arc<ClientAuthority>,
    watch: Watch,
}

#[derive(Default)]
struct ClientAuthority(RwLock<Option<Arc<dyn ClientCertVerifier>>>);

impl Authenticator {
    /// Starts to follow the cluster's authority. Reviews of tokens keep to the connection's limits, since anybody who
    /// reaches our port can cause one.
    pub fn start(connection: &Connection, watches: &Watches) -> Self {
        let authority = Arc::new(ClientAuthority::default());
        let scope = Scope::object(Resource::CONFIG_MAPS, &ObjectKey::new(SETTINGS_NAMESPACE, SETTINGS_NAME));
        let connection = connection.unfenced().background().with_deadline(DEADLINE);
        Self { connection, watch: watches.subscribe(scope, authority.clone()), authority }
    }

    /// What it needs beyond [`rights`](crate::rights).
    pub fn rights() -> Rights {
        Rights::new().allow(&Resource::of::<TokenReview>(), &["create"])
    }

    /// Waits until the authority has been looked for.
    pub async fn synced(&self) {
        self.watch.synced().await;
    }

    /// The caller, if the cluster knows their certificate or else their bearer token.
    pub async fn identify(
        &self,
        peer: Option<&PeerCertificates>,
        headers: &HeaderMap,
    ) -> Result<Option<Identity>, ApiError> {
        if let Some(identity) = peer.and_then(|peer| self.authority.holder(&peer.0)) {
            return Ok(Some(identity));
        }
        let Some(token) = bearer_token(headers) else { return Ok(None) };
        token_holder(&self.connection, token).await
    }
}

/// Whom the cluster takes the bearer of `token` for. It needs [`Authenticator::rights`].
pub async fn token_holder(connection: &Connection, token: &str) -> Result<Option<Identity>, ApiError> {
    let review = json!({"spec": {"token": token}});
    let review: TokenReview = connection.create(&Resource::of::<TokenReview>(), "", review).await?.parse()?;
    let status = review.status.filter(|status| status.authenticated == Some(true));
    Ok(status.and_then(|status| status.user).as_ref().map(Identity::from))
}

impl ClientAuthority {
    /// Kubernetes reads the common name as the user, and each organization as a group.
    fn holder(&self, chain: &[CertificateDer<'_>]) -> Option<Identity> {
        let (own, intermediates) = chain.split_first()?;
        let verifier = self.0.read().clone()?;
        verifier.verify_client_cert(own, intermediates, UnixTime::now()).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(own).ok()?;
        let groups = certificate.subject().iter_organization().filter_map(|group| group.as_str().ok());
        Some(Identity {
            username: common_name(own).filter(|name| !name.is_empty())?,
            groups: groups.chain([AUTHENTICATED]).map(str::to_owned).collect(),
            ..Identity::default()
        })
    }
}

impl Subscriber for ClientAuthority {
    fn apply(&self, config_map: &Raw) {
        let config_map: Value = config_map.parse().unwrap_or_default();
        *self.0.write() = config_map["data"]["client-ca-file"].as_str().and_then(verifier);
    }

    fn delete(&self, _: &ObjectKey) {
        *self.0.write() = None;
    }
}

/// The token in an `Authorization` header.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose as Purpose, IsCa, KeyPair,
    };

    use super::*;

    #[test]
    fn only_a_client_certificate_of_the_clusters_authority_names_a_user() {
        let [ours, theirs] = [(); 2].map(|()| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        });
        let authority = ClientAuthority::default();
        let holder = |issuer: &CertifiedIssuer<KeyPair>, purpose| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, "alice");
            params.distinguished_name.push(DnType::OrganizationName, "staff");
            params.extended_key_usages = vec![purpose];
            let certificate = params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            authority.holder(&[certificate.into()]).map(|user| format!("{} {}", user.username, user.groups.join(" ")))
        };
        assert_eq!(holder(&ours, Purpose::ClientAuth), None, "the authority is not known yet");

        let data = json!({"client-ca-file": ours.pem(), "requestheader-client-ca-file": theirs.pem()});
        authority.apply(&Raw::from_object(json!({"data": data})).unwrap());
        assert_eq!(holder(&ours, Purpose::ClientAuth).as_deref(), Some("alice staff system:authenticated"));
        assert_eq!(holder(&ours, Purpose::ServerAuth), None);
        assert_eq!(holder(&theirs, Purpose::ClientAuth), None);
    }
}
