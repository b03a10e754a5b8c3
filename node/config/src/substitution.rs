//! Replaces `$(NAME)` with the value of the key of that name or, failing that, of the environment variable.

use std::collections::HashMap;

use crate::key::Key;
use crate::report::Report;
use crate::syntax::Entry;

/// Ends a circle of keys that refer to one another.
const MAX_SUBSTITUTIONS_PER_VALUE: usize = 64;
const MAX_EXPANDED_BYTES: usize = 4096;

enum Failure<'a> {
    Unset(&'a str),
    FromFile,
    TooMany,
    TooLong,
}

struct Sources<'a> {
    keys: HashMap<&'a Key, &'a str>,
    environment: &'a dyn Fn(&str) -> Option<String>,
}

/// Reports and leaves out the entries that cannot be expanded.
pub(crate) fn expand_all(
    entries: &[Entry],
    environment: &dyn Fn(&str) -> Option<String>,
    report: &mut Report,
) -> Vec<Entry> {
    let keys = entries.iter().map(|entry| (&entry.key, entry.value.as_str())).collect();
    let sources = Sources { keys, environment };
    let mut expanded = Vec::new();
    for entry in entries {
        match sources.expand(&entry.value, &mut 0) {
            Ok(value) => expanded.push(Entry { line: entry.line, key: entry.key.clone(), value }),
            Err(failure) => report.error(entry.line, format!("`{}` {}", entry.key, describe(failure, &entry.value))),
        }
    }
    expanded
}

impl<'a> Sources<'a> {
    fn expand(&self, mut text: &'a str, substitutions: &mut usize) -> Result<String, Failure<'a>> {
        let mut expanded = String::new();
        while let Some((before, opened)) = text.split_once("$(")
            && let Some((name, after)) = opened.split_once(')')
        {
            *substitutions += 1;
            if *substitutions > MAX_SUBSTITUTIONS_PER_VALUE {
                return Err(Failure::TooMany);
            }
            expanded += before;
            expanded += &self.look_up(name.trim(), substitutions)?;
            if expanded.len() > MAX_EXPANDED_BYTES {
                return Err(Failure::TooLong);
            }
            text = after;
        }
        Ok(expanded + text)
    }

    fn look_up(&self, name: &'a str, substitutions: &mut usize) -> Result<String, Failure<'a>> {
        if name.starts_with('<') {
            return Err(Failure::FromFile);
        }
        match Key::parse(name).and_then(|key| self.keys.get(&key).copied()) {
            Some(value) => self.expand(value, substitutions),
            // Not expanded again, which makes the environment the way to pass in any text at all.
            None => (self.environment)(name).ok_or(Failure::Unset(name)),
        }
    }
}

fn describe(failure: Failure, value: &str) -> String {
    match failure {
        // Within a longer value, the "name" may be a piece of a password that happens to contain `$(`.
        Failure::Unset(name) if value == format!("$({name})") => {
            format!("needs the environment variable `{}`, which is not set", name.escape_debug())
        }
        Failure::Unset(_) => "contains a `$(NAME)` that is neither an environment variable nor another key".into(),
        Failure::FromFile => "uses `$(<FILE)`, which is not supported; use an environment variable".into(),
        Failure::TooMany => format!("refers to itself, or needs over {MAX_SUBSTITUTIONS_PER_VALUE} substitutions"),
        Failure::TooLong => format!("grows past {MAX_EXPANDED_BYTES} bytes by substitution"),
    }
}
