//! Reading the SQL of AMQP's filter expressions, as far as RabbitMQ does.

use std::collections::VecDeque;

use bytes::Bytes;

use super::expression::Operator;
use super::{Datum, Expression, property};

const MAX_CHARS: usize = 4096;
/// This also bounds how deep an expression is.
const MAX_TOKENS: usize = 200;
/// The longer before those that begin them.
const SIGNS: [&str; 15] = ["<>", "!=", ">=", "<=", "=", ">", "<", "+", "-", "*", "/", "%", "(", ")", ","];
const KEYWORDS: [&str; 9] = ["AND", "OR", "NOT", "LIKE", "IN", "IS", "NULL", "ESCAPE", "UTC"];
const RESERVED: &str = "TRUE FALSE EXISTS NAN INF LOWER UPPER LEFT RIGHT SUBSTRING DATE";

enum Token {
    /// Or a keyword.
    Sign(&'static str),
    Text(String),
    Operand(Expression),
}

type Parsed<T = Expression> = Result<T, String>;

/// Up to the `quote` that ends it. Two of them stand for one.
fn quoted(rest: &mut &str, quote: char) -> Parsed<String> {
    let mut text = String::new();
    loop {
        let (part, after) = rest[1..].split_once(quote).ok_or_else(|| format!("a closing {quote} is missing"))?;
        text.push_str(part);
        *rest = after;
        if !after.starts_with(quote) {
            return Ok(text);
        }
        text.push(quote);
    }
}

fn take<'a>(rest: &mut &'a str, mut belongs: impl FnMut(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|character| !belongs(character)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn number(rest: &mut &str) -> Parsed {
    let mut last = ' ';
    let text = take(rest, |next| {
        let follows_exponent = std::mem::replace(&mut last, next) == 'E';
        next.is_ascii_alphanumeric() || next == '.' || follows_exponent && "+-".contains(next)
    });
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok().filter(|it| it.len() == 2)?, 16).ok();
    let binary: Option<Vec<u8>> = text.strip_prefix("0x").and_then(|hex| hex.as_bytes().chunks(2).map(byte).collect());
    let datum = binary.as_deref().map(Datum::Binary).or(text.parse().ok().map(Datum::Ulong));
    let datum = datum.or(text.parse().ok().map(Datum::Double));
    datum.map(Expression::constant).ok_or_else(|| format!("{text} is no number"))
}

fn word(rest: &mut &str) -> Parsed<Token> {
    let is_of_name = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let application = |name: &str| Expression::ApplicationProperty(Bytes::copy_from_slice(name.as_bytes()));
    let section = rest
        .split_once('.')
        .filter(|(section, _)| *section == "application-properties" || section.chars().all(is_of_name));
    if let Some((section, after)) = section {
        *rest = after;
        let name = take(rest, is_of_name);
        let place = property::NAMES.iter().position(|known| known.replace('-', "_") == name);
        return Ok(Token::Operand(match (section, place) {
            ("h" | "header", _) if name == "priority" => Expression::Priority,
            ("p" | "properties", Some(place)) => Expression::Property(place),
            ("a" | "application_properties" | "application-properties", _) if !name.is_empty() => application(name),
            _ => return Err(format!("there is no field {section}.{name}")),
        }));
    }
    let name = take(rest, is_of_name);
    Ok(match KEYWORDS.into_iter().find(|keyword| *keyword == name) {
        Some(keyword) => Token::Sign(keyword),
        None if name == "TRUE" || name == "FALSE" => Token::Operand(Expression::constant(Datum::Bool(name == "TRUE"))),
        None if RESERVED.split(' ').chain(KEYWORDS).any(|reserved| reserved.eq_ignore_ascii_case(name)) => {
            return Err(format!("{name} is reserved; write keywords in capitals, and such a name in brackets"));
        }
        None => Token::Operand(application(name)),
    })
}

struct Tokens(VecDeque<Token>);

impl Tokens {
    fn of(mut rest: &str) -> Parsed<Self> {
        let mut tokens = VecDeque::new();
        while let Some(first) = rest.trim_start().chars().next() {
            rest = rest.trim_start();
            tokens.push_back(match first {
                _ if tokens.len() == MAX_TOKENS => return Err(format!("it has over {MAX_TOKENS} tokens")),
                '\'' | '"' => Token::Text(quoted(&mut rest, first)?),
                '[' => {
                    Token::Operand(Expression::ApplicationProperty(quoted(&mut rest, ']')?.replace("[[", "[").into()))
                }
                '0'..='9' => Token::Operand(number(&mut rest)?),
                'a'..='z' | 'A'..='Z' => word(&mut rest)?,
                _ => {
                    let sign = SIGNS.into_iter().find(|sign| rest.starts_with(sign));
                    let sign = sign.ok_or_else(|| format!("{first:?} has no meaning here"))?;
                    rest = &rest[sign.len()..];
                    Token::Sign(sign)
                }
            });
        }
        Ok(Self(tokens))
    }

