//! What a stored user may do in a vhost: patterns as they were written, and compiled.

use serde::{Deserialize, Serialize};

use crate::pattern::Pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Configure,
    Write,
    Read,
}

impl Permission {
    pub fn name(self) -> &'static str {
        ["configure", "write", "read"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permissions {
    pub configure: String,
    pub write: String,
    pub read: String,
}

/// Everything.
impl Default for Permissions {
    fn default() -> Self {
        Self { configure: ".*".to_owned(), write: ".*".to_owned(), read: ".*".to_owned() }
    }
}

/// For the routing keys of one topic exchange.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPermissions {
    pub write: String,
    pub read: String,
}

/// An empty pattern grants nothing. The user's and the vhost's names stand for themselves, whatever is in them.
fn compile(pattern: &str, user: &str, vhost: &str) -> Result<Pattern, String> {
    let pieces = pattern.split("{username}").map(|piece| piece.replace("{vhost}", &fancy_regex::escape(vhost)));
    let expanded = pieces.collect::<Vec<_>>().join(&fancy_regex::escape(user));
    Pattern::new(if pattern.is_empty() { "^$" } else { &expanded })
}

#[derive(Debug)]
pub struct Grant {
    pub written: Permissions,
    patterns: [Pattern; 3],
}

impl Grant {
    pub fn new(written: Permissions, user: &str, vhost: &str) -> Result<Self, String> {
        let [configure, write, read] =
            [&written.configure, &written.write, &written.read].map(|pattern| compile(pattern, user, vhost));
        Ok(Self { patterns: [configure?, write?, read?], written })
    }

    pub fn allows(&self, permission: Permission, name: &str) -> bool {
        self.patterns[permission as usize].matches(name)
    }
}

#[derive(Debug)]
pub struct TopicGrant {
    pub written: TopicPermissions,
    write: Pattern,
    read: Pattern,
}

impl TopicGrant {
    pub fn new(written: TopicPermissions, user: &str, vhost: &str) -> Result<Self, String> {
        Ok(Self { write: compile(&written.write, user, vhost)?, read: compile(&written.read, user, vhost)?, written })
    }

    pub fn allows(&self, permission: Permission, key: &str) -> bool {
        if permission == Permission::Write { &self.write } else { &self.read }.matches(key)
    }
}
