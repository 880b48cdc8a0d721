//! The three forms of a web service's address.

use axum::http::Uri;

use crate::reply::Reply;

/// How a request proves who is asking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Door {
    /// `/auth/TOKEN/p/MACHINE/PORT/REST`
    Auth(String),
    /// `/pa/TOKEN/MACHINE/PORT/REST`, or the same with a ticket
    Path(String),
    /// `/p/MACHINE/PORT/REST`
    Cookie,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub machine: String,
    pub port: u16,
    /// The service's own path from its first slash, and the query, as they were sent.
    pub rest: String,
}

impl Address {
    pub fn parse(uri: &Uri) -> Result<(Door, Self), Reply> {
        let unknown = || Reply::not_found("a web service's address ends in `MACHINE/PORT/PATH`");
        let mut segments = uri.path().split('/').skip(1);
        let mut next = || segments.next().ok_or_else(unknown);
        let door = match next()? {
            "p" => Door::Cookie,
            "pa" => Door::Path(next()?.to_owned()),
            _ => match (next()?, next()?) {
                (token, "p") => Door::Auth(token.to_owned()),
                _ => return Err(Reply::bad_request("`/auth/TOKEN/` leads only to `p/MACHINE/PORT/PATH`")),
            },
        };
        let (machine, port) = (next()?, next()?);
        let path: Vec<_> = segments.collect();

        // The name goes into redirects, host names and the paths of cookies.
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-')
        };
        if path.is_empty() || !machine.split('.').all(is_label) {
            return Err(unknown());
        }
        let number = port.parse().ok().filter(|number: &u16| *number > 0 && number.to_string() == port);
        let port = number.ok_or_else(|| Reply::bad_request("the port must be a number from 1 to 65535"))?;
        // A browser would resolve these in a redirect, and arrive somewhere else.
        if path.iter().flat_map(|it| it.split('\\')).any(|it| it.to_lowercase().replace("%2e", ".") == "..") {
            return Err(Reply::bad_request("the path may not have `..` in it"));
        }
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok((door, Self { machine: machine.to_owned(), port, rest: format!("/{}{query}", path.join("/")) }))
    }

    /// What all of the machine's addresses start with, where a cookie is the proof.
    pub fn machine_root(&self) -> String {
        format!("/p/{}/", self.machine)
    }

    /// What comes before [`rest`](Self::rest), where a cookie is the proof.
    pub fn root(&self) -> String {
        format!("/p/{}/{}", self.machine, self.port)
    }

    /// The same, where the path holds the proof.
    pub fn root_with(&self, ticket: &str) -> String {
        format!("/pa/{ticket}/{}/{}", self.machine, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_leads_to_the_same_place() {
        let doors = [("/p", Door::Cookie), ("/pa/t", Door::Path("t".into())), ("/auth/t/p", Door::Auth("t".into()))];
        for (start, door) in doors {
            for rest in ["/", "/a//b%2Fc/?q=%20/..", "/..."] {
                let address = Address { machine: "vm-1".into(), port: 80, rest: rest.into() };
                assert_eq!(
                    Address::parse(&format!("{start}/vm-1/80{rest}").parse().unwrap()),
                    Ok((door.clone(), address))
                );
            }
        }
    }

    #[test]
    fn what_could_lead_elsewhere_is_refused() {
        let table = [
            ("/p/vm/80", 404),
            ("/p//80/", 404),
            ("/p/../80/", 404),
            ("/p/vm;Path=/80/", 404),
            ("/p/vm/0/", 400),
            ("/p/vm/080/", 400),
            ("/p/vm/65536/", 400),
            ("/p/vm/80/../../other/80/", 400),
            ("/p/vm/80/%2E./", 400),
            ("/auth/t//example.com/", 400),
            ("/auth/t/shell/healthz", 400),
        ];
        for (path, status) in table {
            assert_eq!(Address::parse(&path.parse().unwrap()).unwrap_err().0, status, "{path}");
        }
    }
}
