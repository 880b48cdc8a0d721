//! Tickets: what a machine's pages get to see in place of a sign-in token.
//!
//! A ticket opens the web services of one machine, while it stays in the same hands, and nothing else. Every replica
//! can check it. It reads `USER~EXPIRY~SIGNATURE`.

use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use ring::hmac;
use roadstead_api::hobbyfarm::{User, VirtualMachine};
use roadstead_labs_core::Meta as _;
use roadstead_labs_core::accounts::Tokens;

use crate::access::Standing;

/// A page cannot renew the ticket in its own address, so the owner's must last through a day's class.
const OWNER_LIFETIME: Duration = Duration::from_secs(8 * 3600);
const STAFF_LIFETIME: Duration = Duration::from_secs(30 * 60);
/// Tickets that are issued within the same so many seconds are equal, so that a reload finds the browser's cache.
const GRAIN: i64 = 300;

pub struct Ticket<'a> {
    pub user: &'a str,
    expiry: i64,
    signature: &'a str,
}

impl<'a> Ticket<'a> {
    pub fn issue(tokens: &Tokens, user: &User, machine: &VirtualMachine, standing: Standing, now: Timestamp) -> String {
        let lifetime = if standing == Standing::Owner { OWNER_LIFETIME } else { STAFF_LIFETIME };
        let expiry = now.as_second().saturating_add_unsigned(lifetime.as_secs()) / GRAIN * GRAIN;
        let signature = hmac::sign(&key(tokens, user), message(machine, expiry).as_bytes());
        format!("{}~{expiry}~{}", user.name(), BASE64_URL_SAFE_NO_PAD.encode(signature))
    }

    /// `None` for what does not have the form of a ticket, such as a token.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (user, rest) = text.split_once('~')?;
        let (expiry, signature) = rest.split_once('~')?;
        Some(Self { user, expiry: expiry.parse().ok()?, signature })
    }

    pub fn is_good(&self, tokens: &Tokens, user: &User, machine: &VirtualMachine, now: Timestamp) -> bool {
        let signature = BASE64_URL_SAFE_NO_PAD.decode(self.signature).unwrap_or_default();
        now.as_second() < self.expiry
            && hmac::verify(&key(tokens, user), message(machine, self.expiry).as_bytes(), &signature).is_ok()
    }
}

fn key(tokens: &Tokens, user: &User) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, &tokens.key("ticket", user))
}

fn message(machine: &VirtualMachine, expiry: i64) -> String {
    [machine.uid(), &machine.spec.vm_claim_id, &machine.spec.user, &expiry.to_string()].join("\0")
}

#[cfg(test)]
mod tests {
    use roadstead_labs_core::accounts::new_user;

    use super::*;

    #[test]
    fn a_ticket_is_for_one_user_on_one_machine_for_a_time() {
        let machine = |uid: &str, claim: &str| {
            let mut machine = VirtualMachine::default();
            (machine.metadata.uid, machine.spec.vm_claim_id) = (Some(uid.into()), claim.into());
            machine
        };
        let (tokens, ada, now) = (Tokens::from_secret(b"one"), new_user("ada", "hash".into()), Timestamp::now());
        let text = Ticket::issue(&tokens, &ada, &machine("a", "claim"), Standing::Staff, now);
        let ticket = Ticket::parse(&text).unwrap();

        assert!(ticket.is_good(&tokens, &ada, &machine("a", "claim"), now + STAFF_LIFETIME / 2));
        assert!(!ticket.is_good(&tokens, &ada, &machine("a", "claim"), now + STAFF_LIFETIME));
        assert!(!ticket.is_good(&tokens, &ada, &machine("b", "claim"), now));
        assert!(!ticket.is_good(&tokens, &ada, &machine("a", "next"), now));
        assert!(!ticket.is_good(&tokens, &new_user("bob", "hash".into()), &machine("a", "claim"), now));
        assert!(!ticket.is_good(&tokens, &new_user("ada", "new".into()), &machine("a", "claim"), now));
        assert!(!Ticket { expiry: i64::MAX, ..ticket }.is_good(&tokens, &ada, &machine("a", "claim"), now));
    }
}
