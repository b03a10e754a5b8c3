//! Hands each entry to whoever asks for its key, then accounts for the entries that no one asked for.

use crate::key::Key;
use crate::report::Report;
use crate::syntax::Entry;
use crate::unsupported::{self, Treatment};
use crate::value::Parsed;

/// Finding a suggestion is slow, and a file with more unknown keys than this was written for another program.
const MAX_SUGGESTIONS: usize = 100;

pub(crate) struct Setting<T> {
    pub line: usize,
    pub key: Key,
    pub value: T,
}

impl<T> Setting<T> {
    /// Where it is, for a message about it.
    pub fn place(&self) -> Setting<()> {
        Setting { line: self.line, key: self.key.clone(), value: () }
    }
}

pub(crate) struct Settings<'a> {
    written: Vec<(usize, Key)>,
    unread: Vec<Entry>,
    /// Asking is what makes a key supported, so no second list of them has to be kept in step.
    asked_patterns: Vec<String>,
    report: &'a mut Report,
}

impl<'a> Settings<'a> {
    pub fn new(entries: Vec<Entry>, report: &'a mut Report) -> Self {
        let written = entries.iter().map(|entry| (entry.line, entry.key.clone())).collect();
        Self { written, unread: entries, asked_patterns: Vec::new(), report }
    }

    /// The valid settings that match `pattern`, in file order. Invalid ones are reported.
    pub fn all<T>(&mut self, pattern: &str, parse: impl Fn(&str) -> Parsed<T>) -> Vec<Setting<T>> {
        self.asked_patterns.push(pattern.to_owned());
        let mut settings = Vec::new();
        for Entry { line, key, value } in self.unread.extract_if(.., |entry| entry.key.matches(pattern)) {
            match parse(&value) {
                Ok(value) => settings.push(Setting { line, key, value }),
                Err(allowed) => self.report.error(line, format!("`{key}` must be {allowed}{}", quoting_hint(&value))),
            }
        }
        settings
    }

    pub fn one<T>(&mut self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<Setting<T>> {
        self.all(key, parse).pop()
    }

    /// The first line that matches, whatever its value. This does not count as asking for it.
    pub fn first(&self, pattern: &str) -> Option<Setting<()>> {
        let (line, key) = self.written.iter().find(|(_, key)| key.matches(pattern))?.clone();
        Some(Setting { line, key, value: () })
    }

    pub fn value<T>(&mut self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        self.one(key, parse).map(|setting| setting.value)
    }

    /// Overwrites `field` if the file sets `key`.
    pub fn set<T>(&mut self, field: &mut T, key: &str, parse: impl Fn(&str) -> Parsed<T>) {
        if let Some(value) = self.value(key, parse) {
            *field = value;
        }
    }

    pub fn place(&self, line: usize) -> String {
        self.report.place(line)
    }

    pub fn reject<T>(&mut self, setting: &Setting<T>, problem: &str) {
        self.report.error(setting.line, format!("`{}` {problem}", setting.key));
    }

    pub fn warn<T>(&mut self, setting: &Setting<T>, problem: &str) {
        self.report.warn(setting.line, format!("`{}` {problem}", setting.key));
    }

    /// Warns of a supported setting that another one makes pointless.
    pub fn overruled<T>(&mut self, setting: &Setting<T>, reason: &str) {
        self.report.warn_of_no_effect(setting.line, format!("`{}` has no effect here, because {reason}", setting.key));
    }

    /// For all the lines that match, where one warning stands for them.
    pub fn note_overruled(&mut self, pattern: &str, reason: &str) {
        for (line, key) in self.written.iter().filter(|(_, key)| key.matches(pattern)) {
            self.report.note_no_effect(*line, format!("`{key}` has no effect here, because {reason}"));
        }
    }

    pub fn report_unread(self) {
        let mut unknown = Vec::new();
        for Entry { line, key, value } in self.unread {
            match unsupported::treatment(&key) {
                Some(Treatment::NoEffect) => {
                    self.report.warn_of_no_effect(
                        line,
                        format!("`{key}` is a RabbitMQ setting that has no effect in Leveret"),
                    );
                }
                Some(Treatment::Refused { unless, .. }) if unless.iter().any(|it| value.eq_ignore_ascii_case(it)) => {}
                Some(Treatment::Refused { asks_for, unless }) => {
                    let or_set = unless.first().map(|it| format!(" or set it to `{it}`")).unwrap_or_default();
                    let problem = format!("`{key}` asks for {asks_for}, which Leveret does not have");
                    self.report.error(line, format!("{problem}; to run without, remove the line{or_set}"));
                }
                None => unknown.push((line, key)),
            }
        }
        for (count, (line, key)) in unknown.into_iter().enumerate() {
            let known = self.asked_patterns.iter().map(String::as_str).chain(unsupported::patterns());
            let nearest = if count < MAX_SUGGESTIONS { key.nearest(known) } else { None };
            let suggestion = nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default();
            self.report.error(line, format!("unknown key `{key}`{suggestion}"));
        }
    }
}

fn quoting_hint(value: &str) -> &'static str {
    if value.starts_with(['"', '“', '‘']) { "; remove the quotes around it" } else { "" }
}
