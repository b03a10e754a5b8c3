//! What a node would make of each line of one file.

use crate::report::Report;
use crate::settings::Settings;
use crate::{Config, read, substitution, syntax};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Applies,
    NoEffect,
    /// A node would refuse to start.
    Unsupported,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub line: usize,
    /// `None` for a line that is no setting.
    pub key: Option<String>,
    pub verdict: Verdict,
    pub reason: Option<String>,
}

/// `environment` answers only `$(NAME)`. The [`Config`] holds the settings that are valid.
pub fn check(text: &str, environment: &dyn Fn(&str) -> Option<String>) -> (Config, Vec<Finding>) {
    let mut report = Report::default();
    let written = syntax::entries("", text, &mut report);
    let mut settings = Settings::new(substitution::expand_all(&written, environment, &mut report), &mut report);
    let config = read::config(&mut settings);
    settings.report_unread();
    let mut verdicts = report.verdicts();
    written.iter().for_each(|entry| _ = verdicts.entry(entry.line).or_insert((Verdict::Applies, String::new())));
    let keys: std::collections::HashMap<_, _> = syntax::keys(text).collect();
    let finding = |(line, (verdict, reason)): (usize, (Verdict, String))| Finding {
        line,
        key: keys.get(&line).map(ToString::to_string),
        verdict,
        reason: Some(reason).filter(|it| !it.is_empty()),
    };
    (config, verdicts.into_iter().map(finding).collect())
}
