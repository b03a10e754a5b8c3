//! The order in which one consumer may see each publisher's messages.

use anyhow::{Result, ensure};

pub struct Order {
    next_sequences: Vec<u64>,
    /// False when other consumers compete for the messages, and so leave gaps.
    sees_everything: bool,
}

impl Order {
    pub fn new(sees_everything: bool) -> Self {
        Self { next_sequences: Vec::new(), sees_everything }
    }

    pub fn check(&mut self, publisher: u16, sequence: u64) -> Result<()> {
        let index = usize::from(publisher);
        if index >= self.next_sequences.len() {
            self.next_sequences.resize(index + 1, 0);
        }
        let next = &mut self.next_sequences[index];
        ensure!(
            sequence >= *next,
            "repeated or out of order: message {sequence} of publisher {publisher} came after message {}",
            *next - 1
        );
        ensure!(
            sequence == *next || !self.sees_everything,
            "lost or out of order: message {sequence} of publisher {publisher} came in place of message {next}"
        );
        *next = sequence + 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(sees_everything: bool, messages: &[(u16, u64)]) -> bool {
        let mut order = Order::new(sees_everything);
        messages.iter().all(|&(publisher, sequence)| order.check(publisher, sequence).is_ok())
    }

    #[test]
    fn publishers_may_interleave() {
        assert!(accepts(true, &[(0, 0), (1, 0), (1, 1), (0, 1)]));
    }

    #[test]
    fn only_a_competing_consumer_may_see_gaps() {
        assert!(accepts(false, &[(0, 0), (0, 2)]));
        assert!(!accepts(true, &[(0, 0), (0, 2)]));
    }

    #[test]
    fn no_consumer_may_go_back() {
        assert!(!accepts(false, &[(0, 1), (0, 1)]));
        assert!(!accepts(false, &[(0, 2), (0, 1)]));
    }
}
