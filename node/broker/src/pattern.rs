//! The patterns of policies and permissions. Shards match them, so none may hang or panic.

use fancy_regex::{Expr, Regex, RegexBuilder};

const MAX_BYTES: usize = 16 << 10;
/// A pattern that needs more steps than this for a name does not match it.
const MAX_BACKTRACKS: usize = 10_000;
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

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if matches!(text, ".*" | "^.*") {
            return Ok(Self(None));
        }
        if text.len() > MAX_BYTES {
            return Err(format!("its pattern is longer than {MAX_BYTES} bytes"));
        }
        let compile = || match weight(&Expr::parse_tree(text).map_err(|cause| cause.to_string())?.expr) {
            None => Err("backreferences, conditions, recursion, \\G and \\K are not supported".to_owned()),
            Some(..=MAX_WEIGHT) => {
                let mut builder = RegexBuilder::new(text);
                let built = builder.backtrack_limit(MAX_BACKTRACKS).delegate_size_limit(MAX_COMPILED_BYTES).build();
                built.map(|regex| Self(Some(regex))).map_err(|cause| cause.to_string())
            }
            Some(_) => Err("it is too large once its repetitions are written out".to_owned()),
        };
        compile().map_err(|why| format!("invalid pattern '{text}': {why}"))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|regex| regex.is_match(name).unwrap_or(false))
    }
}
