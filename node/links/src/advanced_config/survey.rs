//! What becomes of each key of the file, and where it stands.

use std::collections::BTreeMap;

use super::{SHOVELS, read, terms, with_plain_lines};
use crate::fields::Read;

/// As far as a key of a shovel's source or destination.
const DEEPEST_KEY: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Used,
    Ignored,
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub line: usize,
    /// As `application.key`, and further for a shovel.
    pub key: String,
    pub fate: Fate,
}

/// In the order of the file. It fails if the file as a whole cannot be read.
pub fn survey(text: &str) -> Read<Vec<Setting>> {
    let text = with_plain_lines(text);
    let (config, refusals) = read(&text, false)?;
    let lines: BTreeMap<String, usize> = terms::key_lines(&text, DEEPEST_KEY).into_iter().rev().collect();
    let line_of = |key: &str| {
        let (parent, last) = key.rsplit_once('.').unwrap_or((key, ""));
        let nested = ["source", "destination"].map(|end| format!("{parent}.{end}.{last}"));
        let enclosing = key.rmatch_indices('.').map(|(at, _)| &key[..at]);
        let mut candidates = [key].into_iter().chain(nested.iter().map(String::as_str)).chain(enclosing);
        candidates.find_map(|candidate| lines.get(candidate).copied()).unwrap_or(1)
    };
    let used = config.shovels.iter().map(|(name, _)| format!("{SHOVELS}.{name}"));
    let used =
        used.chain(config.is_predeclared.map(|_| "rabbitmq_shovel.topology".to_owned())).map(|key| (key, Fate::Used));
    let ignored = config.ignored.into_iter().map(|key| (key, Fate::Ignored));
    let refused = refusals.into_iter().map(|(name, why)| (format!("{SHOVELS}.{name}"), Fate::Refused(why)));
    let mut settings: Vec<_> =
        used.chain(ignored).chain(refused).map(|(key, fate)| Setting { line: line_of(&key), key, fate }).collect();
    settings.sort_by_key(|setting| setting.line);
    Ok(settings)
}
