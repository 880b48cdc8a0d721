//! What changes in a request on its way to a machine, and in the response on its way back.

use axum::http::header::{CONNECTION, COOKIE, HOST, LOCATION, ORIGIN, REFERER, REFERRER_POLICY, SET_COOKIE, UPGRADE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use cookie::Cookie;
use roadstead_api::hobbyfarm::{self, VirtualMachineTemplate};
use serde::Deserialize;

use super::address::Address;
use crate::websocket;

/// The cookie that holds a ticket.
pub const TICKET_COOKIE: &str = "jwt";

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// The starts of headers that speak for our whole origin, or to an ingress in front of it. `NEL`, for one, would have
/// the browser report every address on the origin, tokens and all.
const NOT_THE_MACHINES_TO_SAY: [&str; 8] = [
    "access-control-",
    "alt-svc",
    "clear-site-data",
    "nel",
    "report-to",
    "reporting-endpoints",
    "strict-transport-security",
    "x-accel-",
];
const WORKER_SCOPE: HeaderName = HeaderName::from_static("service-worker-allowed");

/// An entry of a template's `webinterfaces`.
#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    port: i64,
    protocol: String,
    pub no_rewrite_root_path: bool,
    rewrite_host_header: bool,
    rewrite_origin_header: bool,
    pub disable_authorization_header: bool,
}

impl Service {
    /// The first entry for `port`. A port that has none is served too, with every switch off.
    pub fn of(template: &VirtualMachineTemplate, port: u16) -> Result<Self, serde_json::Error> {
        let listed = template.spec.config_map.get("webinterfaces").filter(|text| !text.trim().is_empty());
        let Some(listed) = listed else { return Ok(Self::default()) };
        let services: Option<Vec<Self>> = hobbyfarm::from_value(serde_json::from_str(listed)?)?;
        Ok(services.into_iter().flatten().find(|service| service.port == i64::from(port)).unwrap_or_default())
    }

    pub fn scheme(&self) -> &'static str {
        if self.protocol.eq_ignore_ascii_case("https") { "https" } else { "http" }
    }
}

/// One request's way to a service.
pub struct Rewrite<'a> {
    pub address: &'a Address,
    pub service: &'a Service,
    /// The token or ticket that let it in.
    pub credential: &'a str,
    /// What comes before the service's own paths, as the browser sees them.
    pub root: String,
    /// The `Host` that the browser sent.
    pub host: &'a str,
}

impl Rewrite<'_> {
    /// What the service is asked for in place of `rest`. It never has the credential in it.
    pub fn path(&self, rest: &str) -> String {
        if self.service.no_rewrite_root_path { self.address.root() + rest } else { rest.to_owned() }
    }

    pub fn request(&self, headers: &mut HeaderMap) {
        let referer = headers.remove(REFERER).and_then(|referer| self.referer(referer.to_str().ok()?));
        let others =
            cookies(headers).filter(|(name, _)| *name != TICKET_COOKIE).map(|(name, it)| format!("{name}={it}"));
        let others = Some(others.collect::<Vec<_>>().join("; ")).filter(|cookies| !cookies.is_empty());
        set(headers, COOKIE, others);
        drop_hop_by_hop(headers);
        // An ingress may repeat the address, under a name such as `X-Original-URI`.
        remove_where(headers, |_, value| String::from_utf8_lossy(value.as_bytes()).contains(self.credential));
        set(headers, REFERER, referer);
        set(
            headers,
            HOST,
            Some(if self.service.rewrite_host_header { self.host.to_owned() } else { self.authority() }),
        );
        if self.service.rewrite_origin_header {
            set(headers, ORIGIN, Some(self.origin()));
        }
    }

    pub fn response(&self, headers: &mut HeaderMap) {
        drop_hop_by_hop(headers);
        remove_where(headers, |name, _| NOT_THE_MACHINES_TO_SAY.iter().any(|start| name.as_str().starts_with(start)));
        // A worker with a wider scope would see the tokens in other addresses.
        if headers.contains_key(WORKER_SCOPE) {
            set(headers, WORKER_SCOPE, Some(format!("{}/", self.root)));
        }
        // The address may hold a ticket.
        headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
        if let Some(location) = headers.get(LOCATION).and_then(|location| self.location(location.to_str().ok()?)) {
            set(headers, LOCATION, Some(location));
        }
        let cookies: Vec<_> = headers.get_all(SET_COOKIE).iter().filter_map(|cookie| self.confine(cookie)).collect();
        headers.remove(SET_COOKIE);
        headers.extend(cookies.into_iter().map(|cookie| (SET_COOKIE, cookie)));
    }

    fn authority(&self) -> String {
        format!("127.0.0.1:{}", self.address.port)
    }

    fn origin(&self) -> String {
        format!("{}://{}", self.service.scheme(), self.authority())
    }

    /// Kept, as the service would write it, only if it is one of the service's own pages. Jupyter checks it.
    fn referer(&self, referer: &str) -> Option<String> {
        let referer: Uri = referer.parse().ok()?;
        let rest = below(referer.path_and_query()?.as_str(), &self.root)
            .filter(|_| referer.authority().is_some_and(|it| it == self.host))?;
        let origin = match self.service.rewrite_host_header {
            true => format!("{}://{}", referer.scheme_str()?, self.host),
            false => self.origin(),
        };
        Some(origin + &self.path(rest))
    }

    /// `None` if it is relative, or leads to another site.
    fn location(&self, location: &str) -> Option<String> {
        let path = below(location, &self.origin()).unwrap_or(location);
        (path.starts_with('/') && !path.starts_with("//")).then(|| self.outer_path(path))
    }

    /// Where the browser finds what the service calls `path`.
    fn outer_path(&self, path: &str) -> String {
        match below(path, &self.address.root()) {
            Some(rest) => format!("{}{rest}", self.root),
            None if path.starts_with(&self.address.machine_root()) => path.to_owned(),
            None => format!("{}{path}", self.root),
        }
    }

    /// Keeps a service's cookie from being sent to other machines, and from replacing ours.
    fn confine(&self, cookie: &HeaderValue) -> Option<HeaderValue> {
        let mut cookie = Cookie::parse(cookie.to_str().ok()?).ok().filter(|cookie| cookie.name() != TICKET_COOKIE)?;
        cookie.unset_domain();
        if let Some(path) = cookie.path().filter(|path| path.starts_with('/')).map(|path| self.outer_path(path)) {
            cookie.set_path(path);
        }
        cookie.to_string().try_into().ok()
    }
}

