//! Every event becomes exactly one line, whatever the names in it hold.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

pub struct Lines {
    sink: Mutex<Box<dyn Write + Send>>,
    has_colour: bool,
}

/// The formatter hands over each event in one write.
pub struct Line<'a> {
    lines: &'a Lines,
    colour: Option<u8>,
}

impl Lines {
    pub fn new(sink: Box<dyn Write + Send>, has_colour: bool) -> Self {
        Self { sink: Mutex::new(sink), has_colour }
    }
}

impl<'a> MakeWriter<'a> for Lines {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line { lines: self, colour: None }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Line<'a> {
        let colour = match *event.level() {
            Level::ERROR => Some(31),
            Level::WARN => Some(33),
            _ => None,
        };
        Line { lines: self, colour: colour.filter(|_| self.has_colour) }
    }
}

impl Write for Line<'_> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = escaped(&String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event)));
        let line = match self.colour {
            Some(colour) => format!("\x1b[{colour}m{text}\x1b[0m\n"),
            None => text + "\n",
        };
        self.lines.sink.lock().unwrap_or_else(PoisonError::into_inner).write_all(line.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The escapes are JSON's, so they suit both formats.
fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        match character {
            '\n' => escaped.push_str("\\n"),
            '\r' => escaped.push_str("\\r"),
            // Controls, Unicode's own line ends, and the marks that turn the rest of a line round.
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                let _ = write!(escaped, "\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
