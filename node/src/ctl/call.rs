//! One use of a verb: its arguments, its node, and the routes that it calls there.

use std::cell::OnceCell;
use std::io;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{ArgMatches, FromArgMatches};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::answer::Answer;
use super::failure::{BAD_DATA, NO_USER, TIMED_OUT, UNAVAILABLE, USAGE, failure};
use super::grammar::{Needs, Verb};
use crate::control::{About, Client, Reply, Stage, Target};
use crate::output::{warn, write_line};

const WATCH_INTERVAL: Duration = Duration::from_millis(50);

pub struct Call {
    pub verb: &'static Verb,
    arguments: ArgMatches,
    target: Target,
    reached: OnceCell<(Client, About)>,
}

pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Puts a value in place of each `{name}`.
pub fn expand(template: &str, value_of: impl Fn(&str) -> String) -> String {
    let part = |part: &str| part.split_once('}').map_or(part.to_owned(), |(name, rest)| value_of(name) + rest);
    template.split('{').map(part).collect()
}

impl Call {
    pub fn new(verb: &'static Verb, arguments: ArgMatches) -> clap::error::Result<Self> {
        Ok(Self { verb, target: Target::from_arg_matches(&arguments)?, arguments, reached: OnceCell::new() })
    }

    pub fn carry_out(&self) -> anyhow::Result<Answer> {
        let Verb { needs, banner, run, .. } = self.verb;
        if *needs != Needs::Nothing {
            let (client, about) = self.reach()?;
            match needs {
                Needs::Process | Needs::Node => client.ensure_named()?,
                Needs::Trust => client.ensure_trusted()?,
                _ => {}
            }
            match (needs, about.stage) {
                (Needs::Process | Needs::Member, _) | (_, Stage::Running) => {}
                (_, Stage::Booting) => return Err(self.fail(USAGE, "node {node} is still starting; see await_startup")),
                (_, Stage::Paused) => return Err(self.fail(USAGE, "node {node} is stopped; start it with start_app")),
            }
        }
        // `-` stands for a standard stream, which must then carry the data alone.
        if !banner.is_empty() && !self.is_quiet() && self.word("file") != "-" {
            let _ = write_line(&mut io::stdout(), self.fill(banner));
        }
        if self.has("dry-run") { Ok(Answer::Done) } else { run(self) }
    }

    /// Looks for the node afresh.
    pub fn find(&self) -> anyhow::Result<(Client, About)> {
        let client = self.target.find(self.timeout())?;
        client.describe().map(|about| (client, about))
    }

    pub fn reach(&self) -> anyhow::Result<&(Client, About)> {
        if let Some(reached) = self.reached.get() {
            return Ok(reached);
        }
        self.find().map(|found| self.reached.get_or_init(|| found))
    }

    pub fn client(&self) -> anyhow::Result<&Client> {
        Ok(&self.reach()?.0)
    }

    /// Empty until a node has been reached.
    pub fn node(&self) -> &str {
        self.reached.get().map_or("", |(_, about)| &about.name)
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        self.arguments.try_get_one::<String>(name).ok()?.map(String::as_str)
    }

    pub fn word(&self, name: &str) -> &str {
        self.optional(name).unwrap_or_default()
    }

    pub fn words(&self, name: &str) -> Vec<&str> {
        self.arguments.try_get_many::<String>(name).ok().flatten().into_iter().flatten().map(String::as_str).collect()
    }

