//! Why a cluster cannot be used. Each message names the cause and the mend, and quotes no credentials.

use roadstead_runtime::{ApiError, ObjectKey};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Problem {
    #[error("It has not answered yet")]
    Connecting,
    #[error("Its settings cannot be used: {0}")]
    InvalidSettings(String),
    #[error("Secret `{0}` does not exist; create it, or run `roadstead cluster add` again")]
    SecretMissing(ObjectKey),
    #[error("Secret `{secret}` has no key `{key}`; put the kubeconfig there, or change `spec.kubeconfigSecret.key`")]
    KeyMissing { secret: ObjectKey, key: String },
    #[error("Its kubeconfig cannot be read from {origin}: {cause}")]
    KubeconfigUnreadable { origin: String, cause: String },
    #[error("Its kubeconfig cannot be used: {0}. Mend it, or run `roadstead cluster add` again")]
    BadKubeconfig(String),
    #[error(
        "`{server}` does not answer: {cause}. Check that the cluster is up, and that the hub can reach that address"
    )]
    Unreachable { server: String, cause: String },
    #[error("`{0}` rejects the credentials; renew them with `roadstead cluster add`")]
    Unauthorized(String),
    #[error("The account lacks a right: {0}. `roadstead cluster add` grants all that is needed")]
    Forbidden(String),
    #[error("Its kubeconfig leads to the same cluster as `{0}`; remove this member, or give it another kubeconfig")]
    Duplicate(String),
    #[error("A member that is named on Roadstead's command line has this name; give this one another")]
    NameTaken,
}

impl Problem {
    /// What a failed call to `server` says about the cluster.
    pub(crate) fn of_call(server: &http::Uri, error: &ApiError) -> Self {
        // Not the whole URL, which may hold a password.
        let port = server.port().map(|port| format!(":{port}")).unwrap_or_default();
        let server = format!("{}{port}", server.host().unwrap_or_default());
        match error.code() {
            Some(401) => Self::Unauthorized(server),
            Some(403) => Self::Forbidden(error.message()),
            _ => Self::Unreachable { server, cause: error.message() },
        }
    }

    /// The reason in the `Ready` condition.
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Connecting => "Connecting",
            Self::InvalidSettings(_) => "InvalidSettings",
            Self::SecretMissing(_) => "SecretMissing",
            Self::KeyMissing { .. } => "KeyMissing",
            Self::KubeconfigUnreadable { .. } => "KubeconfigUnreadable",
            Self::BadKubeconfig(_) => "BadKubeconfig",
            Self::Unreachable { .. } => "Unreachable",
            Self::Unauthorized(_) => "Unauthorized",
            Self::Forbidden(_) => "Forbidden",
            Self::Duplicate(_) => "Duplicate",
            Self::NameTaken => "NameTaken",
        }
    }
}
