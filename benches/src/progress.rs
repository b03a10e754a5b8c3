//! Live progress on stderr: one line redrawn on a terminal, a plain line now and then anywhere else.

use std::io::{self, IsTerminal, Stderr, Write};
use std::time::Duration;

/// How often a benchmark should call [`Progress::update`].
pub const INTERVAL: Duration = Duration::from_secs(1);
const PLAIN_INTERVAL: Duration = Duration::from_secs(10);

const CLEAR_LINE: &str = "\r\x1b[K";
// A line that wrapped could not be redrawn.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Redrawn,
    Plain,
    Quiet,
}

/// Dropping it clears the line. Write errors are ignored: progress is not worth failing a run for.
pub struct Progress<W: Write = Stderr> {
    sink: W,
    style: Style,
    last_plain_line: Duration,
}

impl Progress {
    pub fn on_stderr(quiet: bool) -> Self {
        let redraws = io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let style = match (quiet, redraws) {
            (true, _) => Style::Quiet,
            (false, true) => Style::Redrawn,
            (false, false) => Style::Plain,
        };
        Self { sink: io::stderr(), style, last_plain_line: Duration::ZERO }
    }
}

impl<W: Write> Progress<W> {
    /// Shows `status` after the time since the benchmark began.
    pub fn update(&mut self, elapsed: Duration, status: &str) {
        let line = format!("{:>4} s  {status}", elapsed.as_secs());
        match self.style {
            Style::Redrawn => self.write(&format!("{CLEAR_LINE}{WRAP_OFF}{line}{WRAP_ON}")),
            Style::Plain if elapsed >= self.last_plain_line + PLAIN_INTERVAL => {
                self.last_plain_line = elapsed;
                self.write(&format!("{line}\n"));
            }
            Style::Plain | Style::Quiet => {}
        }
    }

    /// Prints a line that stays, even when quiet.
    pub fn note(&mut self, text: &str) {
        self.clear();
        self.write(&format!("{text}\n"));
    }

    fn clear(&mut self) {
        if self.style == Style::Redrawn {
            self.write(CLEAR_LINE);
        }
    }

    fn write(&mut self, text: &str) {
        let _ = self.sink.write_all(text.as_bytes());
    }
}

impl<W: Write> Drop for Progress<W> {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(style: Style) -> String {
        let mut text = Vec::new();
        let mut progress = Progress { sink: &mut text, style, last_plain_line: Duration::ZERO };
        progress.note("blocked");
        (1..=25).for_each(|second| progress.update(INTERVAL * second, "busy"));
        drop(progress);
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_log_file_gets_few_lines_and_no_escapes() {
        assert_eq!(shown(Style::Plain), "blocked\n  10 s  busy\n  20 s  busy\n");
        assert_eq!(shown(Style::Quiet), "blocked\n");
    }

    #[test]
    fn a_terminal_is_redrawn_each_second_and_left_clean() {
        let text = shown(Style::Redrawn);
        assert_eq!((text.matches("busy").count(), text.matches('\n').count()), (25, 1));
        assert!(text.ends_with(CLEAR_LINE));
    }
}
