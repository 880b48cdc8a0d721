//! From the classes that a job names to its priority.

use std::collections::BTreeMap;

use serde::Deserialize;

/// A job names a priority class that does not exist.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnknownPriorityClass {
    /// In its label.
    #[error(
        "WorkloadPriorityClass `{0}` does not exist; create it, or change the label `kueue.x-k8s.io/priority-class`"
    )]
    Workload(String),
    /// In its pod template.
    #[error("PriorityClass `{0}` does not exist on the hub; create it, or change `priorityClassName`")]
    Pod(String),
}

/// A PriorityClass or a WorkloadPriorityClass.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Class {
    value: i32,
    global_default: bool,
}

#[derive(Default)]
pub(crate) struct Priorities {
    pub(super) of_workloads: BTreeMap<String, Class>,
    pub(super) of_pods: BTreeMap<String, Class>,
}

impl Priorities {
    pub(crate) fn resolve(&self, workload: Option<&str>, pod: Option<&str>) -> Result<i32, UnknownPriorityClass> {
        let value = |classes: &BTreeMap<String, Class>, name: &str, unknown: fn(String) -> UnknownPriorityClass| {
            classes.get(name).map(|class| class.value).ok_or_else(|| unknown(name.to_owned()))
        };
        // An unknown class of the pods is an error even where it would not count, since no pod could be created.
        let of_pods = match pod.filter(|name| !name.is_empty()) {
            Some(name) => value(&self.of_pods, name, UnknownPriorityClass::Pod)?,
            // Of several defaults, Kubernetes takes the lowest.
            None => self.of_pods.values().filter(|it| it.global_default).map(|it| it.value).min().unwrap_or(0),
        };
        let workload = workload.filter(|name| !name.is_empty());
        workload.map_or(Ok(of_pods), |name| value(&self.of_workloads, name, UnknownPriorityClass::Workload))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workload_class_outranks_the_pod_class_which_outranks_the_default() {
        assert_eq!(Priorities::default().resolve(None, None), Ok(0));
        let class = |name: &str, value, global_default| (name.to_owned(), Class { value, global_default });
        let priorities = Priorities {
            of_workloads: [class("urgent", 100, false)].into(),
            of_pods: [class("high", 50, false), class("usual", 7, true), class("also-usual", 9, true)].into(),
        };
        let cases = [
            (Some("urgent"), Some("high"), Ok(100)),
            (None, Some("high"), Ok(50)),
            (Some(""), Some(""), Ok(7)),
            (Some("high"), None, Err(UnknownPriorityClass::Workload("high".to_owned()))),
            (Some("urgent"), Some("urgent"), Err(UnknownPriorityClass::Pod("urgent".to_owned()))),
        ];
        for (workload, pod, expected) in cases {
            assert_eq!(priorities.resolve(workload, pod), expected, "{workload:?} {pod:?}");
        }
    }
}
