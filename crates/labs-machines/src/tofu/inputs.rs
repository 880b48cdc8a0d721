//! All that a run reads, gathered into the files and variables that `run.sh` expects.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use roadstead_api::hobbyfarm::terraform::{Content, State};
use roadstead_labs_core::Records;
use roadstead_runtime::{ApiError, ObjectKey, Resource};
use serde_json::json;

pub(super) type Values = BTreeMap<String, String>;

/// The file that lists what must not be quoted, one word a line.
pub(super) const HIDDEN: &str = "hidden";
/// Shorter words are too common to be struck out, or to be secret.
const SHORTEST_SECRET: usize = 4;

/// Not `Debug`, since it holds credentials.
pub(super) struct Inputs {
    pub(super) files: Values,
    pub(super) environment: Values,
}

pub(super) enum Lack {
    /// An object is not there, and may yet come.
    Missing(String),
    /// The module cannot be run as it is written.
    Invalid(String),
    Api(ApiError),
}

impl From<ApiError> for Lack {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

pub(super) async fn gather(records: &Records, state: &State, suffix: &str) -> Result<Inputs, Lack> {
    let (name, sources) = (&state.spec.module_name, &state.spec.variables);
    let module = records.modules.get(name).ok_or_else(|| Lack::Missing(format!("there is no Module `{name}`")))?;
    let mut files = source(&module.spec).map_err(|fault| Lack::Invalid(format!("Module `{name}` {fault}")))?;

    let git_secret = Some(module.spec.git.secret_name.clone()).filter(|name| !name.is_empty());
    let git = read(records, &Resource::SECRETS, git_secret.as_slice()).await?;
    let secret_variables = read(records, &Resource::SECRETS, &sources.secret_names).await?;
    let secret_environment = read(records, &Resource::SECRETS, &sources.env_secret_names).await?;
    let secrets = [&git, &secret_variables, &secret_environment].into_iter().flat_map(Values::values);
    let words = secrets.flat_map(|value| value.split_whitespace()).filter(|word| word.len() >= SHORTEST_SECRET);
    files.insert(HIDDEN.to_owned(), words.collect::<Vec<_>>().join("\n"));

    let credentials = ["username", "password", "ssh-privatekey", "known_hosts"];
    files.extend(credentials.into_iter().filter_map(|key| Some((format!("git-{key}"), git.get(key)?.clone()))));
    let mut variables = read(records, &Resource::CONFIG_MAPS, &sources.config_names).await?;
    variables.extend(state.spec.data.clone().into_iter().chain(secret_variables));
    files.insert("variables.json".to_owned(), json!(variables).to_string());
    files.extend(backend(&records.namespace, suffix));
    let mut environment = read(records, &Resource::CONFIG_MAPS, &sources.env_config_names).await?;
    environment.extend(secret_environment);
    Ok(Inputs { files, environment })
}

/// The keys of some ConfigMaps or Secrets. The later win.
pub(super) async fn read(records: &Records, resource: &Resource, names: &[String]) -> Result<Values, Lack> {
    let mut values = Values::new();
    for name in names {
        let found = records.hub.get_opt(resource, &ObjectKey::new(&records.namespace, name)).await?;
        let found = found.ok_or_else(|| Lack::Missing(format!("there is no {} `{name}`", resource.kind)))?;
        if *resource == Resource::SECRETS {
            let data = found.parse::<Secret>().map_err(ApiError::from)?.data.into_iter().flatten();
            values.extend(data.map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned())));
        } else {
            values.extend(found.parse::<ConfigMap>().map_err(ApiError::from)?.data.into_iter().flatten());
        }
    }
    Ok(values)
}

