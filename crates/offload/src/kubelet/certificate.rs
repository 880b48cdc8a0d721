//! The serving certificate of one replica, which it asks the cluster to sign, and renews. The key stays in memory.
//!
//! Many API servers do not check a kubelet's certificate, so one that signs itself serves until the cluster has signed.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context as _, bail};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::api::{Api, Patch, PatchParams};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use roadstead_runtime::{Backoff, Certificates, Connection, ObjectKey, Propagation, Raw, Resource, Rights};
use serde_json::{Value, json};

const GROUP: &str = "certificates.k8s.io";
const REQUESTS: Resource =
    Resource::cluster_scoped(GROUP, "v1", "certificatesigningrequests", "CertificateSigningRequest");
const SIGNERS: Resource = Resource::cluster_scoped(GROUP, "v1", "signers", "Signer");

/// The signer of kubelets' serving certificates.
pub const DEFAULT_SIGNER: &str = "kubernetes.io/kubelet-serving";
/// EKS signs those only for its own machines, and offers this instead.
const EKS_SIGNER: &str = "beta.eks.amazonaws.com/app-serving";

const SIGNING_DEADLINE: Duration = Duration::from_secs(30);
const WHILE_UNSIGNED: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(3600));
/// Bounds the rate of requests if our clock and the signer's are far apart.
const SHORTEST_USE: Duration = Duration::from_secs(10);

pub(super) fn rights() -> Rights {
    Rights::new()
        .allow(&REQUESTS, &["create", "get", "delete"])
        .allow_subresource(&REQUESTS, "approval", &["patch"])
        .allow_named(&SIGNERS, DEFAULT_SIGNER, &["approve"])
        .allow_named(&SIGNERS, EKS_SIGNER, &["approve"])
}

pub(super) fn self_signed(address: IpAddr) -> anyhow::Result<Certificates> {
    let key = KeyPair::generate()?;
    Certificates::from_pem(&subject(address)?.self_signed(&key)?.pem(), &key.serialize_pem())
}

/// Keeps `certificates` signed by `signer`, for good. `tried` is called after each attempt.
pub(super) async fn keep_signed(
    hub: &Connection,
    signer: &str,
    address: IpAddr,
    certificates: &Certificates,
    tried: impl Fn(),
) {
    let mut backoff = AFTER_FAILURE;
    loop {
        let outcome = renew(hub, signer, address, certificates).await;
        tried();
        match outcome {
            Ok(period) => {
                backoff.reset();
                tokio::time::sleep(period).await;
            }
            Err(error) => {
                tracing::warn!(
                    "`{signer}` has not signed the kubelet endpoint's certificate, so logs and exec fail if the API \
                     server checks it; pass `--kubelet-signer` or `--kubelet-cert-dir`: {error:#}"
                );
                backoff.wait().await;
            }
        }
    }
}

/// Installs a new certificate, and returns how long to use it.
async fn renew(
    hub: &Connection,
    signer: &str,
    address: IpAddr,
    certificates: &Certificates,
) -> anyhow::Result<Duration> {
    let key = KeyPair::generate()?;
    let spec = json!({
        "signerName": signer,
        "request": BASE64_STANDARD.encode(subject(address)?.serialize_request(&key)?.pem()?),
        "usages": ["key encipherment", "digital signature", "server auth"],
    });
    let request = json!({"metadata": {"generateName": "roadstead-kubelet-"}, "spec": spec});
    let request = hub.create(&REQUESTS, "", request).await.context("cannot make the request")?;
    let chain = tokio::time::timeout(SIGNING_DEADLINE, have_signed(hub, &request)).await;
    // Kubernetes clears away those that are left.
    let _ = hub.delete(&REQUESTS, request.key(), Some(request.uid()), Propagation::Background).await;
    let chain = chain.ok().with_context(|| format!("the request went unanswered for {SIGNING_DEADLINE:?}"))??;
    certificates.replace(&chain, &key.serialize_pem())?;
    period_of_use(&chain, Timestamp::now())
}

async fn have_signed(hub: &Connection, request: &Raw) -> anyhow::Result<String> {
    let approval = json!({"type": "Approved", "status": "True", "reason": "RoadsteadApprove"});
    let patch =
        json!({"metadata": {"resourceVersion": request.resource_version()}, "status": {"conditions": [approval]}});
    let requests = Api::<CertificateSigningRequest>::all(hub.client());
    let approved = requests.patch_approval(request.name(), &PatchParams::default(), &Patch::Merge(patch)).await;
    approved.context("cannot approve the request")?;
    let mut backoff = WHILE_UNSIGNED;
    loop {
        backoff.wait().await;
        if let Some(chain) = signed(hub, request.key()).await? {
            return Ok(chain);
        }
    }
}

async fn signed(hub: &Connection, key: &ObjectKey) -> anyhow::Result<Option<String>> {
    let request: Value = hub.get(&REQUESTS, key).await?.parse()?;
    let mut conditions = request["status"]["conditions"].as_array().into_iter().flatten();
    if let Some(refusal) = conditions.find(|it| it["type"] == "Denied" || it["type"] == "Failed") {
        bail!("the request was refused: {}", refusal["message"]);
    }
    let chain = request["status"]["certificate"].as_str();
    chain.map(|chain| Ok(String::from_utf8(BASE64_STANDARD.decode(chain)?)?)).transpose()
}

/// The signer of kubelets' certificates insists on a node's name and group.
fn subject(address: IpAddr) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new([address.to_string()])?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, "system:node:admiralty");
    Ok(params)
}

/// Two thirds of the time that the certificate has left.
fn period_of_use(chain: &str, now: Timestamp) -> anyhow::Result<Duration> {
    let (_, own) = x509_parser::pem::parse_x509_pem(chain.as_bytes()).context("the signer's answer is not PEM")?;
    let left = own.parse_x509()?.validity().not_after.timestamp() - now.as_second();
    Ok(Duration::from_secs(u64::try_from(left).unwrap_or(0) / 3 * 2).max(SHORTEST_USE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_renewed_well_before_its_end() {
        let mut params = subject([10, 0, 0, 1].into()).unwrap();
        params.not_after = rcgen::date_time_ymd(2030, 1, 4);
        let chain = params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
        let period = |now: &str| period_of_use(&chain, now.parse().unwrap()).unwrap();
        assert_eq!(period("2030-01-01T00:00:00Z"), Duration::from_secs(48 * 3600));
        assert_eq!(period("2031-01-01T00:00:00Z"), SHORTEST_USE);
        assert!(period_of_use("junk", Timestamp::UNIX_EPOCH).is_err());
    }
}
