//! `${session}` and `${vminfo:MACHINE:FIELD}` in a step's text.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use roadstead_api::hobbyfarm::{VirtualMachine, time};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(session|vminfo:[^{}\n]*)\}").expect("the pattern is valid"));

type Field = (&'static str, fn(&VirtualMachine) -> String);

/// The fields of a machine as the HTTP API gives it to a browser.
pub(crate) const FIELDS: &[Field] = &[
    ("public_ip", |it| it.status.public_ip.clone()),
    ("private_ip", |it| it.status.private_ip.clone()),
    ("hostname", |it| it.status.hostname.clone()),
    ("id", |it| it.metadata.name.clone().unwrap_or_default()),
    ("ssh_username", |it| it.spec.ssh_username.clone()),
    ("protocol", |it| it.spec.protocol.clone()),
    ("user", |it| it.spec.user.clone()),
    ("environment_id", |it| it.status.environment_id.clone()),
    ("ws_endpoint", |it| it.status.ws_endpoint.clone()),
    ("vm_template_id", |it| it.spec.vm_template_id.clone()),
    ("vm_claim_id", |it| it.spec.vm_claim_id.clone()),
    ("vm_set_id", |it| it.spec.vm_set_id.clone()),
    ("secret_name", |it| it.spec.secret_name.clone()),
    ("provision", |it| it.spec.provision.to_string()),
    ("status", |it| it.status.status.clone()),
    ("allocated", |it| (!it.spec.vm_claim_id.is_empty()).to_string()),
    ("tainted", |it| it.status.tainted.to_string()),
    ("tfstate", |it| it.status.tfstate.clone()),
    ("creation_timestamp", |it| it.metadata.creation_timestamp.iter().map(|at| time::format(at.0)).collect()),
];

/// One use of a variable.
pub(crate) struct Variable<'a> {
    pub range: Range<usize>,
    /// What is between the braces.
    pub name: &'a str,
}

impl<'a> Variable<'a> {
    pub fn is_session(&self) -> bool {
        self.name == "session"
    }

    pub fn machine_field(&self) -> Option<(&'a str, &'a str)> {
        self.name.strip_prefix("vminfo:")?.split_once(':')
    }
}

pub(crate) fn find(text: &str) -> impl Iterator<Item = Variable<'_>> {
    VARIABLE.find_iter(text).map(|found| Variable { range: found.range(), name: &found.as_str()[2..found.len() - 1] })
}

/// What the variables stand for in one session.
#[derive(Debug, Default)]
pub struct Values {
    /// The Session's name.
    pub session: String,
    /// Its machines, by their names in lower case.
    pub machines: BTreeMap<String, VirtualMachine>,
}

impl Values {
    /// `text` as the learner sees it. What is unknown stays as it was typed.
    pub fn fill(&self, text: &str) -> String {
        let (mut filled, mut copied) = (String::new(), 0);
        for variable in find(text) {
            if let Some(value) = self.value(&variable) {
                filled.extend([&text[copied..variable.range.start], &value]);
                copied = variable.range.end;
            }
        }
        filled + &text[copied..]
    }

    fn value(&self, variable: &Variable<'_>) -> Option<String> {
        if variable.is_session() {
            return Some(self.session.clone());
        }
        let (machine, field) = variable.machine_field()?;
        let (_, read) = FIELDS.iter().find(|(name, _)| *name == field)?;
        self.machines.get(&machine.to_lowercase()).map(read)
    }
}
