//! Names that the broker makes up.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::Context;

pub fn random_name(prefix: &str, cx: &Context<'_>) -> String {
    let random = [(cx.origin.random)().to_le_bytes(), (cx.origin.random)().to_le_bytes()];
    format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(random.as_flattened()))
}
