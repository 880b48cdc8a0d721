//! The commands of a mend. They name the cluster as the user did, so that none is run against another.

use std::borrow::Cow;

use crate::hub::HubArgs;

#[derive(Default)]
pub struct Tools {
    kubeconfig: Option<String>,
    context: Option<String>,
}

impl Tools {
    pub fn new(hub: &HubArgs) -> Self {
        let kubeconfig = hub.kubeconfig.as_ref().map(|path| path.to_string_lossy().into_owned());
        Self { kubeconfig, context: hub.context.clone() }
    }

    pub fn kubectl(&self, words: &[&str]) -> String {
        self.aimed("kubectl", words, "--context")
    }

    pub fn roadstead(&self, words: &[&str]) -> String {
        self.aimed("roadstead", words, "--context")
    }

    pub fn helm(&self, words: &[&str]) -> String {
        self.aimed("helm", words, "--kube-context")
    }

    fn aimed(&self, program: &str, words: &[&str], context_flag: &str) -> String {
        let flags = [("--kubeconfig", &self.kubeconfig), (context_flag, &self.context)];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag, value.as_deref()?])).flatten();
        command(program, &words.iter().copied().chain(flags).collect::<Vec<_>>())
    }
}

/// A command that needs no cluster. Other people chose some of the words, so each is quoted if it has to be.
pub fn command(program: &str, words: &[&str]) -> String {
    words.iter().fold(program.to_owned(), |line, word| format!("{line} {}", quoted(word)))
}

fn quoted(word: &str) -> Cow<'_, str> {
    let is_plain = !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./,=:@".contains(it));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")).into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_keeps_to_the_cluster_and_to_its_words() {
        let tools = Tools { kubeconfig: Some("my config".to_owned()), context: Some("prod".to_owned()) };
        assert_eq!(
            tools.helm(&["status", "it's; $(id)"]),
            r"helm status 'it'\''s; $(id)' --kubeconfig 'my config' --kube-context prod"
        );
        assert_eq!(Tools::default().kubectl(&["get", "deployment/a", ""]), "kubectl get deployment/a ''");
    }
}
