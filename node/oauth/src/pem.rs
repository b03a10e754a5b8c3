//! The sections of a PEM file, however its lines are broken. No message quotes what it holds.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

const MAX_FILE_BYTES: usize = 4 << 20;

/// Each one's label and contents.
pub fn sections(path: &Path) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    let section = |text: &str| {
        let (label, rest) = text.split_once("-----")?;
        let encoded: String = rest.split_once("-----END")?.0.split_whitespace().collect();
        Some((label.to_owned(), BASE64_STANDARD.decode(encoded).ok()?))
    };
    let sections: Option<_> = String::from_utf8_lossy(&bytes).split("-----BEGIN ").skip(1).map(section).collect();
    sections.context("a section between BEGIN and END is damaged or cut short")
}
