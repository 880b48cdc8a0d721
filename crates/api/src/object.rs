//! What every kind shares: its `apiVersion` and `kind` on the wire, and the traits that clients know it by.

use std::marker::PhantomData;

use k8s_openapi::Resource;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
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
