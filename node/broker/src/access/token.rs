//! What a verified OAuth 2 token allows, by RabbitMQ's scopes: `PERMISSION:VHOST/NAME[/ROUTING_KEY]`.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::Permission;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Token {
    pub subject: String,
    pub tags: Vec<String>,
    /// Without the resource server's prefix.
    pub scopes: Vec<String>,
    pub expires_at_ms: Option<u64>,
    /// Those that are text. A scope may name them in braces.
    pub claims: BTreeMap<String, String>,
}

impl Token {
    /// The patterns of each scope that gives `permission`.
    fn patterns(&self, permission: Permission) -> impl Iterator<Item = [&str; 3]> {
        self.scopes.iter().filter_map(move |scope| {
            let mut parts = scope.strip_prefix(permission.name())?.strip_prefix(':')?.split('/');
            let patterns = [parts.next()?, parts.next()?, parts.next().unwrap_or("*")];
            parts.next().is_none().then_some(patterns)
        })
    }

    pub(super) fn opens(&self, vhost: &str) -> bool {
        let permissions = [Permission::Configure, Permission::Write, Permission::Read];
        permissions
            .into_iter()
            .flat_map(|it| self.patterns(it))
            .any(|[pattern, ..]| self.matches(pattern, vhost, vhost))
    }

    pub(super) fn allows(&self, permission: Permission, vhost: &str, name: &str, key: Option<&str>) -> bool {
        self.patterns(permission).any(|patterns| {
            let mut pairs = patterns.into_iter().zip([Some(vhost), Some(name), key]);
            pairs.all(|(pattern, text)| text.is_none_or(|text| self.matches(pattern, text, vhost)))
        })
    }

    /// `*` stands for anything.
    fn matches(&self, pattern: &str, text: &str, vhost: &str) -> bool {
        let mut pieces = pattern.split('*').map(|piece| self.expand(piece, vhost));
        let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(&first)) else { return false };
        let Some(last) = pieces.next_back() else { return rest.is_empty() };
        let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(&piece)?.1));
        rest.is_some_and(|rest| rest.ends_with(&last))
    }

    /// A claim's value is put in last, so that nothing in it has a meaning.
    fn expand(&self, mut piece: &str, vhost: &str) -> String {
        let (mut text, decode) = (String::new(), |text| percent_decode_str(text).decode_utf8_lossy());
        while let Some((before, rest)) = piece.split_once('{')
            && let Some((name, after)) = rest.split_once('}')
        {
            let value = if name == "vhost" { Some(vhost) } else { self.claims.get(name).map(String::as_str) };
            text += &decode(before);
            text += value.unwrap_or(&piece[before.len()..piece.len() - after.len()]);
            piece = after;
        }
        text + &decode(piece)
    }
}
