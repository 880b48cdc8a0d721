//! Passwords, as bcrypt hashes that HobbyFarm can read too.

use std::sync::Arc;

use tokio::sync::Semaphore;

const COST: u32 = 10;
/// bcrypt reads no further.
const LONGEST: usize = 72;
/// A stored hash says how hard it is to check, and each step doubles that.
const HIGHEST_COST: u32 = 16;

/// Why a password cannot be set.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PasswordError {
    /// There is none.
    #[error("the password is empty")]
    Empty,
    /// Its end would not count.
    #[error("the password is longer than {LONGEST} bytes")]
    TooLong,
    /// The work did not finish.
    #[error("the password could not be hashed")]
    Failed,
}

/// Hashes and checks passwords off the async threads, a few at a time, so that sign-ins starve no other request.
#[derive(Clone)]
pub struct Passwords(Arc<Semaphore>);

impl Default for Passwords {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self(Arc::new(Semaphore::new(cores.div_ceil(2))))
    }
}

impl Passwords {
    /// What to store for `password`.
    pub async fn hash(&self, password: &str) -> Result<String, PasswordError> {
        let password = match password.len() {
            0 => return Err(PasswordError::Empty),
            1..=LONGEST => password.to_owned(),
            _ => return Err(PasswordError::TooLong),
        };
        let parts = self.run(move || bcrypt::hash_with_result(password, COST).ok()).await;
        Ok(parts.ok_or(PasswordError::Failed)?.format_for_version(bcrypt::Version::TwoA))
    }

    /// Whether `password` is the one that `hash` was made from. With no usable hash it takes as long, and is false.
    pub async fn verify(&self, password: &str, hash: Option<&str>) -> bool {
        let is_usable = |hash: &&str| hash.parse::<bcrypt::HashParts>().is_ok_and(|it| it.get_cost() <= HIGHEST_COST);
        let (password, hash) = (password.to_owned(), hash.filter(is_usable).map(str::to_owned));
        let check = move || match hash {
            Some(hash) => bcrypt::verify(password, &hash).ok(),
            None => bcrypt::hash(password, COST).ok().map(|_| false),
        };
        self.run(check).await == Some(true)
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Option<T> + Send + 'static) -> Option<T> {
        // The work keeps its turn even if the client hangs up.
        let turn = self.0.clone().acquire_owned().await.ok()?;
        tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_password_matches_its_hash() {
        let passwords = Passwords::default();
        let hash = passwords.hash("pässword").await.unwrap();
        assert!(hash.starts_with("$2a$10$"));
        assert!(passwords.verify("pässword", Some(&hash)).await);
        for (password, hash) in [("password", Some(&*hash)), ("", Some("")), ("plain", Some("plain")), ("", None)] {
            assert!(!passwords.verify(password, hash).await);
        }
        assert_eq!(passwords.hash("").await, Err(PasswordError::Empty));
        assert_eq!(passwords.hash(&"a".repeat(73)).await, Err(PasswordError::TooLong));
    }
}
