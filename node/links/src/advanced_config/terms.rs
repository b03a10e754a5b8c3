//! The Erlang terms that a configuration file is written in.

use std::iter::Peekable;
use std::vec::IntoIter;

use erl_tokenize::{Keyword, Symbol, TokenValue};

const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Atom(String),
    /// A string or a binary.
    Text(String),
    Number(serde_json::Number),
    List(Vec<Term>),
    /// A map is a list of pairs.
    Tuple(Vec<Term>),
    /// A function, or a number or binary that no shovel could use.
    Other,
}

struct Parser<'a> {
    /// Each with its line.
    tokens: Peekable<IntoIter<(TokenValue<'a>, usize)>>,
    last_line: usize,
}

/// The file's one term. No error quotes the text, which holds passwords.
pub fn parse(text: &str) -> Result<Option<Term>, String> {
    let scanned = erl_tokenize::scan_tokens(text)
        .map_err(|error| format!("line {}: {}", error.position.line(), error.kind.message()))?;
    let lexical = scanned.into_iter().filter(|token| token.kind().is_lexical());
    let tokens: Vec<_> = lexical.map(|token| (token.value(text), token.start().line().get())).collect();
    let Some(&(_, last_line)) = tokens.last() else { return Ok(None) };
    let mut parser = Parser { tokens: tokens.into_iter().peekable(), last_line };
    let term = parser.term(0)?;
    parser.expect(Symbol::Dot, "a full stop")?;
    if parser.tokens.peek().is_some() { Err(parser.expected("nothing after the full stop")) } else { Ok(Some(term)) }
}

/// Each `{key, ...}` down to `max_depth`, as the keys that lead to it joined by dots, with its line.
pub fn key_lines(text: &str, max_depth: usize) -> Vec<(String, usize)> {
    let tokens = erl_tokenize::scan_tokens(text).unwrap_or_default();
    let (mut path, mut found, mut is_first) = (Vec::new(), Vec::new(), false);
    for token in tokens.into_iter().filter(|token| token.kind().is_lexical()) {
        let value = token.value(text);
        match &value {
            TokenValue::Symbol(Symbol::OpenBrace) => path.push(String::new()),
            TokenValue::Symbol(Symbol::CloseBrace) => _ = path.pop(),
            TokenValue::Atom(key) | TokenValue::String(key) if is_first && path.len() <= max_depth => {
                path.last_mut().into_iter().for_each(|last| last.push_str(key));
                found.push((path.join("."), token.start().line().get()));
            }
            _ => {}
        }
        is_first = value == TokenValue::Symbol(Symbol::OpenBrace);
    }
    found
}

impl Parser<'_> {
    fn expected(&mut self, what: &str) -> String {
        format!("line {}: expected {what}", self.tokens.peek().map_or(self.last_line, |(_, line)| *line))
    }

    fn skips(&mut self, symbol: Symbol) -> bool {
        self.tokens.next_if(|(token, _)| *token == TokenValue::Symbol(symbol)).is_some()
    }

    fn expect(&mut self, symbol: Symbol, what: &str) -> Result<(), String> {
        if self.skips(symbol) { Ok(()) } else { Err(self.expected(what)) }
    }

    fn term(&mut self, depth: usize) -> Result<Term, String> {
        let no_value = self.expected("a value");
        if depth > MAX_DEPTH {
            return Err(self.expected(&format!("no more than {MAX_DEPTH} levels of nesting")));
        }
        let inner = |parser: &mut Self| parser.term(depth + 1);
        let sign = if self.skips(Symbol::Hyphen) { -1 } else { 1 };
        Ok(match self.tokens.next().ok_or_else(|| no_value.clone())?.0 {
            TokenValue::Integer(number) => {
                number.and_then(|it| i64::try_from(it).ok()).map_or(Term::Other, |it| Term::Number((sign * it).into()))
            }
            TokenValue::Float(number) => {
                serde_json::Number::from_f64(sign as f64 * number).map_or(Term::Other, Term::Number)
            }
            _ if sign < 0 => return Err(no_value),
            TokenValue::Char(character) => Term::Number(u32::from(character).into()),
            TokenValue::Atom(name) => Term::Atom(name.into()),
            TokenValue::String(text) | TokenValue::SigilString { content: text, .. } => {
                let mut text = text.into_owned();
                while let Some((TokenValue::String(more), _)) =
                    self.tokens.next_if(|(it, _)| matches!(it, TokenValue::String(_)))
                {
                    text += &more;
                }
                Term::Text(text)
            }
            TokenValue::Symbol(Symbol::OpenSquare) => Term::List(self.items(Symbol::CloseSquare, "`]`", inner)?),
            TokenValue::Symbol(Symbol::OpenBrace) => Term::Tuple(self.items(Symbol::CloseBrace, "`}`", inner)?),
            TokenValue::Symbol(Symbol::Sharp) => {
                self.expect(Symbol::OpenBrace, "`{`")?;
                Term::List(self.items(Symbol::CloseBrace, "`}`", |parser| {
                    let key = inner(parser)?;
                    parser.expect(Symbol::DoubleRightArrow, "`=>`")?;
                    Ok(Term::Tuple(vec![key, inner(parser)?]))
                })?)
            }
            TokenValue::Symbol(Symbol::DoubleLeftAngle) => {
                let parts = self.items(Symbol::DoubleRightAngle, "`>>`", |parser| {
                    let part = inner(parser)?;
                    parser.skips(Symbol::Slash).then(|| inner(parser)).transpose().map(|_| part)
                })?;
                let texts = parts.into_iter().map(|part| if let Term::Text(text) = part { Some(text) } else { None });
                texts.collect::<Option<String>>().map_or(Term::Other, Term::Text)
            }
            TokenValue::Keyword(Keyword::Fun) => {
                inner(self)?;
                [Symbol::Colon, Symbol::Slash].into_iter().try_for_each(|symbol| {
                    self.expect(symbol, "`fun module:name/arity`").and_then(|()| inner(self).map(drop))
                })?;
                Term::Other
            }
            _ => return Err(no_value),
        })
    }

    fn items(
        &mut self,
        end: Symbol,
        shown: &str,
        item: impl Fn(&mut Self) -> Result<Term, String>,
    ) -> Result<Vec<Term>, String> {
        let mut items = Vec::new();
        while !self.skips(end) {
            if !items.is_empty() && !self.skips(Symbol::Comma) {
                return Err(self.expected(&format!("`,` or {shown}")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}
