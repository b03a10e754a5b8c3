//! Finds a node's directory and configuration files: from flags, or else from RabbitMQ's variables.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use leveret_broker::Pattern;
use leveret_config::{Config, NodeName};
use leveret_links::advanced_config::{self, AdvancedConfig};

use crate::node_name;

const DEFAULT_DATA_DIR: &str = "leveret-data";
const MAX_FILES: usize = 256;

/// What a RabbitMQ node keeps at the top of its directory, with either metadata store.
const RABBITMQ_DATA: [&str; 5] = ["coordination", "msg_stores", "node-type.txt", "quorum", "schema.DAT"];

/// Others with the prefix are left alone: Kubernetes makes them up, and `$(NAME)` may use them.
const VARIABLES_WITHOUT_EFFECT: &str = "CONF_ENV_FILE DEFAULT_PASS_FILE DEFAULT_USER_FILE
    ENABLED_PLUGINS ENABLED_PLUGINS_FILE ERLANG_COOKIE FEATURE_FLAGS LOG PLUGINS_DIR QUORUM_DIR
    SERVER_ADDITIONAL_ERL_ARGS SERVER_ERL_ARGS SERVER_START_ARGS STREAM_DIR";

pub struct Configuration {
    pub config: Config,
    pub advanced: AdvancedConfig,
    pub name: NodeName,
    pub data_dir: PathBuf,
    /// In the order in which they were read.
    pub files: Vec<PathBuf>,
    /// To log once there is a log.
    pub warnings: Vec<String>,
}

/// The arguments are the flags, which win. Nothing is written.
pub fn load(file: Option<&Path>, directory: Option<&Path>, name: Option<&str>) -> anyhow::Result<Configuration> {
    for (key, value) in env::vars_os().filter(|(key, _)| key.as_encoded_bytes().starts_with(b"RABBITMQ_")) {
        ensure!(value.to_str().is_some(), "{} is not UTF-8 text", key.display());
    }
    let name = node_name::resolve(name)?;
    let data_dir = directory.map_or_else(|| data_dir(&name), Path::to_owned);
    if let Some(found) = RABBITMQ_DATA.iter().find(|entry| data_dir.join(entry).exists()) {
        bail!(
            "{} holds a RabbitMQ node's data (`{found}`), which Leveret neither reads nor changes; name another \
             directory with --data-dir, RABBITMQ_MNESIA_DIR or RABBITMQ_MNESIA_BASE",
            data_dir.display()
        );
    }
    let file = file.map(Path::to_owned).or_else(|| variable("RABBITMQ_CONFIG_FILE").map(with_extension));
    let mut files = files(file.as_deref())?;
    let (config, warnings) = leveret_config::load_all(&files, &name.to_string())?;
    check_patterns(&config)?;
    let mut warnings: Vec<_> = warnings.iter().map(ToString::to_string).chain(unread(file.as_deref())).collect();
    let mut advanced = AdvancedConfig::default();
    if let Some(path) = advanced_file(file.as_deref()) {
        let parse = |text: String| advanced_config::parse(&text, config.are_shovel_queues_predeclared);
        advanced =
            leveret_config::read_text(&path).and_then(parse).map_err(|why| anyhow!("{}: {why}", path.display()))?;
        warnings
            .extend(advanced.ignored.iter().map(|key| format!("{}: `{key}` has no effect in Leveret", path.display())));
        files.push(path);
    }
    let files = files.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
    Ok(Configuration { config, advanced, name, data_dir, files, warnings })
}

/// That of a node with this name which was started without `--data-dir`.
pub fn data_dir(name: &NodeName) -> PathBuf {
    let under_base = || variable("RABBITMQ_MNESIA_BASE").map(|base| Path::new(&base).join(name.to_string()));
    variable("RABBITMQ_MNESIA_DIR").map(PathBuf::from).or_else(under_base).unwrap_or_else(|| DEFAULT_DATA_DIR.into())
}

fn check_patterns(config: &Config) -> anyhow::Result<()> {
    invalid_patterns(config).next().map_or(Ok(()), |(key, problem)| bail!("`{key}`: {problem}"))
}

/// Each key with its problem.
pub fn invalid_patterns(config: &Config) -> impl Iterator<Item = (&'static str, String)> {
    let permissions = &config.default_permissions;
    let patterns = [
        ("default_permissions.configure", Some(&permissions.configure)),
        ("default_permissions.write", Some(&permissions.write)),
        ("default_permissions.read", Some(&permissions.read)),
        ("credential_validator.regexp", config.password_rule.pattern.as_ref()),
    ];
    patterns.into_iter().filter_map(|(key, pattern)| Some((key, Pattern::new(pattern?).err()?)))
}

/// As in RabbitMQ, an empty one is not set.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A `.config` file comes first, as in RabbitMQ, so that it is refused and not passed over.
fn with_extension(named: String) -> PathBuf {
    let mut candidates = ["", ".config", ".conf"].into_iter().map(|extension| PathBuf::from(named.clone() + extension));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| named.clone().into())
}

fn files(main: Option<&Path>) -> anyhow::Result<Vec<PathBuf>> {
    let within = |folder: &Path, names| format!("{}/{names}", glob::Pattern::escape(&folder.to_string_lossy()));
    let pattern = match variable("RABBITMQ_CONFIG_FILES") {
        Some(folder) if Path::new(&folder).is_dir() => Some(within(Path::new(&folder), "*")),
        Some(pattern) => Some(pattern),
        None => main.map(|main| within(&main.with_file_name("conf.d"), "*.conf")),
    };
    let mut files = Vec::new();
    if let Some(pattern) = &pattern {
        let found = glob::glob(pattern).context("RABBITMQ_CONFIG_FILES is neither a folder nor a pattern")?;
        files = found.collect::<Result<_, _>>()?;
    }
    // Editors, macOS and Kubernetes leave hidden files about.
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|path| !path.is_dir() && !is_hidden(path) && Some(path.as_path()) != main);
    ensure!(files.len() <= MAX_FILES, "{} matches over {MAX_FILES} files", pattern.unwrap_or_default());
    if let Some(named) = variable("RABBITMQ_CONFIG_FILES").filter(|_| files.is_empty() && main.is_none()) {
        ensure!(Path::new(&named).is_dir(), "RABBITMQ_CONFIG_FILES is {named:?}, which matches no file");
    }
    files.sort();
    Ok(main.map(Path::to_owned).into_iter().chain(files).collect())
}

/// As in RabbitMQ, it need not exist.
fn advanced_file(main: Option<&Path>) -> Option<PathBuf> {
    let named = variable("RABBITMQ_ADVANCED_CONFIG_FILE").map(with_extension);
    named.or_else(|| Some(main?.with_file_name("advanced.config"))).filter(|path| path.is_file())
}

/// Warnings of what RabbitMQ would have read.
fn unread(main: Option<&Path>) -> impl Iterator<Item = String> {
    let variables = VARIABLES_WITHOUT_EFFECT.split_whitespace().map(|name| format!("RABBITMQ_{name}"));
    let files = main.map(|main| main.with_file_name("rabbitmq-env.conf"));
    let files = files.filter(|path| path.is_file()).map(|path| path.display().to_string());
    variables
        .filter(|name| variable(name).is_some())
        .chain(files)
        .map(|name| format!("{name} has no effect in Leveret"))
}
