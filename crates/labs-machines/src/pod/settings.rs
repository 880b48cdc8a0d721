//! The settings of a pod machine, checked. Its size and place are in [`PodShape`], which its booking shares.

use std::collections::BTreeMap;

use roadstead_labs_core::machines::{ConfigError, MachineConfig, PodShape};

use super::home;
use super::policy::Egress;

const DEFAULT_HOME: &str = "/home/learner";

/// Not `Debug`, since a variable may hold a password.
pub(super) struct Settings {
    pub(super) shape: PodShape,
    pub(super) entry: Entry,
    pub(super) env: BTreeMap<String, String>,
    /// The user's id and the group's.
    pub(super) user: Option<(u32, Option<u32>)>,
    pub(super) runtime_class: Option<String>,
    pub(super) pull_secret: Option<String>,
    pub(super) ready_port: Option<u16>,
    pub(super) egress: Egress,
    pub(super) home: Option<HomeSettings>,
    /// Where each volume claim is mounted, by its name.
    pub(super) datasets: BTreeMap<String, String>,
}

/// What the container runs.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Entry {
    /// Nothing, for ever.
    Idle,
    Command(Vec<String>),
    /// The image's entrypoint, with these arguments or else its own.
    Image(Option<Vec<String>>),
}

pub(super) struct HomeSettings {
    pub(super) size: String,
    pub(super) path: String,
    pub(super) storage_class: Option<String>,
}

impl Settings {
    pub(super) fn read(config: &MachineConfig) -> Result<Self, ConfigError> {
        let text = |key| config.get(key).map(str::to_owned);
        let mut env = config.pairs("env", "NAME=value")?;
        let singles = config.values.iter().filter_map(|(key, value)| Some((key.strip_prefix("env.")?, value)));
        env.extend(singles.map(|(name, value)| (name.to_owned(), value.clone())));
        let home_path = parsed(config, "home_path", "an absolute path", absolute)?;
        Ok(Self {
            shape: config.pod_shape()?,
            entry: entry(config)?,
            env,
            user: parsed(config, "user", "a number, or two like `1000:100`", user)?,
            runtime_class: text("runtime_class"),
            pull_secret: text("image_pull_secret"),
            ready_port: parsed(config, "ready_port", "a port", |text| text.parse().ok().filter(|port| *port > 0))?,
            egress: parsed(config, "egress", "`internet`, `all` or `none`", Egress::parse)?.unwrap_or(Egress::Internet),
            home: text("home_size").map(|size| HomeSettings {
                size,
                path: home_path.unwrap_or_else(|| DEFAULT_HOME.to_owned()),
                storage_class: text("home_storage_class"),
            }),
            datasets: datasets(config)?,
        })
    }
}

fn parsed<T>(
    config: &MachineConfig,
    key: &str,
    wanted: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, ConfigError> {
    let refusal = || ConfigError(format!("the setting `{key}` must be {wanted}"));
    config.get(key).map(|text| parse(text).ok_or_else(refusal)).transpose()
}

fn entry(config: &MachineConfig) -> Result<Entry, ConfigError> {
    let words = |text: &str| match text.strip_prefix('[').map(str::trim_start) {
        // A shell's `[ -f x ]` is no list.
        Some(rest) if rest.starts_with('"') => serde_json::from_str(text).ok(),
        _ => Some(["/bin/sh", "-c", text].map(str::to_owned).into()),
    };
    let command = parsed(config, "command", "a line for the shell, or a JSON list of strings", words)?;
    Ok(match parsed(config, "keep_entrypoint", "`true` or `false`", |text| text.parse().ok())? {
        Some(true) => Entry::Image(command),
        _ => command.map_or(Entry::Idle, Entry::Command),
    })
}

fn user(text: &str) -> Option<(u32, Option<u32>)> {
    match text.split_once(':') {
        Some((user, group)) => Some((user.parse().ok()?, Some(group.parse().ok()?))),
        None => Some((text.parse().ok()?, None)),
    }
}

fn absolute(path: &str) -> Option<String> {
    (path.len() > 1 && path.starts_with('/')).then(|| path.to_owned())
}

fn datasets(config: &MachineConfig) -> Result<BTreeMap<String, String>, ConfigError> {
    let mut datasets = BTreeMap::new();
    for item in config.list("datasets") {
        let refusal = |fault: &str| ConfigError(format!("`{item}` in the setting `datasets` {fault}"));
        let (claim, path) = match item.split_once(':') {
            Some((claim, path)) => (claim.trim(), absolute(path.trim())),
            None => (item, Some(format!("/data/{item}"))),
        };
        let path = path.filter(|_| !claim.is_empty());
        let path = path.ok_or_else(|| refusal("must be written like `genomes` or `genomes:/srv/genomes`"))?;
        if claim.starts_with(home::PREFIX) {
            return Err(refusal("is a learner's home"));
        }
        if datasets.insert(claim.to_owned(), path).is_some() {
            return Err(refusal("is named twice"));
        }
    }
    Ok(datasets)
}

#[cfg(test)]
pub(super) mod tests {
    use roadstead_labs_core::machines::Provisioner;

    use super::*;

    pub(in crate::pod) fn read(values: &[(&str, &str)]) -> Result<Settings, ConfigError> {
        let values = [("image", "busybox")].iter().chain(values).map(|&(key, value)| (key.into(), value.into()));
        Settings::read(&MachineConfig { values: values.collect(), provisioner: Provisioner::Pod, is_mapped: true })
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (key, value, said) in [
            ("user", "jovyan", "a number"),
            ("user", "1:", "a number"),
            ("ready_port", "0", "a port"),
            ("ready_port", "65536", "a port"),
            ("egress", "some", "`internet`"),
            ("env", "NAME", "like"),
            ("command", r#"["a", 1]"#, "JSON"),
            ("keep_entrypoint", "yes", "`true`"),
            ("home_path", "~", "absolute"),
            ("datasets", "a:b", "like"),
            ("datasets", ":/b", "like"),
            ("datasets", "a, a:/b", "twice"),
            ("datasets", &home::name("u-ada", "box"), "a learner's home"),
            ("datasets", &format!("a, {} :/b", home::name("u-ada", "box")), "a learner's home"),
        ] {
            let ConfigError(error) = read(&[(key, value)]).err().unwrap();
            assert!(error.contains(&format!("`{key}`")) && error.contains(said), "{error}");
        }
    }

    #[test]
    fn a_command_is_a_line_or_a_list() {
        let words = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>();
        for (command, keep, expected) in [
            ("", "", Entry::Idle),
            ("[ -f x ] && run", "false", Entry::Command(words(&["/bin/sh", "-c", "[ -f x ] && run"]))),
            (r#"[ "run", "a b"]"#, "", Entry::Command(words(&["run", "a b"]))),
            ("", "true", Entry::Image(None)),
            (r#"["lab"]"#, "true", Entry::Image(Some(words(&["lab"])))),
        ] {
            assert_eq!(read(&[("command", command), ("keep_entrypoint", keep)]).unwrap().entry, expected);
        }
    }
}
