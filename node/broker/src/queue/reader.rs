//! Walking through the log's blocks.

use super::{Shelf, Wait};
use crate::Numbers;
use crate::message::{BLOCK_BYTES, Messages};

/// Keeps the rest of the block that it is in, so that taking messages one by one walks the block only once.
#[derive(Default)]
pub struct Reader {
    rest: Option<Messages>,
    /// A message that was too large for the budget, so that it is not loaded again to find that out.
    passed_over: Option<u64>,
}

impl Reader {
    /// The rest of the block from `number` on.
    pub fn seek(&mut self, number: u64, shelf: &dyn Shelf) -> Result<&mut Messages, Wait> {
        let known = self.rest.take().filter(|rest| rest.numbers().contains(&number));
        let mut messages = known.or_else(|| shelf.block(number)).ok_or(Wait::Block)?;
        messages.skip_to(number);
        Ok(self.rest.insert(messages))
    }

    /// Unless its queue `may_spend`, a message that is larger than a block must wait, and is not kept meanwhile.
    pub fn require_affordable(&mut self, number: u64, may_spend: bool, shelf: &dyn Shelf) -> Result<(), Wait> {
        let is_known = self.passed_over.take() == Some(number);
        if may_spend || !is_known && self.seek(number, shelf)?.block.bytes.len() <= BLOCK_BYTES {
            return Ok(());
        }
        (self.rest, self.passed_over) = (None, Some(number));
        Err(Wait::Budget)
    }

    /// Takes from `first` on, as far as its block goes and `present` has no gap.
    pub fn take(
        &mut self,
        first: u64,
        present: &Numbers,
        (count, max_bytes): (u64, usize),
        shelf: &dyn Shelf,
    ) -> Result<Messages, Wait> {
        let rest = self.seek(first, shelf)?;
        let wanted = first..first + count.min(rest.block.count.into());
        let count = if count == 1 || present.contains(first + 1) && present.contains_range(wanted.clone()) {
            count
        } else {
            wanted.take_while(|number| present.contains(*number)).count() as u64
        };
        let taken = rest.take_front(count, max_bytes);
        self.rest.take_if(|rest| rest.block.count == 0);
        Ok(taken)
    }

    pub fn take_one(&mut self, number: u64, shelf: &dyn Shelf) -> Result<Messages, Wait> {
        self.take(number, &Numbers::new(), (1, usize::MAX), shelf)
    }

    /// Takes out of `numbers` the first of them, and those that follow it in its block.
    pub fn pop(&mut self, numbers: &mut Numbers, shelf: &dyn Shelf) -> Result<Messages, Wait> {
        let messages = self.take(numbers.min().ok_or(Wait::Block)?, numbers, (u64::MAX, usize::MAX), shelf)?;
        numbers.remove_range(messages.numbers());
        Ok(messages)
    }

    /// For a reader that may stand still for long, and is one of many.
    pub fn drop_if_large(&mut self) {
        self.rest.take_if(|rest| rest.block.bytes.len() > BLOCK_BYTES);
    }
}
