//! The Content-Security-Policy: scripts from this origin alone, and no more else than the pages use.

use std::collections::BTreeSet;

const ALWAYS: &str = "default-src 'none'; script-src 'self'; font-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

/// With labs on, `shells` are the hosts of its shell servers, and `own` is the host that the page was asked of.
pub fn policy(shells: Option<BTreeSet<String>>, own: &str) -> String {
    let Some(mut shells) = shells else {
        return format!("{ALWAYS}; style-src 'self'; img-src 'self' data:; connect-src 'self'");
    };
    // An Environment's host is an organiser's text, and must not add directives of its own.
    shells.retain(|host| is_host(host) && !host.eq_ignore_ascii_case(own));
    let sources = |schemes: &[&str]| -> String {
        shells.iter().flat_map(|host| schemes.iter().map(move |scheme| format!(" {scheme}://{host}"))).collect()
    };
    // `http` admits `https` too, and `ws` admits `wss`.
    let (calls, frames) = (sources(&["http", "ws"]), sources(&["http"]));
    let frames = if frames.is_empty() { " 'none'" } else { &frames };
    // The terminal and diagrams write style elements, and steps show pictures from anywhere.
    format!(
        "{ALWAYS}; style-src 'self' 'unsafe-inline'; img-src 'self' data: https:; connect-src 'self'{calls}; \
         frame-src{frames}"
    )
}

fn is_host(text: &str) -> bool {
    let name = text.strip_prefix("*.").unwrap_or(text);
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(hosts: &[&str]) -> String {
        policy(Some(hosts.iter().map(|&host| host.to_owned()).collect()), "console.test")
    }

    #[test]
    fn frames_and_sockets_reach_only_the_shell_servers() {
        assert!(with(&["shell.test:8001", "*.machines.test"]).ends_with(
            "connect-src 'self' http://*.machines.test ws://*.machines.test http://shell.test:8001 \
             ws://shell.test:8001; frame-src http://*.machines.test http://shell.test:8001"
        ));
    }

    #[test]
    fn a_host_that_is_none_or_is_the_consoles_own_is_left_out() {
        for host in ["", "*", "a; script-src *", "a b", "a,b", "a\nb", "Console.test"] {
            assert!(with(&[host]).ends_with("connect-src 'self'; frame-src 'none'"), "{host:?}");
        }
    }

    #[test]
    fn without_labs_nothing_is_inline_or_foreign() {
        let policy = policy(None, "console.test");
        assert!(policy.contains("script-src 'self';") && !policy.contains("unsafe") && !policy.contains("http"));
    }
}
