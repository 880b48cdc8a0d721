//! Builds a CustomResourceDefinition from a Rust type.

use std::any::TypeId;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use k8s_openapi::{NamespaceResourceScope, Resource};
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::names::{PART_OF_LABEL, PART_OF_VALUE};
use crate::schema;

/// One served version of a kind.
#[derive(Clone)]
pub(crate) struct Version {
    name: &'static str,
    pub schema: Value,
    columns: Vec<Value>,
    has_status_subresource: bool,
}

impl Version {
    /// The version that `K` describes.
    pub fn of<K: Resource + JsonSchema>() -> Self {
        Self { name: K::VERSION, schema: schema::of::<K>(), columns: Vec::new(), has_status_subresource: false }
    }

    /// The same shape under another version's name.
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn with_status_subresource(mut self) -> Self {
        self.has_status_subresource = true;
        self
    }

    /// Adds a column to `kubectl get`.
    pub fn column(mut self, name: &str, json_type: &str, path: &str) -> Self {
        self.columns.push(json!({ "name": name, "type": json_type, "jsonPath": path }));
        self
    }

    /// Adds a column to `kubectl get -o wide`.
    pub fn wide_column(mut self, name: &str, json_type: &str, path: &str) -> Self {
        self.columns.push(json!({ "name": name, "type": json_type, "jsonPath": path, "priority": 1 }));
        self
    }

    fn build(mut self, is_stored: bool) -> CustomResourceDefinitionVersion {
        // The server adds this column only to kinds that declare none.
        self = self.column("Age", "date", ".metadata.creationTimestamp");
        let fixed = [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")];
        let fixed = fixed.map(|(name, json_type)| (name.to_owned(), json!({ "type": json_type })));
        schema::properties(&mut self.schema, &[]).extend(fixed);
        let version = json!({
            "name": self.name,
            "served": true,
            "storage": is_stored,
            "schema": { "openAPIV3Schema": self.schema },
            "subresources": self.has_status_subresource.then(|| json!({ "status": {} })),
            "additionalPrinterColumns": self.columns,
        });
        serde_json::from_value(version).expect("our own types have valid schemas")
    }
}

/// The definition of `K`. The version that `K` names is the one stored.
pub(crate) fn define<K: Resource<Scope: 'static>>(
    short_names: &[&str],
    versions: impl IntoIterator<Item = Version>,
) -> CustomResourceDefinition {
    let mut definition = CustomResourceDefinition::default();
    definition.metadata.name = Some(format!("{}.{}", K::URL_PATH_SEGMENT, K::GROUP));
    definition.metadata.labels = Some([(PART_OF_LABEL.to_owned(), PART_OF_VALUE.to_owned())].into());

    let spec = &mut definition.spec;
    let is_namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
    spec.group = K::GROUP.to_owned();
    spec.scope = if is_namespaced { "Namespaced" } else { "Cluster" }.to_owned();
    spec.names.kind = K::KIND.to_owned();
    spec.names.list_kind = Some(format!("{}List", K::KIND));
    spec.names.plural = K::URL_PATH_SEGMENT.to_owned();
    spec.names.singular = Some(K::KIND.to_lowercase());
    spec.names.short_names = (!short_names.is_empty()).then(|| short_names.iter().map(|&name| name.into()).collect());
    for version in versions {
        let is_stored = version.name == K::VERSION;
        spec.versions.push(version.build(is_stored));
    }
    definition
}
