//! Limits on guessing, and on the work that a stranger can cause. Each replica counts by itself.
//!
//! A whole class often shares one address, with its guesser in it. So only failures are counted against an address,
//! and an address that has used up its failures is still let in wherever that tells a guesser nothing new.

mod rate;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::rate::Rate;
use crate::server::{Refusal, Result};

/// How many requests may wait for bcrypt: in all, and from one address.
const MOST_WAITING: usize = 2000;
const MOST_WAITING_AT_AN_ADDRESS: usize = 1000;
/// The failures that each account is allowed at an address that has used up its own.
const FAILURES_UNDER_SUSPICION: u32 = 3;

pub struct Limits {
    wrong_passwords_of_account: Rate,
    wrong_passwords_at_address: Rate,
    wrong_codes_of_user: Rate,
    wrong_codes_at_address: Rate,
    /// Has no token for a code that has lately worked at an address.
    proven_codes: Rate,
    registrations: Rate,
    waiting: Arc<Semaphore>,
    lines: Mutex<HashMap<IpAddr, Weak<Semaphore>>>,
}

impl Default for Limits {
    fn default() -> Self {
        let rate = |burst, seconds| Rate::new(burst, Duration::from_secs(seconds));
        Self {
            wrong_passwords_of_account: rate(10, 30),
            wrong_passwords_at_address: rate(300, 2),
            wrong_codes_of_user: rate(20, 60),
            wrong_codes_at_address: rate(100, 10),
            proven_codes: rate(1, 12 * 3600),
            registrations: rate(1000, 5),
            waiting: Arc::new(Semaphore::new(MOST_WAITING)),
            lines: Mutex::default(),
        }
    }
}

/// What a typed code turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Code {
    Unknown,
    /// An organiser chose it, so it can be guessed.
    Shared,
    OneTime,
}

/// Leave to hash or check a password.
pub struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Limits {
    /// Counts a try at a password as a failure until it has ended, so that tries at once cannot outrun the limit.
    pub fn try_password(&self, address: IpAddr, email: &str, account_exists: bool) -> Result<()> {
        let (now, key) = (Instant::now(), (address, email.to_lowercase()));
        let taken = match self.wrong_passwords_at_address.check(address, now) {
            Ok(()) => self.wrong_passwords_of_account.take(key, now),
            Err(_) if account_exists => self.wrong_passwords_of_account.take_within(FAILURES_UNDER_SUSPICION, key, now),
            Err(wait) => return Err(Refusal::too_many("too many failed sign-ins from your address", wait)),
        };
        taken.map_err(|wait| Refusal::too_many("too many failed sign-ins to this account from your address", wait))
    }

    pub fn end_password_try(&self, address: IpAddr, email: &str, was_right: bool) {
        match was_right {
            true => self.wrong_passwords_of_account.give_back((address, email.to_lowercase())),
            false => _ = self.wrong_passwords_at_address.take(address, Instant::now()),
        }
    }

    /// Past the limit a right code is refused like a wrong one, or the refusal would tell them apart.
    pub fn try_code(&self, address: IpAddr, user: Option<&str>, code: &str, found: Code) -> Result<()> {
        let now = Instant::now();
        if found == Code::OneTime {
            return Ok(());
        }
        if let Some(user) = user {
            let checked = self.wrong_codes_of_user.check(user, now);
            checked.map_err(|wait| Refusal::too_many("you have tried too many unknown access codes", wait))?;
        }
        if found == Code::Shared && self.proven_codes.check((address, code), now).is_err() {
            return Ok(());
        }
        let checked = self.wrong_codes_at_address.check(address, now);
        checked.map_err(|wait| Refusal::too_many("too many unknown access codes from your address", wait))?;
        if found == Code::Shared {
            _ = self.proven_codes.take((address, code), now);
        } else {
            _ = self.wrong_codes_at_address.take(address, now);
            _ = user.map(|user| self.wrong_codes_of_user.take(user, now));
        }
        Ok(())
    }

    pub fn try_registration(&self, address: IpAddr, code: &str) -> Result<()> {
        let taken = self.registrations.take((address, code), Instant::now());
        taken.map_err(|wait| Refusal::too_many("too many registrations with this code from your address", wait))
    }

    /// Waits in the address's own line, so that a class of hundreds does not keep anyone elsewhere waiting.
    pub async fn password_turn(&self, address: IpAddr) -> Result<Turn> {
        let busy = || Refusal::too_many("too many sign-ins are waiting", Duration::from_secs(10));
        let place = self.waiting.clone().try_acquire_owned().map_err(|_| busy())?;
        let line = self.line(address).ok_or_else(busy)?;
        Ok(Turn { _permits: [place, line.acquire_owned().await.map_err(|_| busy())?] })
    }

    fn line(&self, address: IpAddr) -> Option<Arc<Semaphore>> {
        let mut lines = self.lines.lock();
        if let Some(line) = lines.get(&address).and_then(Weak::upgrade) {
            return (Arc::strong_count(&line) <= MOST_WAITING_AT_AN_ADDRESS).then_some(line);
        }
        let line = Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
        lines.retain(|_, line| line.strong_count() > 0);
        lines.insert(address, Arc::downgrade(&line));
        Some(line)
    }
}

