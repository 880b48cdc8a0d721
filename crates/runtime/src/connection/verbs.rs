//! The calls that a connection offers: anything serializable in, [`Raw`] out.
//!
//! A patch or replacement that carries `metadata.resourceVersion` is a compare-and-swap.

use bytes::Bytes;
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use super::{ByteStream, Connection};
use crate::{ApiError, ObjectKey, Raw, Resource, Scope, object::parse};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// Small, because one page is all of a list that a watch holds in memory.
const PAGE_SIZE: &str = "250";

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Propagation {
    /// They are deleted after it.
    Background,
    /// They are deleted first, while it stays and is marked as being deleted.
    Foreground,
    /// They stay.
    Orphan,
}

/// Part of a list.
pub(crate) struct Page {
    pub(crate) items: Vec<Raw>,
    pub(crate) resource_version: String,
    /// Asks for the next page. Empty on the last.
    pub(crate) next: String,
}

impl Connection {
    /// Reads an object.
    pub async fn get(&self, resource: &Resource, key: &ObjectKey) -> Result<Raw, ApiError> {
        Ok(Raw::from_json(self.call(read(&resource.object_path(key)?, JSON)?).await?)?)
    }

    /// Reads an object that may be absent.
    pub async fn get_opt(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Raw>, ApiError> {
        match self.get(resource, key).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Reads every object in `scope`, as of one moment.
    pub async fn list(&self, scope: &Scope) -> Result<Vec<Raw>, ApiError> {
        let (mut items, mut next) = (Vec::new(), String::new());
        let mut may_restart = true;
        loop {
            match self.list_page(scope, &next).await {
                Ok(page) => {
                    items.extend(page.items);
                    if page.next.is_empty() {
                        return Ok(items);
                    }
                    next = page.next;
                }
                // The moment that the earlier pages showed has been compacted away.
                Err(error) if error.code() == Some(410) && may_restart => {
                    (items, next, may_restart) = (Vec::new(), String::new(), false);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Creates an object. `namespace` is ignored for a cluster-scoped kind.
    pub async fn create(&self, resource: &Resource, namespace: &str, object: impl Serialize) -> Result<Raw, ApiError> {
        self.write(Method::POST, resource.collection_path(namespace)?, JSON, encode(object)?).await
    }

    /// Changes an object by a JSON merge patch: `null` removes a field, and a list replaces the old one.
    pub async fn merge_patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        patch: impl Serialize,
    ) -> Result<Raw, ApiError> {
        self.write(Method::PATCH, resource.object_path(key)?, MERGE_PATCH, encode(patch)?).await
    }

    /// Changes an object's status by a JSON merge patch of the whole object: `{"status": ...}`.
    pub async fn merge_patch_status(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        patch: impl Serialize,
    ) -> Result<Raw, ApiError> {
        self.write(Method::PATCH, resource.object_path(key)? + "/status", MERGE_PATCH, encode(patch)?).await
    }

    /// Changes a built-in object by a strategic merge patch, which merges lists by their keys.
    pub async fn strategic_patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        patch: impl Serialize,
    ) -> Result<Raw, ApiError> {
        self.write(Method::PATCH, resource.object_path(key)?, STRATEGIC_PATCH, encode(patch)?).await
    }

    /// Changes an object by a list of JSON Patch operations.
    pub async fn json_patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        patch: impl Serialize,
    ) -> Result<Raw, ApiError> {
        self.write(Method::PATCH, resource.object_path(key)?, JSON_PATCH, encode(patch)?).await
    }

    /// Replaces an object.
    pub async fn replace(&self, resource: &Resource, key: &ObjectKey, object: impl Serialize) -> Result<Raw, ApiError> {
        self.write(Method::PUT, resource.object_path(key)?, JSON, encode(object)?).await
    }

    /// Replaces an object's status, given the whole object.
    pub async fn replace_status(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        object: impl Serialize,
    ) -> Result<Raw, ApiError> {
        self.write(Method::PUT, resource.object_path(key)? + "/status", JSON, encode(object)?).await
    }

    /// Server-side apply, forced, as the manager `roadstead`.
    ///
    /// Send the full intent: fields applied earlier and now left out are removed. A missing object is created even
    /// if a resourceVersion is given; send `metadata.uid` to get a conflict instead.
    pub async fn apply(&self, resource: &Resource, key: &ObjectKey, object: impl Serialize) -> Result<Raw, ApiError> {
        let path = resource.object_path(key)? + "?fieldManager=roadstead&force=true";
        self.write(Method::PATCH, path, APPLY_PATCH, encode(object)?).await
    }

    /// Deletes an object, if `uid` is given only that very one. It is no error if it is gone already.
    pub async fn delete(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        uid: Option<&str>,
        propagation: Propagation,
    ) -> Result<(), ApiError> {
        self.delete_with(resource, key, json!({"propagationPolicy": propagation, "preconditions": {"uid": uid}})).await
    }

    /// Like [`delete`](Self::delete), with no grace period: a pod's object goes at once, whether or not its
    /// containers have stopped. Finalizers still hold it.
    pub async fn delete_now(&self, resource: &Resource, key: &ObjectKey, uid: Option<&str>) -> Result<(), ApiError> {
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": Propagation::Background, "preconditions": {"uid": uid}});
        self.delete_with(resource, key, options).await
    }

    /// Deletes an object only if it is still at `resource_version`. Otherwise the error is a conflict.
    pub async fn delete_unchanged(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        resource_version: &str,
        propagation: Propagation,
    ) -> Result<(), ApiError> {
        let options = json!({"propagationPolicy": propagation, "preconditions": {"resourceVersion": resource_version}});
        self.delete_with(resource, key, options).await
    }

    async fn delete_with(&self, resource: &Resource, key: &ObjectKey, options: Value) -> Result<(), ApiError> {
        match self.call(write(Method::DELETE, &resource.object_path(key)?, JSON, encode(options)?)?).await {
            Err(error) if error.is_not_found() => Ok(()),
            // Another object has taken the name.
            Err(error) if error.is_conflict() && error.message().contains("UID in") => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    /// Reads any path that answers in JSON, such as `/version`.
    pub async fn get_json<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        Ok(parse(&self.call(read(path, JSON)?).await?)?)
    }

    /// Posts to any path that answers in JSON, such as a service account's `token`.
    pub async fn post_json<T: DeserializeOwned>(&self, path: &str, body: impl Serialize) -> Result<T, ApiError> {
        let request = write(Method::POST, path, JSON, encode(body)?)?;
        Ok(parse(&self.call(request).await?)?)
    }

    /// Reads any path piece by piece, such as a pod's log. The deadline covers only the start of the answer.
    pub async fn stream(&self, path: &str) -> Result<ByteStream, ApiError> {
        self.open_stream(read(path, "*/*")?).await
    }

    pub(crate) async fn list_page(&self, scope: &Scope, next: &str) -> Result<Page, ApiError> {
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: ListMetadata,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct ListMetadata {
            resource_version: String,
            r#continue: String,
        }

        let path = scope.path(&[("limit", PAGE_SIZE), ("continue", next)])?;
        let body = self.call(read(&path, if scope.metadata_only { METADATA_LIST } else { JSON })?).await?;
        let List { metadata, items } = parse(&body)?;
        let items = items.into_iter().flatten().map(Raw::copied_from).collect::<Result<_, _>>()?;
        Ok(Page { items, resource_version: metadata.resource_version, next: metadata.r#continue })
    }

    /// Opens a stream of the events after `version`, one a line, which the server ends after `seconds`.
    pub(crate) async fn watch(&self, scope: &Scope, version: &str, seconds: u64) -> Result<ByteStream, ApiError> {
        let path = scope.path(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds.to_string()),
        ])?;
        self.open_stream(read(&path, if scope.metadata_only { METADATA } else { JSON })?).await
    }

    async fn write(
        &self,
        method: Method,
        path: String,
        content_type: &'static str,
        body: Bytes,
    ) -> Result<Raw, ApiError> {
        Ok(Raw::from_json(self.call(write(method, &path, content_type, body)?).await?)?)
    }
}

fn encode(body: impl Serialize) -> Result<Bytes, ApiError> {
    let json = serde_json::to_vec(&body);
    Ok(json.map_err(|error| ApiError::BadRequest(format!("cannot write the request as JSON: {error}")))?.into())
}

fn read(path: &str, accept: &'static str) -> Result<Request<Bytes>, ApiError> {
    Request::get(path).header(ACCEPT, accept).body(Bytes::new()).map_err(bad_path)
}

fn write(method: Method, path: &str, content_type: &'static str, body: Bytes) -> Result<Request<Bytes>, ApiError> {
    let request = Request::builder().method(method).uri(path).header(ACCEPT, JSON).header(CONTENT_TYPE, content_type);
    request.body(body).map_err(bad_path)
}

fn bad_path(error: http::Error) -> ApiError {
    ApiError::BadRequest(format!("cannot form the request's path: {error}"))
}