/// The names and values of a request's cookies, as they were sent.
pub fn cookies(headers: &HeaderMap) -> impl Iterator<Item = (&str, &str)> {
    let lines = headers.get_all(COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='))
}

fn below<'a>(path: &'a str, root: &str) -> Option<&'a str> {
    path.strip_prefix(root).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
}

/// A WebSocket's handshake is the one thing about a hop that goes on to the next.
fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let is_websocket = websocket::is_asked_for(headers);
    let named = headers.get_all(CONNECTION).iter().filter_map(|line| line.to_str().ok()).flat_map(|it| it.split(','));
    let named: Vec<_> = named.map(|name| name.trim().to_ascii_lowercase()).collect();
    remove_where(headers, |name, _| HOP_BY_HOP.contains(&name.as_str()) || named.iter().any(|it| it == name.as_str()));
    if is_websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName, &HeaderValue) -> bool) {
    let unwanted = headers.iter().filter(|(name, value)| is_unwanted(name, value)).map(|(name, _)| name.clone());
    for name in unwanted.collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: Option<String>) {
    match value.and_then(|value| HeaderValue::try_from(value).ok()) {
        Some(value) => headers.insert(name, value),
        None => headers.remove(name),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What becomes of one header, written as `name: value`.
    fn rewritten(service: &Service, line: &str, apply: fn(&Rewrite, &mut HeaderMap)) -> Option<String> {
        let address = Address { machine: "vm".into(), port: 80, rest: "/".into() };
        let rewrite = Rewrite {
            root: address.root_with("TICKET"),
            address: &address,
            service,
            credential: "TICKET",
            host: "shell",
        };
        let (name, value) = line.split_once(": ").unwrap();
        let mut headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        apply(&rewrite, &mut headers);
        headers.get(name).map(|value| value.to_str().unwrap().to_owned())
    }

    #[test]
    fn a_request_loses_our_credentials_and_follows_the_switches() {
        let plain = Service::default();
        let switched = Service {
            no_rewrite_root_path: true,
            rewrite_host_header: true,
            rewrite_origin_header: true,
            ..Service::default()
        };
        let table = [
            (&plain, "cookie: a=1; jwt=TICKET; b=\"2=3\"", Some("a=1; b=\"2=3\"")),
            (&plain, "cookie: jwt=another", None),
            (&plain, "x-original-uri: /pa/TICKET/vm/80/", None),
            (&plain, "referer: https://shell/pa/TICKET/vm/80/a?b", Some("http://127.0.0.1:80/a?b")),
            (&switched, "referer: https://shell/pa/TICKET/vm/80/a", Some("https://shell/p/vm/80/a")),
            (&plain, "referer: https://shell/pa/other/vm2/80/", None),
            (&plain, "referer: https://ui/session?auth=token", None),
            (&plain, "host: shell", Some("127.0.0.1:80")),
            (&switched, "host: shell", Some("shell")),
            (&plain, "origin: https://shell", Some("https://shell")),
            (&switched, "origin: https://shell", Some("http://127.0.0.1:80")),
            (&plain, "upgrade: h2c", None),
            (&plain, "upgrade: WebSocket", Some("websocket")),
        ];
        for (service, line, expected) in table {
            assert_eq!(rewritten(service, line, |it, headers| it.request(headers)).as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn a_response_speaks_only_for_its_own_paths() {
        let table = [
            ("location: /lab?a", Some("/pa/TICKET/vm/80/lab?a")),
            ("location: /p/vm/80/lab", Some("/pa/TICKET/vm/80/lab")),
            ("location: /p/vm/8080/", Some("/p/vm/8080/")),
            ("location: http://127.0.0.1:80/lab", Some("/pa/TICKET/vm/80/lab")),
            ("location: lab/", Some("lab/")),
            ("location: //example.com/", Some("//example.com/")),
            ("set-cookie: a=1; Path=/; Domain=example.com", Some("a=1; Path=/pa/TICKET/vm/80/")),
            ("set-cookie: a=1; Path=/p/vm2/", Some("a=1; Path=/pa/TICKET/vm/80/p/vm2/")),
            ("set-cookie: a=\"1\"; HttpOnly", Some("a=\"1\"; HttpOnly")),
            ("set-cookie: jwt=mine", None),
            ("service-worker-allowed: /", Some("/pa/TICKET/vm/80/")),
            ("referrer-policy: unsafe-url", Some("same-origin")),
            ("nel: {}", None),
            ("access-control-allow-credentials: true", None),
        ];
        for (line, expected) in table {
            assert_eq!(
                rewritten(&Service::default(), line, |it, headers| it.response(headers)).as_deref(),
                expected,
                "{line}"
            );
        }
    }
}
