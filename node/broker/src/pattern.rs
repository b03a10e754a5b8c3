//! The patterns of policies and permissions. Shards match them, so none may hang or panic.

use fancy_regex::{Expr, Regex, RegexBuilder};

const MAX_BYTES: usize = 16 << 10;
/// A pattern that needs more steps than this for a name does not match it. Any step may run each look-around over the
/// whole name, so they share the allowance.
const MAX_BACKTRACKS: usize = 10_000;
const MAX_LOOK_AROUNDS: usize = 16;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_WEIGHT: usize = 32_768;
/// A class or a look-around may be compiled as an expression by itself.
const HEAVY: usize = 64;

/// `None` for the usual ways to say "anything", which then cost nothing.
#[derive(Clone, Debug)]
pub struct Pattern(Option<Regex>);

/// Its size with the repetitions written out. `None` if it has what the engine cannot be trusted with.
fn weight(expression: &Expr) -> Option<usize> {
    let inner = match expression {
        Expr::Empty | Expr::Any { .. } | Expr::Assertion(_) | Expr::Literal { .. } => 0,
        Expr::Delegate { .. } => HEAVY,
        Expr::Concat(parts) | Expr::Alt(parts) => {
            parts.iter().try_fold(0_usize, |sum, part| Some(sum.saturating_add(weight(part)?)))?
        }
        Expr::Group(child) => weight(child)?,
        Expr::LookAround(child, _) | Expr::AtomicGroup(child) => weight(child)?.saturating_add(HEAVY),
        Expr::Repeat { child, lo, hi, .. } => {
            weight(child)?.saturating_mul(if *hi == usize::MAX { 1 } else { *hi }.max(*lo))
        }
        _ => return None,
    };
    Some(inner.saturating_add(1))
}

/// Where an expression stands. What is inside a look-around backtracks unseen by the limit.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Outside,
    InLookAround,
    RepeatedInLookAround,
}

/// Atomic groups count too. `None` if one is repeated inside another.
fn look_arounds(expression: &Expr, place: Place) -> Option<usize> {
    match expression {
        Expr::Concat(parts) | Expr::Alt(parts) => parts.iter().map(|part| look_arounds(part, place)).sum(),
        Expr::Repeat { child, hi: 2.., .. } if place != Place::Outside => {
            look_arounds(child, Place::RepeatedInLookAround)
        }
        Expr::Group(child) | Expr::Repeat { child, .. } => look_arounds(child, place),
        Expr::LookAround(..) | Expr::AtomicGroup(_) if place == Place::RepeatedInLookAround => None,
        Expr::LookAround(child, _) | Expr::AtomicGroup(child) => Some(look_arounds(child, Place::InLookAround)? + 1),
        _ => Some(0),
    }
}

/// As in RabbitMQ's PCRE, `\w`, `\d` and `\s` are of ASCII, which also keeps them small, and `\Q` quotes until `\E`.
fn from_pcre(mut text: &str) -> String {
    let mut translated = String::new();
    while let Some((before, after)) = text.split_once('\\') {
        let mut rest = after.chars();
        let (letter, class) =
            (rest.next(), |name, letter: char| format!("[[:{}{name}:]]", if letter.is_uppercase() { "^" } else { "" }));
        (translated, text) = (translated + before, rest.as_str());
        translated += &match letter {
            Some(letter @ ('w' | 'W')) => class("word", letter),
            Some(letter @ ('d' | 'D')) => class("digit", letter),
            Some(letter @ ('s' | 'S')) => class("space", letter),
            Some('Q') => {
                let (quoted, rest) = text.split_once("\\E").unwrap_or((text, ""));
                text = rest;
                fancy_regex::escape(quoted).into_owned()
            }
            other => ['\\'].into_iter().chain(other).collect(),
        };
    }
    translated + text
}

fn compile(text: &str) -> Result<Regex, String> {
    let tree = Expr::parse_tree(text).map_err(|cause| cause.to_string())?.expr;
    if weight(&tree).ok_or("backreferences, conditions, recursion, \\G and \\K are not supported")? > MAX_WEIGHT {
        return Err("it is too large once its repetitions are written out".to_owned());
    }
    let count = look_arounds(&tree, Place::Outside).ok_or("a look-around is repeated inside another")?;
    if count > MAX_LOOK_AROUNDS {
        return Err(format!("it is too large: it has more than {MAX_LOOK_AROUNDS} look-arounds"));
    }
    let mut builder = RegexBuilder::new(text);
    builder.backtrack_limit(MAX_BACKTRACKS / count.max(1)).delegate_size_limit(MAX_COMPILED_BYTES);
    builder.build().map_err(|cause| cause.to_string())
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if matches!(text, ".*" | "^.*") {
            return Ok(Self(None));
        }
        if text.len() > MAX_BYTES {
            return Err(format!("its pattern is longer than {MAX_BYTES} bytes"));
        }
        compile(&from_pcre(text))
            .map(|regex| Self(Some(regex)))
            .map_err(|why| format!("invalid pattern '{text}': {why}"))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|regex| regex.is_match(name).unwrap_or(false))
    }
}
