//! What is made for a Terraform machine, and what comes back.

use std::collections::BTreeMap;

use anyhow::Result;
use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_api::hobbyfarm::terraform::{State, StateSpec, Variables};
use roadstead_labs_core::machines::{ConfigError, MachineConfig};
use roadstead_labs_core::{Meta as _, ids};
use rsa::pkcs1::{EncodeRsaPrivateKey as _, LineEnding};
use russh::keys::{key::safe_rng, ssh_key};
use serde_json::Value;

use crate::MACHINE_LABEL;
use crate::progress::Addresses;

const STATE_INFIX: &str = "-tfs-";
/// An Execution names its State in a label.
const LONGEST_STATE_NAME: usize = 63;
const KEY_BITS: usize = 2048;

/// The outputs that are read.
pub(crate) const OUTPUTS: [&str; 4] = ["private_ip", "public_ip", "hostname", "host_key"];

/// The names of a machine's objects, as HobbyFarm forms them. They share a suffix, so the State's gives the others.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Names {
    pub(super) state: String,
    pub(super) config_map: String,
    pub(super) secret: String,
    /// Ours alone: the module is given the password without the private key.
    pub(super) password: String,
}

impl Names {
    pub(super) fn new(machine: &VirtualMachine) -> Self {
        Self::beside(&format!("{}{STATE_INFIX}{}", machine.name(), ids::hex8(machine.uid())))
    }

    pub(super) fn beside(state: &str) -> Self {
        let (machine, suffix) = state.rsplit_once(STATE_INFIX).unwrap_or((state, ""));
        let name = |part| format!("{machine}-{part}-{suffix}");
        Self { state: state.to_owned(), config_map: name("cm"), secret: name("secret"), password: name("password") }
    }
}

/// The machine that a State of this name would be for.
pub(crate) fn machine_of(state: &str) -> Option<&str> {
    let (machine, suffix) = state.rsplit_once(STATE_INFIX)?;
    (suffix.len() == 8 && suffix.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(machine)
}

pub(super) fn state(machine: &VirtualMachine, config: &MachineConfig, names: &Names) -> Result<State, ConfigError> {
    let required = |key| config.get(key).map(str::to_owned).ok_or_else(|| ConfigError(format!("`{key}` is not set")));
    if !config.is_mapped {
        let template = &machine.spec.vm_template_id;
        return Err(ConfigError(format!("the Environment's `template_mapping` lacks `{template}`")));
    }
    if names.state.len() > LONGEST_STATE_NAME {
        return Err(ConfigError(format!("`{}` is too long for a State; shorten the base name", names.state)));
    }
    required("image")?;
    let password = config.get("password").map(|_| names.password.clone());
    let secret_names = config.get("cred_secret").map(str::to_owned).into_iter().chain(password).collect();
    let spec = StateSpec {
        image: required("executor_image")?,
        module_name: required("module")?,
        variables: Variables { config_names: vec![names.config_map.clone()], secret_names, ..Variables::default() },
        auto_confirm: true,
        destroy_on_delete: true,
        ..StateSpec::default()
    };
    Ok(State::new(&names.state, spec).with_labels([(MACHINE_LABEL, machine.uid())]))
}

/// The module's variables, but for the password.
pub(super) fn variables(
    machine: &VirtualMachine,
    config: &MachineConfig,
    public_key: &str,
) -> BTreeMap<String, String> {
    let mut values = config.values.clone();
    values.remove("password");
    if let Some(cloud_config) = values.get_mut("cloud-config") {
        *cloud_config = cloud_config.replace("$_SHELL_ENDPOINT_$", &machine.status.ws_endpoint);
    }
    values.extend([("name".to_owned(), machine.name().to_owned()), ("public_key".to_owned(), public_key.to_owned())]);
    values
}

/// A private key in PKCS #1, and its line for `authorized_keys`. This blocks.
pub(super) fn key_pair() -> Result<(String, String)> {
    let key = rsa::PrivateKey::new(&mut safe_rng(), KEY_BITS)?;
    let public = ssh_key::public::RsaPublicKey::try_from(key.to_public_key())?;
    Ok((key.to_pkcs1_pem(LineEnding::LF)?.to_string(), ssh_key::PublicKey::from(public).to_openssh()? + "\n"))
}

/// The addresses and the host key in what `terraform output -json` prints, or why there are none.
pub(super) fn outputs(text: &str, translations: &BTreeMap<String, String>) -> Result<(Addresses, String), String> {
    let outputs: Value = serde_json::from_str(text).map_err(|_| "The module's outputs are not JSON")?;
    let [private_ip, public_ip, hostname, host_key] =
        OUTPUTS.map(|name| outputs[name]["value"].as_str().unwrap_or_default().trim().to_owned());
    if private_ip.is_empty() && public_ip.is_empty() {
        return Err("The module has neither a `private_ip` nor a `public_ip` output that is a string".to_owned());
    }
    let translated = || {
        let (network, host) = private_ip.rsplit_once('.')?;
        Some(format!("{}.{host}", translations.get(network)?))
    };
    let public_ip = if public_ip.is_empty() { translated().unwrap_or_default() } else { public_ip };
    Ok((Addresses { public_ip, private_ip, hostname }, host_key))
}

#[cfg(test)]
mod tests {
    use roadstead_labs_core::machines::Provisioner;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_public_address_is_given_or_translated() {
        let translations = [("192.0.2".to_owned(), "198.51.100".to_owned())].into();
        let value = |text: &str| json!({"value": text});
        for (given, expected) in [
            (json!({"private_ip": value("192.0.2.7"), "public_ip": value("203.0.113.1")}), Some("203.0.113.1")),
            (json!({"private_ip": value("192.0.2.7"), "other": {"value": [1]}}), Some("198.51.100.7")),
            (json!({"private_ip": value("203.0.113.7")}), Some("")),
            (json!({"private_ip": value("nonsense")}), Some("")),
            (json!({"private_ip": {"value": 7}}), None),
            (json!([]), None),
        ] {
            let found = outputs(&given.to_string(), &translations).ok().map(|(addresses, _)| addresses.public_ip);
            assert_eq!(found.as_deref(), expected, "{given}");
        }
    }

    #[test]
    fn a_state_needs_its_settings() {
        let values = ["image", "module", "executor_image"].map(|key| (key.to_owned(), "x".to_owned()));
        let whole = MachineConfig { values: values.into(), provisioner: Provisioner::Terraform, is_mapped: true };
        let refusal = |name: &str, config: &MachineConfig| {
            let machine = VirtualMachine::new(name, Default::default());
            state(&machine, config, &Names::new(&machine)).err().map(|error| error.0).unwrap_or_default()
        };
        assert_eq!(refusal("m", &whole), "");
        assert!(refusal(&"m".repeat(51), &whole).contains("too long"));
        assert!(refusal("m", &MachineConfig { is_mapped: false, ..whole.clone() }).contains("template_mapping"));
        for key in whole.values.keys() {
            let mut config = whole.clone();
            config.values.remove(key);
            assert_eq!(refusal("m", &config), format!("`{key}` is not set"));
        }
    }

    #[test]
    fn a_states_name_gives_its_machines() {
        for (state, machine) in [("a-tfs-b-tfs-0123abcd", Some("a-tfs-b")), ("a-tfs-network", None), ("a", None)] {
            assert_eq!(machine_of(state), machine);
        }
    }
}
