//! Internal to Leveret: turns files in `rabbitmq.conf` syntax into a [`Config`].
//!
//! Every setting takes effect, draws a warning or is an error. Messages name lines and keys but never quote a
//! value, since any value may hold a secret. This crate opens no socket, resolves no name and knows no other
//! part of the broker.

mod check;
mod config;
pub mod discovery;
pub mod http;
mod key;
mod node_name;
pub mod oauth;
mod read;
mod report;
mod settings;
pub mod stream;
mod substitution;
mod syntax;
pub mod tls;
mod unsupported;
mod value;
mod variables;

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use check::{Finding, Verdict, check};
pub use config::{
    AuthBackend, Cluster, Config, DEFAULT_PEER_PORT, Definitions, LeaderLocator, Limit, Listener, LogLevel, LogOutput,
    Logging, Mechanism, PasswordHashing, PasswordRule, Permissions, QueueType, Rotation, Schedule, Standby, TcpOptions,
};
pub use node_name::{ListedNode, NodeName, peer_address};
pub use report::{Errors, Warning};

use report::Report;
use settings::Settings;

/// The largest file that [`load_all`] reads.
pub const MAX_FILE_BYTES: usize = 256 * 1024;

/// Parses `text`, reporting every error in it. `file_name` is only for messages, and `environment` answers
/// `$(NAME)` and the `RABBITMQ_*` variables.
pub fn parse(
    file_name: &str,
    text: &str,
    environment: &dyn Fn(&str) -> Option<String>,
) -> Result<(Config, Vec<Warning>), Errors> {
    parse_all(&[(file_name.into(), text.into())], environment, "leveret")
}

/// Parses UTF-8 files of at most [`MAX_FILE_BYTES`] each, with the environment of this process. A key in a later file
/// replaces that of an earlier one. The log file may be named after the node.
pub fn load_all(paths: &[PathBuf], node_name: &str) -> Result<(Config, Vec<Warning>), Errors> {
    let mut files = Vec::new();
    for path in paths {
        let file_name = path.display().to_string();
        let text = read_text(path).map_err(|problem| Errors::of_whole_file(&file_name, &problem))?;
        files.push((file_name, text));
    }
    parse_all(&files, &|name| std::env::var(name).ok(), node_name)
}

fn parse_all(
    files: &[(String, String)],
    environment: &dyn Fn(&str) -> Option<String>,
    node_name: &str,
) -> Result<(Config, Vec<Warning>), Errors> {
    let mut report = Report::default();
    let mut entries: Vec<_> = files.iter().flat_map(|(name, text)| syntax::entries(name, text, &mut report)).collect();
    let last_lines: HashMap<_, _> = entries.iter().map(|entry| (entry.key.clone(), entry.line)).collect();
    entries.retain(|entry| last_lines.get(&entry.key) == Some(&entry.line));
    let mut entries = substitution::expand_all(&entries, environment, &mut report);
    variables::apply(&mut entries, environment, node_name, &mut report);
    let mut settings = Settings::new(entries, &mut report);
    let config = read::config(&mut settings);
    settings.report_unread();
    report.finish().map(|warnings| (config, warnings))
}

/// A UTF-8 file of at most [`MAX_FILE_BYTES`].
pub fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the file: {error}"))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("a configuration file may be at most {} KiB", MAX_FILE_BYTES / 1024));
    }
    String::from_utf8(bytes).map_err(|error| format!("the file is not UTF-8 text ({error}); save it as UTF-8"))
}
