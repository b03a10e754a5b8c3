//! Errors and warnings, each with its place in the file.

use std::fmt;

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

pub(crate) struct Report {
    file_name: String,
    errors: Vec<(usize, String)>,
    warnings: Vec<(usize, String)>,
}

impl Report {
    pub fn new(file_name: &str) -> Self {
        Self { file_name: file_name.into(), errors: Vec::new(), warnings: Vec::new() }
    }

    pub fn error(&mut self, line: usize, message: impl Into<String>) {
        self.errors.push((line, message.into()));
    }

    pub fn warn(&mut self, line: usize, message: impl Into<String>) {
        self.warnings.push((line, message.into()));
    }

    pub fn finish(self) -> Result<Vec<Warning>, Errors> {
        let in_line_order = |mut messages: Vec<(usize, String)>| {
            messages.sort_by_key(|(line, _)| *line);
            messages.into_iter().map(|(line, message)| format!("{} line {line}: {message}", self.file_name))
        };
        if self.errors.is_empty() {
            Ok(in_line_order(self.warnings).map(Warning).collect())
        } else {
            Err(Errors(in_line_order(self.errors).collect()))
        }
    }
}
