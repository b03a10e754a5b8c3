//! A token taken apart, in the compact form of RFC 7515. Nothing here is to be believed yet.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Map, Value};

pub struct Jwt<'a> {
    pub algorithm: String,
    pub key_id: Option<String>,
    pub claims: Map<String, Value>,
    /// What the signature is of.
    pub signed: &'a [u8],
    pub signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a [u8]) -> Result<Self, &'static str> {
        // One that was read from a file often ends in a line break.
        let parts = || {
            let (signed, signature) = str::from_utf8(token).ok()?.trim_ascii().rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            Some((object(header)?, object(claims)?, signed.as_bytes(), decode(signature)?))
        };
        let (header, claims, signed, signature) = parts().ok_or("it is not a signed JSON Web Token")?;
        if header.contains_key("crit") {
            return Err("the token needs an extension that is not supported");
        }
        let text = |name| header.get(name).and_then(Value::as_str).map(str::to_owned);
        Ok(Self { algorithm: text("alg").unwrap_or_default(), key_id: text("kid"), claims, signed, signature })
    }
}

/// Some providers pad, though they should not.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

fn object(text: &str) -> Option<Map<String, Value>> {
    serde_json::from_slice(&decode(text)?).ok()
}
