//! Errors and warnings, each with its place in a file or its variable.

use std::collections::BTreeMap;
use std::fmt;

use crate::Verdict;

/// A setting that does not do what its author may expect. The node can still start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning(String);

/// Everything that is wrong with a file, in the order of its lines. Displays as one error to a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Errors(Vec<String>);

impl Errors {
    pub(crate) fn of_whole_file(file_name: &str, problem: &str) -> Self {
        Self(vec![format!("{file_name}: {problem}")])
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl fmt::Display for Errors {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("\n"))
    }
}

impl std::error::Error for Errors {}

/// Lines are numbered through all the sources, one after the other.
#[derive(Default)]
pub(crate) struct Report {
    sources: Vec<Source>,
    lines: usize,
    errors: Vec<(usize, String)>,
    warnings: Vec<(usize, String)>,
    /// Why lines have no effect. One warning may stand for several of them.
    ineffective: Vec<(usize, String)>,
}

struct Source {
    name: String,
    lines_before: usize,
    is_file: bool,
}

impl Report {
    /// Returns how many lines come before its first.
    pub fn add_file(&mut self, name: &str, text: &str) -> usize {
        let lines_before = self.lines;
        self.sources.push(Source { name: name.into(), lines_before, is_file: true });
        self.lines += text.lines().count();
        lines_before
    }

    /// Returns the line that stands for it.
    pub fn add_variable(&mut self, name: &str) -> usize {
        self.sources.push(Source { name: name.into(), lines_before: self.lines, is_file: false });
        self.lines += 1;
        self.lines
    }

    pub fn error(&mut self, line: usize, message: impl Into<String>) {
        self.errors.push((line, message.into()));
    }

    pub fn warn(&mut self, line: usize, message: impl Into<String>) {
        self.warnings.push((line, message.into()));
    }

    pub fn warn_of_no_effect(&mut self, line: usize, message: String) {
        self.warn(line, message.clone());
        self.note_no_effect(line, message);
    }

    pub fn note_no_effect(&mut self, line: usize, message: String) {
        self.ineffective.push((line, message));
    }

    /// The gravest of what was said about each line.
    pub fn verdicts(self) -> BTreeMap<usize, (Verdict, String)> {
        let said = [
            (Verdict::Unsupported, self.errors),
            (Verdict::NoEffect, self.ineffective),
            (Verdict::Applies, self.warnings),
        ];
        let mut verdicts = BTreeMap::new();
        for (verdict, messages) in said {
            for (line, message) in messages {
                verdicts.entry(line).or_insert((verdict, message));
            }
        }
        verdicts
    }

    /// For a message that refers to another line.
    pub fn place(&self, line: usize) -> String {
        if self.sources.len() == 1 { format!("line {line}") } else { self.full_place(line) }
    }

    fn full_place(&self, line: usize) -> String {
        let source = self.sources.iter().rfind(|source| source.lines_before < line);
        source.map_or_else(String::new, |Source { name, lines_before, is_file }| {
            if *is_file { format!("{name} line {}", line - lines_before) } else { name.clone() }
        })
    }

    pub fn finish(mut self) -> Result<Vec<Warning>, Errors> {
        self.errors.sort_by_key(|(line, _)| *line);
        self.warnings.sort_by_key(|(line, _)| *line);
        let placed = |(line, message): &(usize, String)| format!("{}: {message}", self.full_place(*line));
        if self.errors.is_empty() {
            Ok(self.warnings.iter().map(placed).map(Warning).collect())
        } else {
            Err(Errors(self.errors.iter().map(placed).collect()))
        }
    }
}
