//! When certificates and tokens end. Nothing that is read here is ever quoted.

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use x509_parser::pem::Pem;

use super::report::{Finding, Mend};
use super::survey::Fields as _;
use crate::render::length;

/// Enough to act in, even if the first report falls in a holiday.
const NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

/// A finding if `end` is past or near. `subject` is a singular noun, with its article.
pub fn check(subject: &str, end: Timestamp, now: Timestamp, mend: Mend) -> Option<Finding> {
    match end.as_second() - now.as_second() {
        left @ ..=0 => Some(Finding::error(format!("{subject} expired {} ago", length(-left)), mend)),
        left if left < NOTICE.as_secs() => {
            Some(Finding::warning(format!("{subject} expires in {}", length(left)), mend))
        }
        _ => None,
    }
}

/// The end of each certificate that can be read in `encoded`, which is PEM in base64.
pub fn of_certificates(encoded: &str) -> Vec<Timestamp> {
    let text = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    let end = |block: Pem| Timestamp::from_second(block.parse_x509().ok()?.validity().not_after.timestamp()).ok();
    Pem::iter_from_buffer(&text).map_while(Result::ok).filter_map(end).collect()
}

/// The end of the client certificate or token of a kubeconfig, if it states one. An empty `context` is the current one.
pub fn of_kubeconfig(text: &str, context: &str) -> Option<Timestamp> {
    let kubeconfig: Value = serde_saphyr::from_str(text).ok()?;
    let name = if context.is_empty() { kubeconfig.text("/current-context") } else { context };
    let context = kubeconfig.items("/contexts").iter().find(|it| name.is_empty() || it["name"] == name)?;
    let user = &kubeconfig.items("/users").iter().find(|it| it["name"] == context["context"]["user"])?["user"];
    of_certificates(user.text("/client-certificate-data")).first().copied().or_else(|| of_token(user.text("/token")))
}

fn of_token(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()?).ok()
}

/// A certificate that ends on New Year's Day of `year`, as PEM in base64.
#[cfg(test)]
pub fn certificate(year: i32) -> String {
    let mut parameters = rcgen::CertificateParams::default();
    parameters.not_after = rcgen::date_time_ymd(year, 1, 1);
    BASE64_STANDARD.encode(parameters.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report::{Status, assert_finds};
    use super::*;

    #[test]
    fn the_credentials_of_the_chosen_context_are_dated() {
        let token = |claims: Value| format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        let cases = [
            (json!({"token": token(json!({"exp": 86_400}))}), Some("1970-01-02T00:00:00Z")),
            (json!({"client-certificate-data": certificate(2031)}), Some("2031-01-01T00:00:00Z")),
            (json!({"token": token(json!({"sub": "for ever"}))}), None),
            (json!({"token": token(json!({"exp": i64::MAX}))}), None),
            (json!({"token": "opaque", "client-certificate-data": "LS0tLS1CRUdJTg=="}), None),
        ];
        for (user, expected) in cases {
            let kubeconfig = json!({
                "current-context": "b",
                "contexts": [{"name": "a", "context": {"user": "other"}}, {"name": "b", "context": {"user": "mine"}}],
                "users": [{"name": "other", "user": {}}, {"name": "mine", "user": user}],
            });
            let end = |context| of_kubeconfig(&kubeconfig.to_string(), context).map(|end| end.to_string());
            assert_eq!((end("").as_deref(), end("a")), (expected, None), "{kubeconfig}");
        }
        assert_eq!(of_kubeconfig("users: [", ""), None);
    }

    #[test]
    fn an_end_is_a_warning_when_near_and_an_error_when_past() {
        let cases: [(i64, &[(Status, &str)]); 3] =
            [(-2, &[(Status::Error, "expired 2d ago")]), (13, &[(Status::Warning, "expires in 13d")]), (15, &[])];
        for (days, expected) in cases {
            let end = Timestamp::from_second(days * 86_400).unwrap();
            let found = check("It", end, Timestamp::UNIX_EPOCH, Mend::new("Renew it"));
            assert_finds(&days.to_string(), found.as_slice(), expected);
        }
    }
}
