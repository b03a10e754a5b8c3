//! A publisher's unconfirmed messages.

use std::collections::VecDeque;

use anyhow::{Result, ensure};

/// The limit is on the span from the oldest unconfirmed message, so one that is never confirmed cannot grow it.
pub struct ConfirmWindow {
    /// `None` once confirmed ahead of an older message.
    due_ns: VecDeque<Option<u64>>,
    oldest_tag: u64,
    max_messages: usize,
}

impl ConfirmWindow {
    pub fn new(max_messages: usize) -> Self {
        Self { due_ns: VecDeque::new(), oldest_tag: 1, max_messages }
    }

    pub fn is_full(&self) -> bool {
        self.due_ns.len() >= self.max_messages
    }

    pub fn is_empty(&self) -> bool {
        self.due_ns.is_empty()
    }

    pub fn oldest_tag(&self) -> u64 {
        self.oldest_tag
    }

    pub fn push(&mut self, due_ns: u64) {
        self.due_ns.push_back(Some(due_ns));
    }

    /// Calls `confirmed` with the due time of each message that this newly confirms.
    pub fn confirm(&mut self, tag: u64, multiple: bool, confirmed: impl FnMut(u64)) -> Result<()> {
        let next_tag = self.oldest_tag + self.due_ns.len() as u64;
        ensure!(tag < next_tag, "the broker confirmed delivery tag {tag}, which was never published");
        // Zero stands for everything so far.
        let tag = if multiple && tag == 0 { next_tag - 1 } else { tag };
        let end = (tag + 1).saturating_sub(self.oldest_tag) as usize;
        ensure!(
            multiple || (end > 0 && self.due_ns[end - 1].is_some()),
            "the broker confirmed delivery tag {tag} twice"
        );
        let start = if multiple { 0 } else { end - 1 };
        self.due_ns.range_mut(start..end).filter_map(Option::take).for_each(confirmed);
        while self.due_ns.front() == Some(&None) {
            self.due_ns.pop_front();
            self.oldest_tag += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window_of_four() -> ConfirmWindow {
        let mut window = ConfirmWindow::new(4);
        [10, 20, 30, 40].into_iter().for_each(|due_ns| window.push(due_ns));
        window
    }

    #[test]
    fn confirms_out_of_order_count_each_message_once() {
        let (mut window, mut seen) = (window_of_four(), Vec::new());
        window.confirm(2, false, |due_ns| seen.push(due_ns)).unwrap();
        assert!(window.is_full());
        window.confirm(3, true, |due_ns| seen.push(due_ns)).unwrap();
        window.confirm(0, true, |due_ns| seen.push(due_ns)).unwrap();
        assert_eq!(seen, [20, 10, 30, 40]);
        assert!(window.is_empty());
    }

    #[test]
    fn a_repeated_or_invented_confirm_is_an_error() {
        let mut window = window_of_four();
        window.confirm(1, false, drop).unwrap();
        window.confirm(3, false, drop).unwrap();
        assert!([0, 1, 3, 5, u64::MAX].iter().all(|&tag| window.confirm(tag, false, drop).is_err()));
    }
}
