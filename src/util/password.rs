//! The hashes of the listener's passwords.

use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use argon2::{Algorithm, Argon2, Params, Version};

/// Less memory and more passes than Argon2's default, for a small machine.
const MEMORY_KIB: u32 = 7168;
const PASSES: u32 = 5;
const MAX_MEMORY_KIB: u32 = 64 << 10;

pub(crate) fn hash(password: &[u8]) -> Result<String, String> {
    let params = Params::new(MEMORY_KIB, PASSES, 1, None).map_err(|error| error.to_string())?;
    let hash = Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_password(password);
    hash.map(|hash| hash.to_string()).map_err(|error| error.to_string())
}

/// Whether `text` is a complete Argon2 hash that takes no more than [`MAX_MEMORY_KIB`] to verify.
pub(crate) fn is_hash(text: &str) -> bool {
    let Ok(parsed) = PasswordHash::new(text) else { return false };
    if !text.starts_with("$argon2") || parsed.hash.is_none() {
        return false;
    }
    Params::try_from(&parsed).is_ok_and(|params| params.m_cost() <= MAX_MEMORY_KIB)
}

/// Argon2 is slow by design, so call this on a thread that may block.
pub(crate) fn verify(password: &[u8], hash: &str) -> bool {
    PasswordHash::new(hash).is_ok_and(|hash| Argon2::default().verify_password(password, &hash).is_ok())
}
