//! A cluster's certificate authority, made afresh for each start, and the certificates that it signs.
//!
//! The types here hold private keys, so none implements `Debug`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};

use crate::files;

/// The group that Kubernetes allows everything.
pub(crate) const ADMINISTRATORS: &str = "system:masters";

/// A certificate and its private key, in PEM.
pub(crate) struct Credential {
    pub certificate: String,
    pub key: String,
}

/// Where a [`Credential`] is kept.
pub(crate) struct CredentialFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl CredentialFiles {
    fn new(folder: &Path, name: &str) -> Self {
        Self { certificate: folder.join(format!("{name}.crt")), key: folder.join(format!("{name}.key")) }
    }
}

impl Credential {
    /// Writes `NAME.crt` and `NAME.key` in `folder`.
    pub fn save(&self, folder: &Path, name: &str) -> Result<CredentialFiles> {
        let CredentialFiles { certificate, key } = CredentialFiles::new(folder, name);
        Ok(CredentialFiles {
            certificate: files::write(certificate, &self.certificate)?,
            key: files::write(key, &self.key)?,
        })
    }
}

/// A certificate authority.
pub(crate) struct Authority {
    pub root: Credential,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self> {
        let key = new_key()?;
        let mut params = named(name, Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let root = Credential { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        Ok(Self { root, issuer: Issuer::new(params, key) })
    }

    /// Reads the authority that was saved in `folder` as `name`.
    pub fn load(folder: &Path, name: &str) -> Result<Self> {
        let saved = CredentialFiles::new(folder, name);
        let root = Credential { certificate: files::read(&saved.certificate)?, key: files::read(&saved.key)? };
        let issuer = Issuer::from_ca_cert_pem(&root.certificate, KeyPair::from_pem(&root.key)?)?;
        Ok(Self { root, issuer })
    }

    /// A serving certificate for host names and addresses.
    pub fn server(&self, name: &str, hosts: Vec<String>) -> Result<Credential> {
        self.sign(named(name, hosts)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A certificate that Kubernetes reads as `user`, a member of `groups`.
    pub fn client(&self, user: &str, groups: &[&str]) -> Result<Credential> {
        // Each group is an Organization attribute. rcgen keeps one value an attribute, and has two spellings of this one.
        let organizations = [DnType::OrganizationName, DnType::CustomDnType(vec![2, 5, 4, 10])];
        ensure!(groups.len() <= organizations.len(), "a sandbox user can be in two groups at most");
        let mut params = named(user, Vec::new())?;
        for (attribute, group) in organizations.into_iter().zip(groups) {
            params.distinguished_name.push(attribute, *group);
        }
        self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn sign(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Credential> {
        let key = new_key()?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        Ok(Credential { certificate: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

/// An API server checks a client's certificate at every request. With rcgen's default, P-384, that takes a twelfth of
/// its CPU.
pub(crate) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn named(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
