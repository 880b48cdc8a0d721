//! `hobbyfarm.io`: the kinds of labs, and in [`terraform`] the three that its Terraform machines use.
//!
//! These differ from our other kinds, because HobbyFarm's clients expect it: every field is written, even at its zero
//! value, and the schemas have no defaults. Fields that say "Roadstead only" are additions, and are left out when unset.

mod access;
mod content;
mod event;
mod machine;
pub mod names;
mod quiz;
mod session;
mod setting;
pub mod terraform;
pub mod time;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::Resource;
use schemars::transform::{RecursiveTransform, Transform as _};
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::{access::*, content::*, event::*, machine::*, quiz::*, session::*, setting::*};
use crate::CustomResourceDefinition;
use crate::definition::{Version, define};

/// The API group.
pub const GROUP: &str = "hobbyfarm.io";

/// Declares a namespaced kind with a `spec`, and perhaps a `status`.
macro_rules! kind {
    ($(#[$doc:meta])* $kind:ident, $group:literal / $version:literal, $plural:literal, $spec:ty $(, $status:ty)?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default)]
        pub struct $kind {
            /// The `apiVersion` and `kind`.
            #[serde(flatten, skip_deserializing)]
            #[schemars(skip)]
            pub types: $crate::TypeOf<Self>,
            /// The name, labels and the like.
            #[schemars(skip)]
            pub metadata: ObjectMeta,
            /// What is wanted.
            pub spec: $spec,
            $(
                /// What has been observed.
                #[serde(skip_serializing_if = "crate::object::is_default")]
                pub status: $status,
            )?
        }
        $crate::object::resource!($kind, $group / $version, $plural, NamespaceResourceScope);

        impl $kind {
            /// An object with a name and a spec, and nothing else.
            pub fn new(name: impl Into<String>, spec: $spec) -> Self {
                Self { metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }, spec, ..Self::default() }
            }
        }
    };
    ($(#[$doc:meta])* $kind:ident, $plural:literal, $spec:ty $(, $status:ty)?) => {
        kind!($(#[$doc])* $kind, "hobbyfarm.io" / "v1", $plural, $spec $(, $status)?);
    };
}
use kind;

/// Reads JSON as Go does, which takes `null` anywhere for the zero value.
pub fn from_value<T: DeserializeOwned>(mut value: Value) -> Result<T, serde_json::Error> {
    drop_nulls(&mut value);
    serde_json::from_value(value)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

/// Encodes the name, description, title or content of a scenario or course, as it is stored.
pub fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// Undoes [`encode`]. Line breaks are skipped, as Go skips them. What is not base64 of UTF-8 gives `None`.
pub fn decode(stored: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(stored.replace(['\r', '\n'], "")).ok()?).ok()
}

/// The definitions of `hobbyfarm.io` and `terraformcontroller.cattle.io`.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let groups = [access::crds, content::crds, event::crds, machine::crds, quiz::crds, session::crds, setting::crds];
    groups.into_iter().flat_map(|crds| crds()).chain(terraform::crds()).collect()
}

/// The version that `K` describes, with printer columns by name and path.
fn version<K: Resource + JsonSchema>(columns: &[(&str, &str)]) -> Version {
    let mut version = Version::of::<K>();
    if let Ok(schema) = <&mut Schema>::try_from(&mut version.schema) {
        RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default"))).transform(schema);
    }
    columns.iter().fold(version, |version, (name, path)| version.column(name, "string", path))
}

fn plain<K: Resource<Scope: 'static> + JsonSchema>(columns: &[(&str, &str)]) -> CustomResourceDefinition {
    define::<K>(&[], [version::<K>(columns)])
}

fn with_status<K: Resource<Scope: 'static> + JsonSchema>(columns: &[(&str, &str)]) -> CustomResourceDefinition {
    define::<K>(&[], [version::<K>(columns).with_status_subresource()])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn null_reads_as_the_zero_value_at_any_depth() {
        let spec = json!({"dnssuffix": null, "template_mapping": {"a": {"image": null}}, "unknown": 1});
        let environment: Environment = from_value(json!({"spec": spec, "status": null})).unwrap();
        assert_eq!(environment.spec.dnssuffix, "");
        assert!(environment.spec.template_mapping["a"].is_empty());
    }

    #[test]
    fn schemas_have_no_defaults_but_keep_a_field_of_that_name() {
        let text = serde_json::to_string(&crds()).unwrap();
        assert_eq!(text.matches(r#""default":"#).count(), 1, "only Setting has a field called `default`");
    }

    #[test]
    fn text_is_decoded_across_line_breaks() {
        assert_eq!(decode("aMOp\r\nbGxv").as_deref(), Some("héllo"));
        assert_eq!(decode(&encode("a+b/ü")).as_deref(), Some("a+b/ü"));
        assert_eq!(decode("not base64"), None);
    }
}
