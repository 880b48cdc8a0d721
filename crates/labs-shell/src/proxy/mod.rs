//! The proxy to web services on machines.
//!
//! A machine's pages run scripts of its learner's choosing, in the browser of whoever opens them. So:
//!
//! - No page is served from an address with a sign-in token in it. That only redirects, to a [`Ticket`].
//! - A script can use every cookie of its origin, whatever their paths. Where machines share an origin, staff therefore
//!   get no cookie, and their ticket stays in the path, where another machine's pages cannot guess it.
//! - With `Options::machine_domain`, each machine is an origin, and is served from no other.

mod address;
mod client;
mod rewrite;
mod ticket;
mod tls;

use std::sync::Arc;

use axum::BoxError;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{ACCEPT, AUTHORIZATION, CACHE_CONTROL, HOST, LOCATION, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use cookie::{Cookie, SameSite};
use futures::StreamExt as _;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;

use self::address::{Address, Door};
pub use self::client::Client;
use self::rewrite::{Rewrite, Service, TICKET_COOKIE, cookies};
use self::ticket::Ticket;
use crate::access::{Pass, Standing, bearer};
use crate::reply::Reply;
use crate::server::Server;
use crate::websocket;

/// A page can set cookies of the same name beside ours.
const MOST_COOKIES_TRIED: usize = 4;

/// A request that has been let in.
struct Visit {
    pass: Pass,
    /// What let it in.
    credential: String,
    /// The same if that was a ticket, and else a new one.
    ticket: String,
}

pub async fn serve(State(server): State<Arc<Server>>, request: Request) -> Result<Response, Reply> {
    let (door, address) = Address::parse(request.uri())?;
    let headers = request.headers();
    let host = request.uri().authority().map_or(text(headers, HOST.as_str()), |it| it.as_str()).to_owned();
    let visit = match &door {
        Door::Auth(credential) | Door::Path(credential) => enter(&server, &address, credential).await?,
        Door::Cookie => enter_by_cookie(&server, &address, headers, &host).await?,
    };
    let template = server.records.templates.find(&visit.pass.machine.spec.vm_template_id).await?;
    let template = template.ok_or_else(|| Reply::not_found("the machine's template does not exist"))?;
    let service = Service::of(&template, address.port)
        .map_err(|error| Reply::failure(format!("the template's `webinterfaces` cannot be read: {error}")))?;

    let own_host = server.options.machine_domain.as_ref().map(|domain| format!("{}.{domain}", address.machine));
    let elsewhere = own_host.as_ref().filter(|own| !own.eq_ignore_ascii_case(&host)).map(|own| format!("//{own}"));
    let may_have_cookie = elsewhere.is_none() && (own_host.is_some() || visit.pass.standing == Standing::Owner);
    let is_page = text(headers, ACCEPT.as_str()).starts_with("text/html");
    let status = if matches!(door, Door::Auth(_)) { StatusCode::FOUND } else { StatusCode::TEMPORARY_REDIRECT };

    let root = match door {
        // A WebSocket follows no redirect, and is no page.
        _ if websocket::is_asked_for(headers) && !is_page => address.root(),
        Door::Auth(_) if may_have_cookie => return to_cookie(status, &address, &visit.ticket),
        // Such a service links to `/p/...`, so its pages need the cookie. The UI's probe, which keeps none, is no page.
        Door::Path(_) if may_have_cookie && is_page && service.no_rewrite_root_path => {
            return to_cookie(status, &address, &visit.ticket);
        }
        Door::Cookie if elsewhere.is_none() => address.root(),
        Door::Path(given) if elsewhere.is_none() && given == visit.ticket => address.root_with(&given),
        _ => {
            let origin = elsewhere.unwrap_or_default();
            return redirect(status, format!("{origin}{}{}", address.root_with(&visit.ticket), address.rest), None);
        }
    };
    let rewrite = Rewrite { address: &address, service: &service, credential: &visit.credential, root, host: &host };
    forward(&server, visit.pass, &rewrite, request).await
}

/// `credential` is a ticket or a token.
async fn enter(server: &Server, address: &Address, credential: &str) -> Result<Visit, Reply> {
    let Server { records, tokens, gate, .. } = server;
    let now = Timestamp::now();
    let Some(ticket) = Ticket::parse(credential) else {
        let pass = gate.admit(gate.user(credential).await?, &address.machine).await?;
        pass.audit(&format!("the web service on port {}", address.port));
        let ticket = Ticket::issue(tokens, &pass.user, &pass.machine, pass.standing, now);
        return Ok(Visit { pass, credential: credential.to_owned(), ticket });
    };
    // From the caches alone, so that a stranger cannot make us ask the API server.
    let named = records.users.get(ticket.user).zip(records.machines.get(&address.machine));
    let (user, _) = named
        .filter(|(user, machine)| ticket.is_good(tokens, user, machine, now))
        .ok_or_else(|| Reply::forbidden("this link is out of date, or for another machine; open the service again"))?;
    let pass = gate.admit(user, &address.machine).await?;
    Ok(Visit { pass, credential: credential.to_owned(), ticket: credential.to_owned() })
}

async fn enter_by_cookie(server: &Server, address: &Address, headers: &HeaderMap, host: &str) -> Result<Visit, Reply> {
    // A browser adds the cookie to any site's requests, WebSockets included.
    let origin = headers.get(ORIGIN).map(|_| text(headers, "origin").split_once("://").unwrap_or_default().1);
    if origin.is_some_and(|origin| !origin.eq_ignore_ascii_case(host))
        && text(headers, "sec-fetch-site") != "same-origin"
    {
        return Err(Reply::forbidden("a page of another origin may not use this machine's cookie"));
    }
    let mut refusal = Reply::bad_request(format!("the cookie `{TICKET_COOKIE}` is missing; open the service again"));
    let offered: Vec<_> =
        cookies(headers).filter(|(name, _)| *name == TICKET_COOKIE).take(MOST_COOKIES_TRIED).collect();
    for (_, credential) in offered {
        match enter(server, address, credential).await {
            Ok(visit) => return Ok(visit),
            Err(reply) => refusal = reply,
        }
    }
    Err(refusal)
}

fn to_cookie(status: StatusCode, address: &Address, ticket: &str) -> Result<Response, Reply> {
    let cookie = Cookie::build((TICKET_COOKIE, ticket)).path(address.machine_root()).http_only(true).secure(true);
    // Partitioned, it is kept in the UI's frame even by a browser that blocks third-party cookies.
    let cookie = cookie.same_site(SameSite::None).partitioned(true).to_string();
    redirect(status, address.root() + &address.rest, Some(cookie))
}

fn redirect(status: StatusCode, location: String, cookie: Option<String>) -> Result<Response, Reply> {
    let response = Response::builder().status(status).header(LOCATION, location).header(CACHE_CONTROL, "no-store");
    let response = cookie.into_iter().fold(response, |response, cookie| response.header(SET_COOKIE, cookie));
    response.body(Body::empty()).map_err(Reply::bad_request)
}

async fn forward(server: &Server, pass: Pass, rewrite: &Rewrite<'_>, mut request: Request) -> Result<Response, Reply> {
    // The service's own credentials pass. Ours, which the UI adds to its probe, do not.
    let token = bearer(request.headers()).to_owned();
    let is_ours = !matches!(server.tokens.verify(&server.records, &token).await, Ok(None));
    if is_ours || rewrite.service.disable_authorization_header {
        request.headers_mut().remove(AUTHORIZATION);
    }
    rewrite.request(request.headers_mut());
    let is_websocket = websocket::is_asked_for(request.headers());
    let near = request.extensions_mut().remove::<OnUpgrade>().filter(|_| is_websocket);

    let Rewrite { address, service, .. } = rewrite;
    let path = rewrite.path(&address.rest);
    let sent = server.services.send(&pass.machine, (service.scheme(), address.port, &path), request);
    let mut response = pass.guard(sent).await??;
    rewrite.response(response.headers_mut());
    // The next hop's version is not the service's to choose.
    *response.version_mut() = Default::default();
    match (response.status(), near) {
        (StatusCode::SWITCHING_PROTOCOLS, Some(near)) => {
            let far = hyper::upgrade::on(&mut response);
            server.shutdown.spawn_cancellable(async move { drop(pass.guard(splice(near, far)).await) });
            Ok(response.map(|_| Body::empty()))
        }
        (StatusCode::SWITCHING_PROTOCOLS, None) => Err(crate::MachineError::NoService(address.port).into()),
        _ => Ok(response.map(|body| while_allowed(body, pass))),
    }
}

async fn splice(near: OnUpgrade, far: OnUpgrade) {
    if let Ok((near, far)) = tokio::try_join!(near, far) {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await;
    }
}

/// Ends in an error when access does, so that the part is not taken for the whole.
fn while_allowed(body: Incoming, pass: Pass) -> Body {
    let pieces = Body::new(body).into_data_stream();
    Body::from_stream(futures::stream::try_unfold((pieces, pass), |(mut pieces, pass)| async move {
        let piece = pass.guard(pieces.next()).await.map_err(|Reply(_, _, reason)| reason)?;
        Ok::<_, BoxError>(piece.transpose()?.map(|piece| (piece, (pieces, pass))))
    }))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
