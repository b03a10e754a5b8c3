//! The types of value that keys share: numbers, sizes, words and text.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

/// The error says what is allowed, and completes the sentence "`key` must be ...".
pub(crate) type Parsed<T> = Result<T, String>;

pub(crate) fn integer<T: FromStr + PartialOrd + Display>(range: RangeInclusive<T>) -> impl Fn(&str) -> Parsed<T> {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
    }
}

pub(crate) fn milliseconds(text: &str) -> Parsed<Duration> {
    integer(1..=u64::from(u32::MAX))(text).map(Duration::from_millis)
}

pub(crate) fn decimal(range: RangeInclusive<f64>) -> impl Fn(&str) -> Parsed<f64> {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("a number from {} to {}, written like 0.5", range.start(), range.end()))
    }
}

/// What `KB`, `MB` and `GB` mean, which in RabbitMQ depends on the key. `KiB` and its kind never vary.
#[derive(Clone, Copy)]
pub(crate) enum Kilobyte {
    Decimal = 1000,
    Binary = 1024,
}

pub(crate) fn size<T>(kilobyte: Kilobyte, range: RangeInclusive<T>) -> impl Fn(&str) -> Parsed<T>
where
    T: TryFrom<u64> + PartialOrd + Display,
{
    move |text| {
        let bytes = bytes(text, kilobyte).and_then(|bytes| T::try_from(bytes).ok());
        bytes.filter(|bytes| range.contains(bytes)).ok_or_else(|| {
            let (min, max) = (range.start(), range.end());
            format!("a size from {min} to {max} bytes: a whole number, alone or with a unit such as KiB, MB or GiB")
        })
    }
}

fn bytes(text: &str, kilobyte: Kilobyte) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(|symbol: char| !symbol.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim_start().to_ascii_lowercase();
    let prefix = unit.strip_suffix('b').unwrap_or(&unit);
    let (letter, base) = match prefix.strip_suffix('i') {
        Some(letter) if !letter.is_empty() => (letter, Kilobyte::Binary),
        _ => (prefix, kilobyte),
    };
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == letter)?;
    digits.parse::<u64>().ok()?.checked_mul((base as u64).pow(power as u32))
}

/// One of a few words, in any letter case.
pub(crate) fn word<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Parsed<T> {
    move |text| {
        let chosen = choices.iter().find(|(word, _)| text.eq_ignore_ascii_case(word));
        chosen.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| format!("`{word}`")).collect();
            match words.split_last() {
                Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
                _ => words.concat(),
            }
        })
    }
}

pub(crate) fn boolean(text: &str) -> Parsed<bool> {
    word(&[("true", true), ("false", false)])(text)
}

/// `None` for a word such as `infinity` or `none`, and otherwise whatever `parse` makes of the text.
pub(crate) fn unless<T>(word: &str, parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |text| {
        if text.eq_ignore_ascii_case(word) {
            return Ok(None);
        }
        parse(text).map(Some).map_err(|allowed| format!("`{word}` or {allowed}"))
    }
}

pub(crate) fn any_text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

pub(crate) fn path(text: &str) -> Parsed<PathBuf> {
    if text.is_empty() { Err("a path".into()) } else { Ok(text.into()) }
}

/// Fits an AMQP short string.
pub(crate) fn name(text: &str) -> Parsed<String> {
    if (1..=255).contains(&text.len()) && !text.contains(char::is_control) {
        Ok(text.into())
    } else {
        Err("a name of 1 to 255 bytes, without control characters".into())
    }
}
