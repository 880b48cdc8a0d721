//! Where objects live in the API: a kind's address, and a selection of its objects.
//!
//! Names often come from users' manifests, so every path segment is checked and escaped here. An empty name in
//! particular must never turn a call on one object into a call on the whole collection.

use std::{any::TypeId, borrow::Cow, fmt};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{ApiError, ObjectKey};

/// A kind of object, at one version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    /// Empty for the core group.
    pub group: Cow<'static, str>,
    /// Such as `v1`.
    pub version: Cow<'static, str>,
    /// The name in paths and RBAC rules, such as `jobs`.
    pub plural: Cow<'static, str>,
    /// Such as `Job`.
    pub kind: Cow<'static, str>,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
}

impl Resource {
    /// ConfigMaps.
    pub const CONFIG_MAPS: Self = Self::namespaced("", "v1", "configmaps", "ConfigMap");
    /// Events.
    pub const EVENTS: Self = Self::namespaced("", "v1", "events", "Event");
    /// LimitRanges.
    pub const LIMIT_RANGES: Self = Self::namespaced("", "v1", "limitranges", "LimitRange");
    /// Namespaces.
    pub const NAMESPACES: Self = Self::cluster_scoped("", "v1", "namespaces", "Namespace");
    /// Nodes.
    pub const NODES: Self = Self::cluster_scoped("", "v1", "nodes", "Node");
    /// Pods.
    pub const PODS: Self = Self::namespaced("", "v1", "pods", "Pod");
    /// ResourceQuotas.
    pub const RESOURCE_QUOTAS: Self = Self::namespaced("", "v1", "resourcequotas", "ResourceQuota");
    /// Secrets.
    pub const SECRETS: Self = Self::namespaced("", "v1", "secrets", "Secret");
    /// Services.
    pub const SERVICES: Self = Self::namespaced("", "v1", "services", "Service");
    /// ServiceAccounts.
    pub const SERVICE_ACCOUNTS: Self = Self::namespaced("", "v1", "serviceaccounts", "ServiceAccount");
    /// Jobs.
    pub const JOBS: Self = Self::namespaced("batch", "v1", "jobs", "Job");
    /// Leases.
    pub const LEASES: Self = Self::namespaced("coordination.k8s.io", "v1", "leases", "Lease");
    /// PriorityClasses.
    pub const PRIORITY_CLASSES: Self =
        Self::cluster_scoped("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass");
    /// CustomResourceDefinitions.
    pub const CUSTOM_RESOURCE_DEFINITIONS: Self =
        Self::cluster_scoped("apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition");

    /// A kind whose objects live in namespaces.
    pub const fn namespaced(
        group: &'static str,
        version: &'static str,
        plural: &'static str,
        kind: &'static str,
    ) -> Self {
        Self::fixed([group, version, plural, kind], true)
    }

    /// A kind whose objects belong to the whole cluster.
    pub const fn cluster_scoped(
        group: &'static str,
        version: &'static str,
        plural: &'static str,
        kind: &'static str,
    ) -> Self {
        Self::fixed([group, version, plural, kind], false)
    }

    const fn fixed([group, version, plural, kind]: [&'static str; 4], namespaced: bool) -> Self {
        use Cow::Borrowed;
        Self {
            group: Borrowed(group),
            version: Borrowed(version),
            plural: Borrowed(plural),
            kind: Borrowed(kind),
            namespaced,
        }
    }

    /// The resource of a `k8s-openapi` type or a derived custom resource.
    pub fn of<K: kube::Resource<DynamicType = (), Scope: 'static>>() -> Self {
        Self {
            group: K::group(&()),
            version: K::version(&()),
            plural: K::plural(&()),
            kind: K::kind(&()),
            namespaced: TypeId::of::<K::Scope>() == TypeId::of::<k8s_openapi::NamespaceResourceScope>(),
        }
    }

    /// As in a manifest: `v1` or `batch/v1`.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }

    /// The path of the objects in `namespace`, or in all namespaces if that is empty.
    pub fn collection_path(&self, namespace: &str) -> Result<String, ApiError> {
        let root = group_path(&self.group, &self.version)?;
        let plural = segment("resource", &self.plural)?;
        Ok(if self.namespaced && !namespace.is_empty() {
            format!("{root}/namespaces/{}/{plural}", segment("namespace", namespace)?)
        } else {
            format!("{root}/{plural}")
        })
    }