fn source(module: &Content) -> Result<Values, String> {
    let Content { content, git } = module;
    if content.is_empty() {
        let revision = [&git.commit, &git.tag, &git.branch].into_iter().find(|it| !it.is_empty());
        if git.url.is_empty() {
            return Err("has neither `content` nor `git.url`".to_owned());
        }
        if let Some(revision) = revision.filter(|revision| revision.starts_with('-')) {
            return Err(format!("names `{revision}`, which is no commit, tag or branch"));
        }
        // A password is offered to this server alone.
        let origin = git.url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
        let files = [("url", git.url.clone()), ("origin", origin), ("revision", revision.cloned().unwrap_or_default())];
        return Ok(files.map(|(name, text)| (format!("git-{name}"), text)).into());
    }
    // A Secret's keys cannot be paths.
    let (mut files, mut list) = (Values::new(), String::new());
    for (index, (path, text)) in content.iter().enumerate() {
        if path.contains(char::is_control) || path.split('/').any(|part| matches!(part.trim(), "" | "." | "..")) {
            return Err(format!("has a file `{}`, which is no path within a folder", path.escape_debug()));
        }
        list += &format!("file-{index} {path}\n");
        files.insert(format!("file-{index}"), text.clone());
    }
    files.insert("files".to_owned(), list);
    Ok(files)
}

/// Overrides whatever backend the module names.
fn backend(namespace: &str, suffix: &str) -> [(String, String); 2] {
    let mut config = json!({"namespace": namespace, "secret_suffix": suffix, "in_cluster_config": true});
    let block = json!({"terraform": {"backend": {"kubernetes": config}}});
    // The record must equal the block as OpenTofu decodes it, to which a nested block that is absent is an empty list.
    config["exec"] = json!([]);
    let record = json!({"version": 3, "backend": {"type": "kubernetes", "config": config}});
    [("backend".to_owned(), block.to_string()), ("backend-record".to_owned(), record.to_string())]
}

/// The cause of a failure, from the end of a run's log: on one line, and with the `hidden` words struck out.
pub(super) fn cause(log: &str, hidden: &str) -> String {
    let start = ["Error: ", "fatal: ", "error: "].into_iter().find_map(|mark| log.find(mark));
    // The log was cut to length, perhaps within a secret, so its first line is never taken for its own sake.
    let text = start.map_or_else(|| log.trim_end().lines().last().unwrap_or_default(), |start| &log[start..]);
    let mut hidden: Vec<_> = hidden.lines().collect();
    hidden.sort_by_key(|word| std::cmp::Reverse(word.len()));
    let text = hidden.into_iter().fold(text.to_owned(), |text, word| text.replace(word, "***"));
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_stays_within_its_folder() {
        for (module, expected) in [
            (json!({"content": {"a b.tf": "", "sub/c.tf": ""}}), Ok(("files", "file-0 a b.tf\nfile-1 sub/c.tf\n"))),
            (json!({"git": {"url": "https://git.example/a/b"}}), Ok(("git-origin", "https://git.example"))),
            (json!({"git": {"url": "u", "branch": "b", "commit": "c"}}), Ok(("git-revision", "c"))),
            (json!({"git": {"url": "u", "tag": "--help"}}), Err("no commit")),
            (json!({"content": {"../a.tf": ""}}), Err("no path")),
            (json!({"content": {"/a.tf": ""}}), Err("no path")),
            (json!({"content": {"a\nb": ""}}), Err("no path")),
            (json!({}), Err("neither")),
        ] {
            match (source(&serde_json::from_value(module.clone()).unwrap()), expected) {
                (Ok(files), Ok((name, text))) => assert_eq!(files[name], text),
                (Err(fault), Err(words)) => assert!(fault.contains(words), "{fault}"),
                _ => panic!("{module}"),
            }
        }
    }

    #[test]
    fn a_cause_is_the_error_without_secrets() {
        for (log, expected) in [
            ("ter22 plan\n\nError: login\n\n  as hunter22 or hunter\n", "Error: login as *** or ***"),
            ("fatal: no repository\n", "fatal: no repository"),
            ("a\nsh: git: not found\n", "sh: git: not found"),
            ("", ""),
        ] {
            assert_eq!(cause(log, "hunter\nhunter22"), expected);
        }
    }
}
