//! What the kinds share: `apiVersion` and `kind` on the wire, conditions, and the traits that clients know them by.

use std::marker::PhantomData;

use k8s_openapi::Resource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ListMeta};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

/// Writes the `apiVersion` and `kind` of `K`. It holds nothing and is never read, so one type reads an object at any
/// group and version that share its shape.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TypeOf<K>(PhantomData<fn() -> K>);

impl<K: Resource> Serialize for TypeOf<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("TypeOf", 2)?;
        fields.serialize_field("apiVersion", K::API_VERSION)?;
        fields.serialize_field("kind", K::KIND)?;
        fields.end()
    }
}

/// A list of objects of one kind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct List<K> {
    /// The objects.
    pub items: Vec<K>,
}

impl<K: Resource + Serialize> Serialize for List<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("List", 4)?;
        fields.serialize_field("apiVersion", K::API_VERSION)?;
        fields.serialize_field("kind", &format!("{}List", K::KIND))?;
        fields.serialize_field("metadata", &ListMeta::default())?;
        fields.serialize_field("items", &self.items)?;
        fields.end()
    }
}

/// Puts `condition` among `conditions`. It keeps the transition time of its predecessor if their status is the same.
pub fn set_condition(conditions: &mut Vec<Condition>, mut condition: Condition) {
    match conditions.iter_mut().find(|known| known.type_ == condition.type_) {
        Some(known) => {
            if known.status == condition.status {
                condition.last_transition_time = known.last_transition_time.clone();
            }
            *known = condition;
        }
        None => conditions.push(condition),
    }
}

/// Makes a struct with a `metadata` field a Kubernetes resource, and so a `kube::Resource`.
///
/// kube's derive is not used because it cannot read an object without a `spec`, which several of these kinds allow.
macro_rules! resource {
    ($kind:ident, $group:literal / $version:literal, $plural:literal, $scope:ident) => {
        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &'static str = concat!($group, "/", $version);
            const GROUP: &'static str = $group;
            const KIND: &'static str = stringify!($kind);
            const VERSION: &'static str = $version;
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::$scope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(crate) use resource;

/// Whether Go's `omitempty` would leave `value` out.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
