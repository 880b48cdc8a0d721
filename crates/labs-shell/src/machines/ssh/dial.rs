//! A new SSH connection, to a host that is the one it was before.

use std::mem::discriminant;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::hobbyfarm::names::SSH_ENDPOINT_ANNOTATION;
use roadstead_labs_core::{Meta as _, Records};
use russh::client::{Config, Handle, Handler};
use russh::keys::{HashAlg, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate, decode_secret_key};

use crate::Options;
use crate::machines::{MachineError, Secrets, account};

/// On a machine: the host key that it showed first. Removing it lets a reinstalled host in again.
pub const HOST_KEY_ANNOTATION: &str = "roadstead.dev/host-key";
const PORT: u16 = 22;

pub type Link = Handle<Shown>;

/// Notes the key that a host shows. [`connect`] judges it before anything else is sent.
pub struct Shown(Arc<OnceLock<PublicKey>>);

impl Handler for Shown {
    type Error = russh::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        Ok(self.0.get_or_init(|| key.clone()) == key)
    }
}

pub async fn connect(records: &Records, options: &Options, machine: &VirtualMachine) -> Result<Link, MachineError> {
    let address = address(machine, options)?;
    let secrets = Secrets::of(records, machine).await?;
    let key = decode_secret_key(secrets.get("private_key").trim(), None).map_err(|_| {
        let name = &machine.spec.secret_name;
        MachineError::Misconfigured(format!("`private_key` in Secret `{name}` is not an unencrypted SSH private key"))
    })?;
    let pinned = match secrets.get("host_key").trim() {
        "" => host_keys(machine.annotation(HOST_KEY_ANNOTATION), "the machine's annotation")?,
        given => host_keys(given, "`host_key` in the machine's Secret")?,
    };

    let unreachable = |error: russh::Error| MachineError::Unreachable(error.to_string());
    let shown = Arc::new(OnceLock::new());
    let connecting = russh::client::connect(Arc::new(config(options, &pinned)), address, Shown(shown.clone()));
    let mut link = connecting.await.map_err(unreachable)?;
    let shown = shown.get().ok_or(MachineError::Lost)?;
    if !pinned.is_empty() {
        compare(shown, &pinned)?;
    }

    let hash = match key.algorithm().is_rsa() {
        true => link.best_supported_rsa_hash().await.map_err(unreachable)?.unwrap_or(Some(HashAlg::Sha256)),
        false => None,
    };
    let login = link.authenticate_publickey(account(machine), PrivateKeyWithHashAlg::new(Arc::new(key), hash));
    if !login.await.map_err(unreachable)?.success() {
        return Err(MachineError::Refused(format!("its key does not let `{}` log in", account(machine))));
    }
    // Only now, since a host that refuses our key may be the last holder of a reused address.
    if pinned.is_empty() {
        compare(shown, &pin(records, machine, shown).await?)?;
    }
    Ok(link)
}

/// Stores `shown` unless another replica has stored a key first, and returns what is stored.
async fn pin(records: &Records, machine: &VirtualMachine, shown: &PublicKey) -> Result<Vec<PublicKey>, MachineError> {
    let line =
        shown.to_openssh().map_err(|error| MachineError::Refused(format!("its host key is unusable: {error}")))?;
    let seen = Arc::new(machine.clone());
    let stored = records.machines.update(&seen, |machine| {
        if machine.annotation(HOST_KEY_ANNOTATION).trim().is_empty() {
            machine.set_annotation(HOST_KEY_ANNOTATION, &line);
        }
    });
    let stored = stored.await?.ok_or_else(|| MachineError::Misconfigured("the machine has been deleted".to_owned()))?;
    host_keys(stored.annotation(HOST_KEY_ANNOTATION), "the machine's annotation")
}

fn compare(shown: &PublicKey, pinned: &[PublicKey]) -> Result<(), MachineError> {
    match pinned.iter().any(|key| key.key_data() == shown.key_data()) {
        true => Ok(()),
        false => Err(MachineError::HostKeyChanged(shown.fingerprint(HashAlg::Sha256).to_string())),
    }
}