    /// The path of one object, to which a subresource such as `/log` may be appended.
    pub fn object_path(&self, key: &ObjectKey) -> Result<String, ApiError> {
        if self.namespaced && key.namespace.is_empty() {
            return Err(ApiError::BadRequest(format!("{} `{}` needs a namespace", self.kind, key.name)));
        }
        Ok(format!("{}/{}", self.collection_path(&key.namespace)?, segment("name", &key.name)?))
    }
}

/// As kubectl spells it: `pods`, `jobs.batch`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() { f.write_str(&self.plural) } else { write!(f, "{}.{}", self.plural, self.group) }
    }
}

/// The objects that a list or a watch covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    /// Their kind.
    pub resource: Resource,
    /// One namespace, or all of them.
    pub namespace: Option<String>,
    /// A label selector.
    pub labels: Option<String>,
    /// A field selector.
    pub fields: Option<String>,
    /// Whether the API server should send each object's `metadata` alone.
    pub metadata_only: bool,
}

impl Scope {
    /// Every object of a kind.
    pub fn all(resource: Resource) -> Self {
        Self { resource, namespace: None, labels: None, fields: None, metadata_only: false }
    }

    /// One object, which need not exist. RBAC rules limited to that name allow this scope.
    pub fn object(resource: Resource, key: &ObjectKey) -> Self {
        Self::all(resource).in_namespace(&key.namespace).with_fields(format!("metadata.name={}", key.name))
    }

    /// Narrows to one namespace.
    pub fn in_namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Sets the label selector.
    pub fn with_labels(self, selector: impl Into<String>) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// Sets the field selector.
    pub fn with_fields(self, selector: impl Into<String>) -> Self {
        Self { fields: Some(selector.into()), ..self }
    }

    /// Asks for metadata alone.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// The collection's path, with the selectors and `parameters` as its query. Empty values are left out.
    pub(crate) fn path(&self, parameters: &[(&str, &str)]) -> Result<String, ApiError> {
        let selectors = [("labelSelector", &self.labels), ("fieldSelector", &self.fields)]
            .map(|(name, value)| (name, value.as_deref().unwrap_or_default()));
        let query: Vec<_> = selectors
            .iter()
            .chain(parameters)
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED)))
            .collect();
        let collection = self.resource.collection_path(self.namespace.as_deref().unwrap_or_default())?;
        Ok(format!("{collection}?{}", query.join("&")))
    }
}

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(crate) fn group_path(group: &str, version: &str) -> Result<String, ApiError> {
    let version = segment("API version", version)?;
    Ok(if group.is_empty() {
        format!("/api/{version}")
    } else {
        format!("/apis/{}/{version}", segment("API group", group)?)
    })
}

fn segment(what: &str, text: &str) -> Result<impl fmt::Display, ApiError> {
    if matches!(text, "" | "." | "..") || text.contains(['/', '%']) {
        return Err(ApiError::BadRequest(format!(
            "`{text}` is not a valid {what}: it may not be empty, `.` or `..`, or contain `/` or `%`"
        )));
    }
    Ok(utf8_percent_encode(text, RESERVED))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{batch::v1::Job, core::v1::Node};

    use super::*;

    #[test]
    fn types_and_constants_agree() {
        assert_eq!(Resource::of::<Job>(), Resource::JOBS);
        assert_eq!(Resource::of::<Node>(), Resource::NODES);
    }

    #[test]
    fn a_name_cannot_leave_its_segment() {
        let path = |namespace, name| Resource::JOBS.object_path(&ObjectKey::new(namespace, name)).ok();
        assert_eq!(path("n", "a?b c").unwrap(), "/apis/batch/v1/namespaces/n/jobs/a%3Fb%20c");
        for (namespace, name) in [("n", ""), ("n", ".."), ("n", "a/status"), ("", "a"), ("../x", "a"), ("n", "%2F")] {
            assert_eq!(path(namespace, name), None, "{namespace} {name}");
        }
    }

    #[test]
    fn selectors_are_escaped() {
        let path = Scope::all(Resource::PODS).with_labels("a=b,!c").path(&[("limit", "5"), ("continue", "")]);
        assert_eq!(path.unwrap(), "/api/v1/pods?labelSelector=a%3Db%2C%21c&limit=5");
    }
}
