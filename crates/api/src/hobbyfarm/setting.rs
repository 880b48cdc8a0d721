//! Typed settings. These two kinds have their fields at the top, and no `spec`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::plain;
use crate::object::{is_default, resource};
use crate::{CustomResourceDefinition, TypeOf};

/// A group of settings that permissions are given for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Scope {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// The title.
    pub display_name: String,
}

resource!(Scope, "hobbyfarm.io" / "v1", "scopes", NamespaceResourceScope);

/// A value, and the rules that it must meet. The label `hobbyfarm.io/setting-scope` names its Scope.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Setting {
    /// The `apiVersion` and `kind`.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub types: TypeOf<Self>,
    /// The name, labels and the like.
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// A scalar as bare text; an array or a map as JSON.
    pub value: String,
    /// Its type and rules.
    #[serde(flatten)]
    pub property: Property,
}

resource!(Setting, "hobbyfarm.io" / "v1", "settings", NamespaceResourceScope);

/// The type of a setting, and the rules for its value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Property {
    /// `string`, `integer`, `float` or `boolean`. It cannot be changed.
    pub data_type: String,
    /// `scalar`, `array` or `map`. It cannot be changed.
    pub value_type: String,
    /// The title.
    pub display_name: String,
    /// For the UIs.
    #[serde(skip_serializing_if = "is_default")]
    pub required: bool,
    /// The least that a scalar number may be.
    #[serde(skip_serializing_if = "is_default")]
    pub minimum: Option<f64>,
    /// The most that a scalar number may be.
    #[serde(skip_serializing_if = "is_default")]
    pub maximum: Option<f64>,
    /// The fewest bytes of a string, or elements of an array or map.
    #[serde(skip_serializing_if = "is_default")]
    pub min_length: Option<i64>,
    /// The most bytes of a string, or elements of an array or map.
    #[serde(skip_serializing_if = "is_default")]
    pub max_length: Option<i64>,
    /// A JSON Schema format, or `duration`, for each string.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<String>,
    /// A regular expression that each string must contain.
    #[serde(skip_serializing_if = "is_default")]
    pub pattern: Option<String>,
    /// The values that each element may have.
    #[serde(skip_serializing_if = "is_default")]
    pub r#enum: Vec<String>,
    /// For the UIs.
    #[serde(skip_serializing_if = "is_default")]
    pub default: Option<String>,
    /// Whether elements must differ.
    #[serde(skip_serializing_if = "is_default")]
    pub unique_items: bool,
}

pub(super) fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        plain::<Scope>(&[("DisplayName", ".displayName")]),
        plain::<Setting>(&[
            ("DisplayName", ".displayName"),
            ("Scope", r".metadata.labels.hobbyfarm\.io/setting-scope"),
            ("Value", ".value"),
        ]),
    ]
}
