//! Our own certificate authority, and when to renew what it issued. No I/O happens here, and `now` is an argument.
//!
//! A serving certificate ends when its authority does. Rotation takes three steps, each a quarter of the lifetime
//! apart, so that the API server always trusts what any replica serves:
//!
//! 1. Halfway through the authority's life, a new one joins the bundle.
//! 2. The serving certificate is issued again by the new one.
//! 3. The old authority expires, and leaves the bundle.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::{Context as _, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use x509_parser::{extensions::GeneralName, pem::Pem};

/// Certificates start this many seconds in the past, for API servers whose clocks are behind ours.
const BACKDATING: i64 = 3600;

/// What the Secret holds, in PEM.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Material {
    /// The trusted authorities, the newest last.
    pub(super) bundle: String,
    /// The newest authority's key.
    pub(super) authority_key: String,
    pub(super) certificate: String,
    pub(super) key: String,
}

/// The parts of a certificate that renewal depends on.
struct Summary {
    der: Vec<u8>,
    /// In Unix seconds.
    end: i64,
    names: BTreeSet<String>,
    public_key: Vec<u8>,
}

impl Material {
    /// What the Secret should hold at `now`, in Unix seconds: mostly the same. Damaged or expired material is
    /// replaced whole.
    pub(super) fn renewed(&self, names: &BTreeSet<String>, lifetime: Duration, now: i64) -> anyhow::Result<Self> {
        let lifetime = i64::try_from(lifetime.as_secs())?;
        let mut next = self.clone();
        let (mut authorities, serving) = self.read(now).map_or((Vec::new(), None), |(all, one)| (all, Some(one)));

        let newest = match authorities.pop() {
            Some(newest) if newest.end - now > lifetime / 2 => newest,
            aging => {
                authorities.extend(aging);
                let (authority, key) = new_authority(now, now + lifetime)?;
                next.authority_key = key.serialize_pem();
                authority
            }
        };
        next.bundle = authorities.iter().filter(|old| old.end > now).chain([&newest]).map(Summary::pem).collect();

        let names = match serving {
            Some(serving) if serving.end - now > lifetime / 4 => {
                if serving.names.is_superset(names) {
                    return Ok(next);
                }
                // Replicas may differ in their names during an upgrade, and must not take turns to undo each other.
                &serving.names | names
            }
            _ => names.clone(),
        };
        let issuer = Issuer::from_ca_cert_der(&newest.der.as_slice().into(), KeyPair::from_pem(&next.authority_key)?)?;
        let mut params = params("roadstead", names, now, newest.end)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        (next.certificate, next.key) = (params.signed_by(&key, &issuer)?.pem(), key.serialize_pem());
        Ok(next)
    }

    /// The authorities and the serving certificate, if all is in order.
    fn read(&self, now: i64) -> anyhow::Result<(Vec<Summary>, Summary)> {
        let all = |pem: &str| -> anyhow::Result<Vec<_>> {
            Pem::iter_from_buffer(pem.as_bytes()).map(|block| Summary::new(block?.contents)).collect()
        };
        let authorities = all(&self.bundle)?;
        let serving = all(&self.certificate)?.pop().context("no serving certificate")?;
        for (certificate, key) in
            [(authorities.last().context("no authority")?, &self.authority_key), (&serving, &self.key)]
        {
            ensure!(certificate.end > now && certificate.public_key == KeyPair::from_pem(key)?.public_key_raw());
        }
        Ok((authorities, serving))
    }
}

impl Summary {
    fn new(der: Vec<u8>) -> anyhow::Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(&der)?;
        let names = certificate.subject_alternative_name()?.into_iter().flat_map(|names| &names.value.general_names);
        let names = names.filter_map(|name| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()),
            GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
            GeneralName::IPAddress(bytes) => Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()),
            _ => None,
        });
        let (names, end) = (names.collect(), certificate.validity().not_after.timestamp());
        let public_key = certificate.public_key().subject_public_key.data.to_vec();
        Ok(Self { der, end, names, public_key })
    }

    fn pem(&self) -> String {
        let lines: Vec<_> = self.der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    }
}

fn new_authority(now: i64, end: i64) -> anyhow::Result<(Summary, KeyPair)> {
    let mut params = params(&format!("roadstead authority {now}"), BTreeSet::new(), now, end)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate()?;
    Ok((Summary::new(params.self_signed(&key)?.der().to_vec())?, key))
}

fn params(subject: &str, names: BTreeSet<String>, now: i64, end: i64) -> anyhow::Result<CertificateParams> {
    let date = |seconds: i64| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds.unsigned_abs());
    let mut params = CertificateParams::new(Vec::from_iter(names)).context("a host name is not plain ASCII")?;
    params.distinguished_name.push(DnType::CommonName, subject);
    (params.not_before, params.not_after) = (date(now - BACKDATING), date(end));
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier as _},
        pki_types::{CertificateDer, UnixTime, pem::PemObject as _},
    };

    use super::*;

    const START: i64 = 1_800_000_000;
    const LIFETIME: Duration = Duration::from_secs(100);

    fn renew(material: &Material, name: &str, elapsed: i64) -> Material {
        material.renewed(&BTreeSet::from([name.to_owned()]), LIFETIME, START + elapsed).unwrap()
    }

    fn trusts(client: &Material, server: &Material, name: &'static str, elapsed: i64) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(client.bundle.as_bytes()).flatten());
        let certificate = CertificateDer::from_pem_slice(server.certificate.as_bytes()).unwrap();
        let now = UnixTime::since_unix_epoch(Duration::from_secs((START + elapsed).unsigned_abs()));
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crate::crypto_provider()).build().unwrap();
        verifier.verify_server_cert(&certificate, &[], &name.try_into().unwrap(), &[], now).is_ok()
    }

    #[test]
    fn through_many_rotations_either_side_may_lag() {
        let mut material = renew(&Material::default(), "a.svc", 0);
        let mut certificates = BTreeSet::new();
        for elapsed in (5..=400).step_by(5) {
            let next = renew(&material, "a.svc", elapsed);
            assert!(trusts(&material, &next, "a.svc", elapsed), "an old bundle at {elapsed}");
            assert!(trusts(&next, &material, "a.svc", elapsed), "an old certificate at {elapsed}");
            assert!(renew(&next, "a.svc", elapsed) == next, "a second renewal at {elapsed}");
            assert!(next.bundle.matches("BEGIN").count() <= 2);
            certificates.insert(next.certificate.clone());
            material = next;
        }
        assert_eq!(certificates.len(), 8);
    }

    #[test]
    fn a_new_name_is_added_under_the_same_authority() {
        let first = renew(&Material::default(), "a.svc", 0);
        let second = renew(&first, "127.0.0.1", 1);
        assert!(trusts(&first, &second, "a.svc", 1) && trusts(&first, &second, "127.0.0.1", 1));
        assert!(renew(&second, "a.svc", 2) == second && renew(&second, "127.0.0.1", 2) == second);
    }

    #[test]
    fn damaged_or_expired_material_is_replaced() {
        let good = renew(&Material::default(), "a.svc", 0);
        for (material, elapsed) in [
            (Material { bundle: "junk".into(), ..good.clone() }, 1),
            (Material { key: good.authority_key.clone(), ..good.clone() }, 1),
            (Material { authority_key: good.key.clone(), ..good.clone() }, 1),
            (good.clone(), 1000),
        ] {
            let mended = renew(&material, "a.svc", elapsed);
            assert!(mended.key != material.key && trusts(&mended, &mended, "a.svc", elapsed));
        }
    }
}