fn host_keys(lines: &str, source: &str) -> Result<Vec<PublicKey>, MachineError> {
    let keys = lines.lines().map(str::trim).filter(|line| !line.is_empty()).map(PublicKey::from_openssh);
    let unreadable =
        |_| MachineError::Misconfigured(format!("{source} must hold host keys like `ssh-ed25519 AAAA...`"));
    keys.collect::<Result<_, _>>().map_err(unreadable)
}

fn config(options: &Options, pinned: &[PublicKey]) -> Config {
    let mut config = Config {
        nodelay: true,
        keepalive_interval: Some(options.heartbeat),
        keepalive_max: 2,
        // Ends a handshake that its caller has given up on. Later, the answers to keepalives are activity.
        inactivity_timeout: Some(options.patience() * 2),
        // With these, a channel that is not read holds 64 KiB at most.
        maximum_packet_size: 16 << 10,
        channel_buffer_size: 4,
        ..Config::default()
    };
    // A host has keys of several types, and shows the first that we ask for.
    let types: Vec<_> = pinned.iter().map(|key| discriminant(&key.algorithm())).collect();
    let is_pinned = |algorithm: &_| pinned.iter().any(|key| key.algorithm() == *algorithm);
    config.preferred.key.to_mut().sort_by_key(|it| (!is_pinned(it), !types.contains(&discriminant(it))));
    config
}

fn address(machine: &VirtualMachine, options: &Options) -> Result<(String, u16), MachineError> {
    let endpoint = match machine.annotation(SSH_ENDPOINT_ANNOTATION).trim() {
        "" => machine.status.public_ip.trim(),
        endpoint => endpoint,
    };
    let unreadable = || MachineError::Misconfigured(format!("the machine's address `{endpoint}` is not `HOST[:PORT]`"));
    let (host, port) = split(endpoint).ok_or_else(unreadable)?;
    match options.ssh_host.clone().unwrap_or(host) {
        host if host.is_empty() => Err(MachineError::Misconfigured("the machine has no address yet".to_owned())),
        host => Ok((host, options.ssh_port.unwrap_or(port))),
    }
}

fn split(endpoint: &str) -> Option<(String, u16)> {
    if let Ok(address) = endpoint.parse::<SocketAddr>() {
        return Some((address.ip().to_string(), address.port()));
    }
    if let Ok(ip) = endpoint.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some((ip.to_string(), PORT));
    }
    match endpoint.split_once(':') {
        Some((host, port)) => Some((host.to_owned(), port.parse().ok()?)),
        None => Some((endpoint.to_owned(), PORT)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_wins_over_the_address_and_the_options_over_both() {
        let development = Options { ssh_host: Some("localhost".into()), ssh_port: Some(2222), ..Options::default() };
        let table = [
            ("192.0.2.1", "", Options::default(), Some(("192.0.2.1", 22))),
            ("192.0.2.1", "lab.example", Options::default(), Some(("lab.example", 22))),
            ("", "lab.example:2200", Options::default(), Some(("lab.example", 2200))),
            ("2001:db8::1", "", Options::default(), Some(("2001:db8::1", 22))),
            ("", "[2001:db8::1]:2200", Options::default(), Some(("2001:db8::1", 2200))),
            ("", "lab.example:ssh", Options::default(), None),
            ("", "", Options::default(), None),
            ("", "", development, Some(("localhost", 2222))),
        ];
        for (public_ip, endpoint, options, expected) in table {
            let mut machine = VirtualMachine::default();
            machine.status.public_ip = public_ip.into();
            machine.set_annotation(SSH_ENDPOINT_ANNOTATION, endpoint);
            let found = address(&machine, &options).ok();
            assert_eq!(found.as_ref().map(|(host, port)| (host.as_str(), *port)), expected, "{public_ip} {endpoint}");
        }
    }
}