/// The nearest address on a request's way that is no trusted proxy. An IPv6 network of 64 bits counts as one.
pub fn client(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let forwarded = headers.get_all("x-forwarded-for").into_iter().rev();
    let mut hops = forwarded.flat_map(|header| header.to_str().unwrap_or_default().rsplit(',')).map(str::trim);
    let read = |hop: &str| hop.parse().ok().or_else(|| hop.parse::<SocketAddr>().ok().map(|it| it.ip()));
    let mut address = peer.to_canonical();
    if trusted.is_empty() && headers.contains_key("x-forwarded-for") {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!("all callers behind the proxy {peer} share its limits; see `--http-trusted-proxies`")
        });
    }
    while trusted.iter().any(|network| network.contains(&address))
        && let Some(hop) = hops.next().and_then(read)
    {
        address = hop.to_canonical();
    }
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt as _;

    use super::*;

    const CLASS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));
    const ELSEWHERE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 2));

    #[test]
    fn a_class_gets_in_at_once_beside_its_guesser() {
        let limits = Limits::default();
        limits.try_code(CLASS, None, "class", Code::Shared).unwrap();
        for guess in (0..5000).map(|guess| guess.to_string()) {
            _ = limits.try_code(CLASS, None, &guess, Code::Unknown);
            for (email, exists) in [("admin", true), (&guess, false)] {
                _ = limits.try_password(CLASS, email, exists).map(|()| limits.end_password_try(CLASS, email, false));
            }
        }
        assert!(
            limits.try_password(CLASS, "ADMIN", true).is_err() && limits.try_password(CLASS, "new", false).is_err()
        );
        assert!(limits.try_code(CLASS, None, "another-class", Code::Shared).is_err());
        assert!(limits.try_password(ELSEWHERE, "admin", true).is_ok());
        for learner in 0..500 {
            limits.try_code(CLASS, None, "class", Code::Shared).unwrap();
            limits.try_code(CLASS, None, "abcd-efgh-ijkl", Code::OneTime).unwrap();
            limits.try_registration(CLASS, "class").unwrap();
            limits.try_password(CLASS, &format!("learner-{learner}"), true).unwrap();
        }
    }

    #[test]
    fn right_passwords_are_not_counted() {
        let limits = Limits::default();
        for _ in 0..100 {
            limits.try_password(CLASS, "ada", true).unwrap();
            limits.end_password_try(CLASS, "ada", true);
        }
    }

    #[test]
    fn a_full_line_keeps_nobody_elsewhere_waiting() {
        let limits = Limits::default();
        let mut line: Vec<_> = (0..MOST_WAITING_AT_AN_ADDRESS).map(|_| Box::pin(limits.password_turn(CLASS))).collect();
        let turns: Vec<_> = line.iter_mut().filter_map(|waiting| waiting.now_or_never()).collect();
        assert!(turns.iter().all(Result::is_ok));
        assert!(limits.password_turn(CLASS).now_or_never().unwrap().is_err());
        assert!(limits.password_turn(ELSEWHERE).now_or_never().unwrap().is_ok());
        drop((line, turns));
        assert!(limits.password_turn(CLASS).now_or_never().unwrap().is_ok());
    }

    #[test]
    fn only_trusted_proxies_are_believed() {
        let table = [
            ("192.0.2.9", "192.0.2.1", "192.0.2.9"),
            ("10.0.0.1", "192.0.2.7, 192.0.2.1:80, 10.0.0.2", "192.0.2.1"),
            ("::ffff:10.0.0.1", "2001:db8::5", "2001:db8::"),
            ("10.0.0.1", "192.0.2.7, nonsense", "10.0.0.1"),
        ];
        for (peer, forwarded, expected) in table {
            let mut headers = HeaderMap::new();
            headers.insert("x-forwarded-for", forwarded.parse().unwrap());
            let found = client(peer.parse().unwrap(), &headers, &["10.0.0.0/8".parse().unwrap()]);
            assert_eq!(found.to_string(), expected);
        }
    }
}
