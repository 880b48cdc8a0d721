//! Asking on another's behalf, for a caller that authenticates people itself, as the console does.
//!
//! Kubernetes' own impersonation would let that caller do anything, anywhere, as anybody. This is narrower: a verb that
//! means nothing to the API server, and that only Roadstead's live API and webhooks honour.

use axum::{
    Router,
    extract::Request,
    middleware::{self, Next},
};
use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use roadstead_api::live;
use roadstead_runtime::{Resource, Rights};
use serde_json::{Value, json};

use crate::{Action, Identity, Reviewer, Verdict, front_proxy::refusal};

/// On an edit: the [`Identity`] that it is made for, as JSON. The webhook that reads it takes it off.
pub const ANNOTATION: &str = "roadstead.dev/on-behalf-of";

/// In a query, where the API server's audit log records it.
const PARAMETER: &str = "onBehalfOf=";
const VERB: &str = "act-for";
const USERS: Resource = Resource::cluster_scoped(live::GROUP, live::VERSION, "users", "User");

/// What it takes to be believed.
pub fn rights() -> Rights {
    Rights::new().allow(&USERS, &[VERB])
}

/// The part of a query that asks on behalf of `user`.
pub fn query(user: &Identity) -> String {
    format!("{PARAMETER}{}", utf8_percent_encode(&json!(user).to_string(), NON_ALPHANUMERIC))
}

/// Lets handlers of `router` take the person named by [`query`] for the caller. Put the front proxy's check around it.
pub fn honour(reviewer: Reviewer, router: Router) -> Router {
    router.route_layer(middleware::from_fn(move |mut request: Request, next: Next| {
        let (reviewer, caller) = (reviewer.clone(), request.extensions().get::<Identity>().cloned());
        let claim = request.uri().query().unwrap_or_default().split('&').find_map(|it| it.strip_prefix(PARAMETER));
        let claim = claim.map(|claim| percent_decode_str(claim).decode_utf8_lossy().into_owned());
        async move {
            if let Some((caller, claim)) = caller.zip(claim) {
                match believe(&reviewer, &caller, &claim).await {
                    Ok(user) => request.extensions_mut().insert(user),
                    Err((code, message)) => return refusal(code, &message),
                };
            }
            next.run(request).await
        }
    }))
}

/// Whose rights an admission request is to be judged by: the `caller`'s, or those of the person in [`ANNOTATION`].
///
/// Nobody creates an object or edits its spec for another, so a delegate can only repeat work that is already there.
pub async fn requester(reviewer: &Reviewer, caller: Identity, object: &Value, old: &Value) -> Result<Identity, String> {
    let [claim, earlier] = [object, old].map(|it| it["metadata"]["annotations"][ANNOTATION].as_str());
    // One that was stored while webhooks were off is no claim of this caller's.
    match claim.filter(|_| claim != earlier && object["spec"] == old["spec"]) {
        Some(claim) => believe(reviewer, &caller, claim).await.map_err(|(_, message)| message),
        None => Ok(caller),
    }
}

async fn believe(reviewer: &Reviewer, caller: &Identity, claim: &str) -> Result<Identity, (StatusCode, String)> {
    match reviewer.may(caller, &Action::new(VERB, &USERS)).await {
        Ok(Verdict::Allowed) => {}
        Ok(Verdict::Denied(message)) => return Err((StatusCode::FORBIDDEN, message)),
        Err(error) => {
            return Err((StatusCode::SERVICE_UNAVAILABLE, format!("cannot check the caller's rights: {error}")));
        }
    }
    let user = serde_json::from_str(claim).ok().filter(|user: &Identity| !user.username.is_empty());
    user.ok_or_else(|| (StatusCode::BAD_REQUEST, "the person to act for must be JSON with a `username`".to_owned()))
}
