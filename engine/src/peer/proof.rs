//! Showing that a secret is known without sending it.

use std::fmt;

use hmac::{Hmac, Mac};
use rand::Rng;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::Side;
use crate::seam;

/// A node may hold several, so that they can be rotated one node at a time.
pub const MAX_SECRETS: usize = 4;

pub(super) type Nonce = [u8; 32];
pub(super) type Tag = [u8; 32];
pub(super) type Proofs = [Tag; MAX_SECRETS];

#[derive(Clone)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Keeps a tag made for one step from passing at another.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Proof = 0,
    Hello = 1,
    Verdict = 2,
}

pub(super) fn random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    seam::Random.fill_bytes(&mut bytes);
    bytes
}

/// Every tag covers both nonces, so it cannot be replayed, and its author's side, so it cannot be reflected.
pub(super) struct Challenge {
    pub dialer: Nonce,
    pub acceptor: Nonce,
}

impl Challenge {
    pub fn tag(&self, secret: &Secret, author: Side, step: Step, body: &[u8]) -> Tag {
        let mut mac = Hmac::<Sha256>::new_from_slice(&secret.0).expect("HMAC takes a key of any length");
        for part in [b"leveret peer", &[author as u8, step as u8][..], &self.dialer, &self.acceptor, body] {
            mac.update(part);
        }
        mac.finalize().into_bytes().into()
    }

    pub fn is_genuine(&self, tag: &Tag, secret: &Secret, author: Side, step: Step, body: &[u8]) -> bool {
        self.tag(secret, author, step, body).ct_eq(tag).into()
    }

    /// Unused places hold noise, which hides how many secrets there are.
    pub fn prove(&self, secrets: &[Secret], author: Side) -> Proofs {
        std::array::from_fn(|place| {
            secrets.get(place).map_or_else(random_bytes, |secret| self.tag(secret, author, Step::Proof, &[]))
        })
    }

    /// Of several shared secrets, both sides pick the one that comes first in the dialer's list.
    pub fn shared<'a>(&self, secrets: &'a [Secret], proofs: &Proofs, author: Side) -> Option<&'a Secret> {
        let pairs = (0..secrets.len()).flat_map(|ours| (0..MAX_SECRETS).map(move |theirs| (ours, theirs)));
        let (ours, _) = pairs
            .filter(|&(ours, theirs)| self.is_genuine(&proofs[theirs], &secrets[ours], author, Step::Proof, &[]))
            .min_by_key(|&(ours, theirs)| if author == Side::Dialer { theirs } else { ours })?;
        Some(&secrets[ours])
    }
}
