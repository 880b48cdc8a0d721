//! Whether the hub's Kubernetes is new enough.

use serde_json::Value;

use super::report::{Finding, Mend};
use super::survey::Fields as _;

/// Webhooks' match conditions and pods' scheduling gates are stable from this minor version on.
const OLDEST: u32 = 30;
/// From this one on, a Job's `spec.managedBy` is kept without a feature gate.
const WITH_MANAGED_BY: u32 = 32;

/// `version` is the answer of `/version`.
pub fn check(version: &Value) -> Finding {
    let name = version.text("/gitVersion");
    let minor = name.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    match minor {
        None => Finding::skipped(format!("The hub gives its version as `{name}`, which cannot be compared")),
        Some(..OLDEST) => Finding::error(
            format!("The hub runs {name}, and Roadstead needs 1.{OLDEST} or later"),
            Mend::new("Upgrade the hub"),
        ),
        Some(OLDEST..WITH_MANAGED_BY) => Finding::warning(
            format!("The hub runs {name}, which by default drops a Job's `spec.managedBy`, so Jobs stay on the hub"),
            Mend::new(format!("Upgrade the hub to 1.{WITH_MANAGED_BY}, or turn on its feature gate `JobManagedBy`")),
        ),
        Some(_) => Finding::ok(format!("The hub runs {name}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report::Status;
    use super::*;

    #[test]
    fn a_vendors_suffix_does_not_hide_the_version() {
        for (name, status) in [
            ("v1.29.9-eks-1", Status::Error),
            ("v1.31.0+k3s1", Status::Warning),
            ("v1.32.1-gke.1200", Status::Ok),
            ("nightly", Status::Skipped),
        ] {
            assert_eq!(check(&json!({"gitVersion": name})).status, status, "{name}");
        }
    }
}
