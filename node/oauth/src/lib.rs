//! Internal to Leveret: checks OAuth 2 bearer tokens, on threads of its own.
//!
//! It says who a token's holder is and which scopes they have; the broker decides what those allow. No error and no
//! log line quotes a token.

mod authority;
mod claims;
mod jwt;
mod key;
mod key_server;
mod pem;

pub use authority::{check, start};