    fn accept(&mut self, wanted: &str) -> bool {
        self.0.pop_front_if(|token| matches!(token, Token::Sign(sign) if *sign == wanted)).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.accept(wanted) { Ok(()) } else { Err(format!("{wanted} is missing")) }
    }

    fn operator(&mut self, among: &[(&str, Operator)]) -> Option<Operator> {
        among.iter().find(|(sign, _)| self.accept(sign)).map(|(_, operator)| *operator)
    }

    fn chain(&mut self, operators: &[(&str, Operator)], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some(operator) = self.operator(operators) {
            left = left.with(operator, operand(self)?);
        }
        Ok(left)
    }

    fn condition(&mut self) -> Parsed {
        self.chain(&[("OR", Operator::Or)], |tokens| tokens.chain(&[("AND", Operator::And)], Self::comparison))
    }

    fn comparison(&mut self) -> Parsed {
        use Operator::{AtLeast, AtMost, Equal, Greater, Less};
        if self.accept("NOT") {
            return Ok(self.comparison()?.negated());
        }
        let left = self.sum()?;
        if let Some(operator) =
            self.operator(&[("=", Equal), ("<", Less), (">", Greater), ("<=", AtMost), (">=", AtLeast)])
        {
            return Ok(left.with(operator, self.sum()?));
        }
        if self.accept("<>") || self.accept("!=") {
            return Ok(left.with(Equal, self.sum()?).negated());
        }
        let (asks_for_null, is_negated) = (self.accept("IS"), self.accept("NOT"));
        let test = match () {
            () if asks_for_null => self.expect("NULL").map(|()| Expression::IsNull(Box::new(left)))?,
            () if self.accept("LIKE") => left.like(&self.pattern()?)?,
            () if self.accept("IN") => Expression::In(Box::new(left), self.choices()?),
            () if is_negated => return Err("LIKE or IN is missing after NOT".to_owned()),
            () => left,
        };
        Ok(if is_negated { test.negated() } else { test })
    }

    fn text(&mut self) -> Parsed<String> {
        if let Some(Token::Text(text)) = self.0.pop_front() { Ok(text) } else { Err("a string is missing".to_owned()) }
    }

    /// As a regular expression.
    fn pattern(&mut self) -> Parsed<String> {
        let (pattern, escape) = (self.text()?, self.accept("ESCAPE").then(|| self.text()).transpose()?);
        let escape = escape.map(|text| text.parse::<char>()).transpose().map_err(|_| "ESCAPE takes one character")?;
        let (mut characters, mut regex) = (pattern.chars(), String::new());
        let literal = |character: char| fancy_regex::escape(&character.to_string()).into_owned();
        while let Some(character) = characters.next() {
            regex += &match character {
                _ if Some(character) == escape => literal(characters.next().ok_or("a pattern ends in its escape")?),
                '%' => ".*".to_owned(),
                '_' => ".".to_owned(),
                _ => literal(character),
            };
        }
        Ok(regex)
    }

    fn choices(&mut self) -> Parsed<Vec<Expression>> {
        self.expect("(")?;
        let mut choices = vec![self.sum()?];
        while self.accept(",") {
            choices.push(self.sum()?);
        }
        self.expect(")").map(|()| choices)
    }

    fn sum(&mut self) -> Parsed {
        use Operator::{Add, Divide, Multiply, Remainder, Subtract};
        self.chain(&[("+", Add), ("-", Subtract)], |tokens| {
            tokens.chain(&[("*", Multiply), ("/", Divide), ("%", Remainder)], |tokens| {
                match tokens.operator(&[("+", Add), ("-", Subtract)]) {
                    Some(sign) => Ok(Expression::constant(Datum::Uint(0)).with(sign, tokens.operand()?)),
                    None => tokens.operand(),
                }
            })
        })
    }

    fn operand(&mut self) -> Parsed {
        match self.0.pop_front() {
            Some(Token::Operand(operand)) => Ok(operand),
            Some(Token::Text(text)) => Ok(Expression::constant(text.as_str().into())),
            Some(Token::Sign("(")) => self.condition().and_then(|inner| self.expect(")").map(|()| inner)),
            Some(Token::Sign("UTC")) => self.expect("(").and_then(|()| self.expect(")")).map(|()| Expression::Now),
            Some(Token::Sign(sign)) => Err(format!("{sign} is out of place")),
            None => Err("it ends too soon".to_owned()),
        }
    }
}

impl Expression {
    pub fn from_sql(sql: &str) -> Parsed {
        if sql.chars().nth(MAX_CHARS).is_some() {
            return Err(format!("it has over {MAX_CHARS} characters"));
        }
        let mut tokens = Tokens::of(sql)?;
        let expression = tokens.condition()?;
        if tokens.0.is_empty() { Ok(expression) } else { Err("there is more after its end".to_owned()) }
    }
}
