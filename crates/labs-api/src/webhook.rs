//! The two webhooks: one guards Settings that are written with kubectl, and one converts Users between versions.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use roadstead_api::hobbyfarm::names::SETTING_SCOPE_LABEL;
use roadstead_api::hobbyfarm::{self, GROUP, Setting};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::{Hook, Resource, Rights};
use serde_json::{Value, json};

use crate::property;

/// The name of the settings webhook, and of the configuration that HobbyFarm registers it in.
pub const NAME: &str = "settings.hobbyfarm.io";

const VALIDATION_PATH: &str = "/validation/hobbyfarm.io/v1/settings";
/// Our definition of User needs no conversion. HobbyFarm's calls this for as long as it is installed.
const CONVERSION_PATH: &str = "/conversion/users.hobbyfarm.io";

/// The routes, for the TLS server. They read no cache, so they can answer while the caches wait for a conversion.
pub fn router(records: Records) -> Router {
    Router::new().route(VALIDATION_PATH, post(validate)).route(CONVERSION_PATH, post(convert)).with_state(records)
}

/// What the API server is to send there.
pub fn hooks(namespace: &str) -> Vec<Hook> {
    let match_labels = Some([("kubernetes.io/metadata.name".to_owned(), namespace.to_owned())].into());
    vec![Hook {
        name: NAME.to_owned(),
        path: VALIDATION_PATH.to_owned(),
        rules: vec![Hook::rule(Resource::of::<Setting>(), &["CREATE", "UPDATE"])],
        namespace_selector: Some(LabelSelector { match_labels, ..LabelSelector::default() }),
        ..Hook::default()
    }]
}

/// What [`router`] needs.
pub fn rights(namespace: &str) -> Rights {
    Rights::new().allow_group(GROUP, &["scopes"], &["get"]).within(namespace)
}

async fn validate(State(records): State<Records>, Json(review): Json<Value>) -> Result<Json<Value>, Malformed> {
    let request = request(&review)?;
    let response = match judge(&records, request).await {
        Ok(()) => json!({"uid": request["uid"], "allowed": true}),
        Err(reason) => json!({"uid": request["uid"], "allowed": false, "status": {"code": 400, "message": reason}}),
    };
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

async fn judge(records: &Records, request: &Value) -> Result<(), String> {
    let read = |field: &str| hobbyfarm::from_value::<Option<Setting>>(request[field].clone());
    let unreadable = |error| format!("cannot read the Setting: {error}");
    let Some(new) = read("object").map_err(unreadable)? else { return Ok(()) };
    let scope = new.label(SETTING_SCOPE_LABEL);
    if let Some(old) = read("oldObject").map_err(unreadable)? {
        if (&old.property.data_type, &old.property.value_type) != (&new.property.data_type, &new.property.value_type) {
            return Err(
                "`dataType` and `valueType` cannot be changed; delete the Setting and create it anew".to_owned()
            );
        }
        // One that was stored while nothing checked it can still lose a finalizer.
        if (&old.value, &old.property, old.label(SETTING_SCOPE_LABEL)) == (&new.value, &new.property, scope) {
            return Ok(());
        }
    }
    let unreachable = |error| format!("cannot look for the Scope `{scope}`: {error}");
    if !scope.is_empty() && records.scopes.fresh(scope).await.map_err(unreachable)?.is_none() {
        return Err(format!("the label `{SETTING_SCOPE_LABEL}` names `{scope}`, and there is no such Scope"));
    }
    property::check(&new.property, &new.value)
}

/// The versions differ only in fields that the API server prunes.
async fn convert(Json(review): Json<Value>) -> Result<Json<Value>, Malformed> {
    let request = request(&review)?;
    let wanted = &request["desiredAPIVersion"];
    let convert = |user: &Value| {
        let mut user = user.as_object()?.clone();
        user.insert("apiVersion".to_owned(), wanted.clone());
        match wanted.as_str()? {
            "hobbyfarm.io/v1" => user.insert("admin".to_owned(), false.into()),
            "hobbyfarm.io/v2" => user.remove("admin"),
            _ => return None,
        };
        Some(user)
    };
    let converted: Option<Vec<_>> = request["objects"].as_array().into_iter().flatten().map(convert).collect();
    let result = match converted {
        Some(_) => json!({"status": "Success"}),
        None => json!({"status": "Failure", "message": format!("cannot convert these objects to Users of {wanted}")}),
    };
    let response = json!({"uid": request["uid"], "convertedObjects": converted, "result": result});
    Ok(Json(json!({"apiVersion": review["apiVersion"], "kind": "ConversionReview", "response": response})))
}

type Malformed = (StatusCode, &'static str);

fn request(review: &Value) -> Result<&Value, Malformed> {
    review.get("request").filter(|it| it.is_object()).ok_or((StatusCode::BAD_REQUEST, "the review has no `request`"))
}
