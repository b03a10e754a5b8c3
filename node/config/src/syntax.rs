//! Splits a file into `key = value` entries, without knowing what any key means.

use std::collections::HashMap;

use crate::key::Key;
use crate::report::Report;

pub(crate) struct Entry {
    pub line: usize,
    pub key: Key,
    pub value: String,
}

/// The entries in file order, with only the last of those that share a key.
pub(crate) fn entries(file_name: &str, text: &str, report: &mut Report) -> Vec<Entry> {
    let lines_before = report.add_file(file_name, text);
    if let Some((line, problem)) = other_format(text) {
        report.error(lines_before + line, problem);
        return Vec::new();
    }
    let mut latest = HashMap::new();
    for (line, content) in numbered_lines(text) {
        match entry(lines_before + line, content, report) {
            Ok(entry) => {
                if let Some(Entry { line: earlier, key, .. }) = latest.insert(entry.key.clone(), entry) {
                    report.warn_of_no_effect(
                        earlier,
                        format!("`{key}` has no effect here, because line {line} sets it again"),
                    );
                }
            }
            Err(problem) => report.error(lines_before + line, problem),
        }
    }
    let mut entries: Vec<_> = latest.into_values().collect();
    entries.sort_by_key(|entry| entry.line);
    entries
}

/// By line, whatever is wrong with their values.
pub(crate) fn keys(text: &str) -> impl Iterator<Item = (usize, Key)> {
    numbered_lines(text).filter_map(|(line, content)| Some((line, Key::parse(content.split_once('=')?.0.trim_end())?)))
}

/// The lines that are neither blank nor comments.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // A byte order mark starts a later line too, once two files have been joined.
    let trimmed = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    (1..).zip(trimmed).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// Recognises a file for which one message says more than an error on every line would.
fn other_format(text: &str) -> Option<(usize, &'static str)> {
    for (line, content) in (1..).zip(text.lines()) {
        if content.contains('\0') {
            return Some((line, "found a NUL byte, so this is UTF-16 or not text; save the file as UTF-8"));
        }
        // Otherwise an opening comment would swallow the whole file.
        if content.trim_end().contains('\r') {
            return Some((line, "a carriage return alone does not end a line; save the file with LF or CRLF endings"));
        }
    }
    let mut code = numbered_lines(text).filter(|(_, content)| !content.starts_with('%')).peekable();
    let (line, _) = *code.peek()?;
    let mut symbols = code.flat_map(|(_, content)| content.chars()).filter(|symbol| !symbol.is_whitespace());
    matches!((symbols.next()?, symbols.next()?), ('[', '{' | ']' | '%')).then_some((
        line,
        "this is the Erlang-term format of rabbitmq.config and advanced.config, which Leveret does not read; \
         write `key = value` lines, as in rabbitmq.conf",
    ))
}

fn entry(line: usize, content: &str, report: &mut Report) -> Result<Entry, String> {
    let Some((key, rest)) = content.split_once('=') else {
        return Err(match content.split_whitespace().next() {
            Some("include") => "`include` is not supported; put the other file in `conf.d`, beside this one",
            _ if content.starts_with('[') => "this format has no [sections]; write each key in full",
            _ => "expected `key = value`, or a comment that starts with `#`",
        }
        .into());
    };
    let key = Key::parse(key.trim_end()).ok_or(
        "expected a key before `=`: up to 255 ASCII letters, digits, `_` and `-`, in words joined by dots; \
         a comment starts with `#`",
    )?;
    let rest = rest.trim_start();
    let value = match rest.strip_prefix('\'') {
        Some(opened) => quoted_value(&key, opened)?,
        None => bare_value(line, &key, rest, report)?,
    };
    Ok(Entry { line, key, value: value.into() })
}

fn quoted_value<'a>(key: &Key, opened: &'a str) -> Result<&'a str, String> {
    let (value, after) = opened.split_once('\'').ok_or_else(|| format!("`{key}` lacks its closing quote"))?;
    match after.trim_start().chars().next() {
        None | Some('#') => Ok(value),
        Some(_) => Err(format!("`{key}` has text after its closing quote")),
    }
}

/// Reads the value as RabbitMQ does, with a warning where that tends to surprise.
fn bare_value<'a>(line: usize, key: &Key, rest: &'a str, report: &mut Report) -> Result<&'a str, String> {
    let before_comment = rest.split_once('#').map(|(before, _)| before);
    let value = before_comment.unwrap_or(rest).trim_end();
    if value.is_empty() {
        return Err(format!("`{key}` has no value"));
    }
    if before_comment == Some(value) {
        report.warn(line, format!("the value of `{key}` ends at `#`; to keep the rest, put it in single quotes"));
    }
    if value.starts_with(['"', '“', '‘']) {
        report.warn(line, format!("the quotes are part of the value of `{key}`; only plain single quotes are removed"));
    }
    Ok(value)
}
