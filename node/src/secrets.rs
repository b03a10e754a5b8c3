//! The secrets that nodes or sites prove to each other, from the environment and from a file that may change while the node runs.
//!
//! Messages name a source and a line, never what is in it.

use std::env::{self, VarError};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use leveret_engine::peer::{MAX_SECRETS, Secret};

pub struct Purpose {
    name: &'static str,
    /// With `_FILE` after it, it names a file, as `key` does.
    pub variable: &'static str,
    pub key: &'static str,
    /// Put before each secret, so that one which is given for both purposes is not the same in both.
    prefix: &'static str,
}

pub const CLUSTER: Purpose =
    Purpose { name: "cluster", variable: "LEVERET_CLUSTER_SECRET", key: "cluster_secret_file", prefix: "" };
pub const STANDBY: Purpose =
    Purpose { name: "standby", variable: "LEVERET_STANDBY_SECRET", key: "standby.secret_file", prefix: "standby\n" };
/// An Erlang cookie has 20.
pub const MIN_BYTES: usize = 16;
const MAX_FILE_BYTES: usize = 16 << 10;
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
const READABLE_BY_OTHERS: u32 = 0o004;

/// Never empty.
#[derive(Clone)]
pub struct Secrets(Arc<Mutex<Vec<String>>>);

impl Secrets {
    /// `None` if neither the environment nor the configuration gives any.
    pub fn watch(purpose: &Purpose, configured_file: Option<&Path>) -> anyhow::Result<Option<Self>> {
        let variable = purpose.variable;
        let fixed = match env::var(variable) {
            Ok(text) => parse(&text, &[]).with_context(|| format!("cannot use {variable}"))?,
            Err(VarError::NotPresent) => Vec::new(),
            // The error would show the value.
            Err(VarError::NotUnicode(_)) => bail!("cannot use {variable}: it is not UTF-8 text"),
        };
        let Some(path) = file_path(purpose, configured_file) else {
            return Ok((!fixed.is_empty()).then(|| Self::new(fixed)));
        };
        let mut file = SecretFile { name: purpose.name, path, fixed, was_exposed: false, was_unusable: false };
        let secrets = Self::new(file.read()?);
        let shared = secrets.clone();
        // Not on a shard, since the file may be on a mount that hangs.
        thread::Builder::new().name("secrets".to_owned()).spawn(move || {
            loop {
                thread::sleep(REREAD_INTERVAL);
                file.refresh(&shared);
            }
        })?;
        Ok(Some(secrets))
    }

    pub fn current(&self, purpose: &Purpose) -> Vec<Secret> {
        let secrets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        secrets.iter().map(|secret| Secret::new([purpose.prefix, secret].concat())).collect()
    }

    fn new(secrets: Vec<String>) -> Self {
        Self(Arc::new(Mutex::new(secrets)))
    }

    fn replace(&self, secrets: Vec<String>) -> Vec<String> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), secrets)
    }
}

fn file_path(Purpose { variable, key, .. }: &Purpose, configured: Option<&Path>) -> Option<PathBuf> {
    let from_environment = env::var_os(format!("{variable}_FILE")).filter(|path| !path.is_empty()).map(PathBuf::from);
    if from_environment.as_deref().zip(configured).is_some_and(|(one, other)| one != other) {
        tracing::warn!("`{key}` has no effect here, because {variable}_FILE takes precedence");
    }
    from_environment.or(configured.map(PathBuf::from))
}

struct SecretFile {
    name: &'static str,
    path: PathBuf,
    /// From the environment. They count beside the file's.
    fixed: Vec<String>,
    was_exposed: bool,
    was_unusable: bool,
}

impl SecretFile {
    fn refresh(&mut self, secrets: &Secrets) {
        let outcome = self.read();
        let was_unusable = std::mem::replace(&mut self.was_unusable, outcome.is_err());
        match outcome {
            Ok(new) => {
                if secrets.replace(new.clone()) != new || was_unusable {
                    tracing::info!("read the {} secret file again; secrets in use: {}", self.name, new.len());
                }
            }
            Err(_) if was_unusable => {}
            Err(error) => tracing::warn!("{error:#}; the last good secrets stay in use"),
        }
    }