    pub fn has(&self, switch: &str) -> bool {
        matches!(self.arguments.try_get_one(switch), Ok(Some(true)))
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> anyhow::Result<T> {
        let text = self.word(name);
        text.parse().map_err(|_| failure(USAGE, format!("`{text}` is not a number that fits `{name}`")))
    }

    pub fn json(&self, name: &str) -> anyhow::Result<Value> {
        serde_json::from_str(self.word(name)).with_context(|| format!("the {name} is not JSON"))
    }

    pub fn formatter(&self) -> &str {
        self.word("formatter")
    }

    pub fn is_quiet(&self) -> bool {
        self.has("quiet") || self.has("silent") || matches!(self.formatter(), "json" | "csv")
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.arguments.get_one::<u32>("timeout").map(|seconds| Duration::from_secs((*seconds).into()))
    }

    /// `look` says what is still missing, if anything.
    pub fn wait(&self, default_seconds: u64, look: impl Fn() -> anyhow::Result<Option<String>>) -> anyhow::Result<()> {
        let (began, patience) = (Instant::now(), self.timeout().unwrap_or(Duration::from_secs(default_seconds)));
        while let Some(missing) = look()? {
            if began.elapsed() > patience {
                return Err(failure(TIMED_OUT, format!("timed out after {patience:?}: {missing}")));
            }
            std::thread::sleep(WATCH_INTERVAL.max(began.elapsed() / 20).min(Duration::from_secs(1)));
        }
        Ok(())
    }

    pub fn fill(&self, template: &str) -> String {
        self.fill_with(template, str::to_owned)
    }

    pub fn fail(&self, code: u8, template: &str) -> anyhow::Error {
        failure(code, self.fill(template))
    }

    fn fill_with(&self, template: &str, write: fn(&str) -> String) -> String {
        expand(template, |name| if name == "node" { write(self.node()) } else { write(&self.words(name).join(", ")) })
    }

    /// `route` is a method and a path below /api/. Any status is an answer.
    pub fn request(&self, route: &str, body: String) -> anyhow::Result<Reply> {
        let (method, path) = route.split_once(' ').unwrap_or(("GET", route));
        let path = format!("/api/{}", self.fill_with(path, escaped));
        // The path would be that of another route, such as the one for all vhosts.
        if path.contains("//") || path.ends_with('/') || path.contains("/?") {
            return Err(failure(BAD_DATA, "a name cannot be empty"));
        }
        self.client()?.call(method, path, body)
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.accept(path, self.request(path, String::new())?)
    }

    pub fn list(&self, path: &str) -> anyhow::Result<Vec<Value>> {
        serde_json::from_value(self.get(path)?).context("the node's answer is not a list")
    }

    pub fn exists(&self, path: &str) -> anyhow::Result<bool> {
        Ok(self.request(path, String::new())?.status != 404)
    }

    pub fn put(&self, path: &str, body: Value) -> anyhow::Result<Answer> {
        self.send(&format!("PUT {path}"), body.to_string())
    }

    pub fn send(&self, route: &str, body: String) -> anyhow::Result<Answer> {
        self.accept(route, self.request(route, body)?).map(|_| Answer::Done)
    }

    pub fn delete(&self, path: &str) -> anyhow::Result<Answer> {
        self.send(&format!("DELETE {path}"), String::new())
    }

    /// What is not there is as good as deleted, provided that its vhost and its user are.
    pub fn clear(&self, path: &str) -> anyhow::Result<Answer> {
        match self.request(&format!("DELETE {path}"), String::new())? {
            Reply { status: 404, .. } => self.ensure_owners(path),
            reply => self.accept(path, reply).map(drop),
        }
        .map(|()| Answer::Done)
    }

    pub fn accept(&self, route: &str, Reply { status, body }: Reply) -> anyhow::Result<Value> {
        let body: Value = serde_json::from_str(&body).unwrap_or_default();
        if status < 300 {
            for warning in body["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                warn(warning);
            }
            return Ok(body);
        }
        self.ensure_owners(route)?;
        Err(match (status, body["reason"].as_str()) {
            (404, _) if route.contains("{queue}") => {
                self.fail(BAD_DATA, "there is no queue '{queue}' in vhost '{vhost}'")
            }
            (404, _) if route.contains("{name}") => self.fail(UNAVAILABLE, "'{name}' does not exist"),
            (_, Some(reason)) => failure(UNAVAILABLE, reason),
            (_, None) => failure(UNAVAILABLE, format!("the node refused with status {status}")),
        })
    }

    /// The API says only that something is not found.
    fn ensure_owners(&self, route: &str) -> anyhow::Result<()> {
        for vhost in ["{vhost}", "{vhost_name}"].into_iter().filter(|vhost| route.contains(vhost)) {
            if !route.starts_with("PUT vhosts/") && !self.exists(&format!("vhosts/{vhost}?disable_stats=true"))? {
                return Err(self.fail(BAD_DATA, &format!("Virtual host '{vhost}' does not exist")));
            }
        }
        for user in ["{username}", "{user}"].into_iter().filter(|user| route.contains(user)) {
            if !route.starts_with("PUT users/") && !self.exists(&format!("users/{user}"))? {
                return Err(self.fail(NO_USER, &format!("User \"{user}\" does not exist")));
            }
        }
        Ok(())
    }
}
