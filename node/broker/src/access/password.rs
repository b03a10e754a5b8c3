//! Passwords, which are kept only as hashes.

use std::fmt;

use bytes::Bytes;
use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

pub const SALT_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hashing {
    Sha256,
    Sha512,
    /// Users from before RabbitMQ 3.6 still have it.
    Md5,
}

/// `salt | hash(salt | password)`, as RabbitMQ stores it, so that definitions carry over in both directions.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    pub hashing: Hashing,
    /// Empty for a user who has no password, and so cannot log in with one.
    pub salted: Bytes,
}

impl PasswordHash {
    pub fn new(hashing: Hashing, salt: [u8; SALT_BYTES], password: &[u8]) -> Self {
        let input = [&salt, password].concat();
        let digest = match hashing {
            Hashing::Sha256 => Sha256::digest(input).to_vec(),
            Hashing::Sha512 => Sha512::digest(input).to_vec(),
            Hashing::Md5 => Md5::digest(input).to_vec(),
        };
        Self { hashing, salted: [&salt[..], &digest].concat().into() }
    }

    pub fn is_set(&self) -> bool {
        !self.salted.is_empty()
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        let again = self.salted.first_chunk().map(|salt| Self::new(self.hashing, *salt, password));
        again.is_some_and(|again| again.salted.ct_eq(&self.salted).into())
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}