    fn read(&mut self) -> anyhow::Result<Vec<String>> {
        let secrets = self.text().and_then(|text| {
            ensure!(!parse(&text, &[])?.is_empty(), "it holds no secret");
            parse(&text, &self.fixed)
        });
        secrets.with_context(|| format!("cannot use the {} secret file {}", self.name, self.path.display()))
    }

    fn text(&mut self) -> anyhow::Result<String> {
        let file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        let is_exposed = metadata.is_file() && metadata.permissions().mode() & READABLE_BY_OTHERS != 0;
        if !std::mem::replace(&mut self.was_exposed, is_exposed) && is_exposed {
            tracing::warn!(
                "any user can read the {} secret file {}; run `chmod 600` on it",
                self.name,
                self.path.display()
            );
        }
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_FILE_BYTES, "it is larger than {} KiB", MAX_FILE_BYTES >> 10);
        // UTF-16 without a mark passes for UTF-8, and would silently be another secret.
        String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).context("it is not UTF-8 text")
    }
}

/// `others`, and then the secret on each line of `text`.
fn parse(text: &str, others: &[String]) -> anyhow::Result<Vec<String>> {
    let mut secrets = others.to_vec();
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.is_empty()) {
        ensure!(
            line.len() >= MIN_BYTES,
            "the secret on line {number} is shorter than {MIN_BYTES} bytes; `openssl rand -hex 32` makes a good one"
        );
        if !secrets.iter().any(|known| known == line) {
            secrets.push(line.to_owned());
        }
    }
    ensure!(secrets.len() <= MAX_SECRETS, "a node may have at most {MAX_SECRETS} secrets in all; remove the oldest");
    Ok(secrets)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "ABCDEFGHIJKLMNOPQRST";
    const NEW: &str = "0123456789abcdef";

    fn file(folder: &tempfile::TempDir, contents: impl AsRef<[u8]>, fixed: &[&str]) -> SecretFile {
        let path = folder.path().join("secret");
        std::fs::write(&path, contents).unwrap();
        let fixed = fixed.iter().map(|&secret| secret.into()).collect();
        SecretFile { name: CLUSTER.name, path, fixed, was_exposed: false, was_unusable: false }
    }

    fn read(contents: impl AsRef<[u8]>, fixed: &[&str]) -> Result<Vec<String>, String> {
        file(&tempfile::tempdir().unwrap(), contents, fixed).read().map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn what_editors_add_is_not_part_of_a_secret() {
        assert_eq!(read(format!("\u{feff}{OLD} \r\n\r\n\t{NEW}"), &[]).unwrap(), [OLD, NEW]);
    }

    #[test]
    fn the_variable_counts_beside_the_file_and_a_repeat_counts_once() {
        assert_eq!(read(format!("{NEW}\n{OLD}\n"), &[OLD]).unwrap(), [OLD, NEW]);
    }

    #[test]
    fn a_bad_file_is_explained_without_being_quoted() {
        let too_many: Vec<_> = (0..MAX_SECRETS).map(|number| format!("{NEW}{number}")).collect();
        for (contents, expected) in [
            (format!("{NEW}\n\nhunter2").into_bytes(), "line 3 is shorter than 16 bytes"),
            (b" \n".to_vec(), "holds no secret"),
            (too_many.join("\n").into_bytes(), "at most 4 secrets"),
            (NEW.repeat(2000).into_bytes(), "larger than 16 KiB"),
            (NEW.encode_utf16().flat_map(u16::to_le_bytes).collect(), "not UTF-8"),
            (vec![0xff; 32], "not UTF-8"),
        ] {
            let error = read(contents, &[OLD]).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2") && !error.contains(NEW), "{error}");
        }
    }

    #[test]
    fn only_a_good_file_replaces_the_secrets() {
        let folder = tempfile::tempdir().unwrap();
        let secrets = Secrets::new(vec![OLD.into()]);
        let mut file = file(&folder, "short", &[]);
        file.refresh(&secrets);
        std::fs::remove_file(&file.path).unwrap();
        file.refresh(&secrets);
        assert_eq!(*secrets.0.lock().unwrap(), [OLD]);
        std::fs::write(&file.path, NEW).unwrap();
        file.refresh(&secrets);
        assert_eq!(*secrets.0.lock().unwrap(), [NEW]);
    }
}
