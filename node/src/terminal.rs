//! Text for people. Whatever users or files have named reaches a terminal only through [`printable`].

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

/// Escapes what is not UTF-8, and whatever could steer a terminal.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\'' | '\\' => text.push(character),
                _ => text.extend(character.escape_debug()),
            }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

/// As `1 queue` or `2 queues`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// In UTC.
pub fn moment(ms: u64) -> String {
    let time = chrono::DateTime::from_timestamp_millis(ms.try_into().unwrap_or(0)).unwrap_or_default();
    time.format("%Y-%m-%d %H:%M:%S%.3f UTC").to_string()
}

pub fn is_agreed() -> io::Result<bool> {
    let mut answer = String::new();
    write!(io::stderr(), "Go ahead? [y/N] ")?;
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// The first `text_columns` are aligned left, and the numbers after them right.
pub fn write_table<const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    text_columns: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = [headings.map(str::to_owned)].into_iter().chain(rows);
    let rows: Vec<_> =
        rows.map(|row| row.map(|cell| if cell.is_empty() { "-".into() } else { printable(cell) })).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    for row in &rows {
        let cells = row.iter().zip(widths).enumerate().map(|(at, (cell, width))| {
            let padding = " ".repeat(width - cell.chars().count());
            if at < text_columns { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_is_singular() {
        let texts = [0, 1, 2, 11].map(|count| counted(count, "message"));
        assert_eq!(texts, ["0 messages", "1 message", "2 messages", "11 messages"]);
    }
}
