//! Message bodies: a 16-byte stamp, then noise that follows from the stamp.
//!
//! So no two bodies share anything a broker could compress, and a consumer can check every byte without a copy.

use std::fmt;

pub const STAMP_BYTES: usize = 16;
/// A body is written in pieces that start at multiples of this.
pub const WORD_BYTES: usize = 8;

const SEQUENCE_MASK: u64 = (1 << 40) - 1;
const RUN_MASK: u32 = (1 << 24) - 1;
const TIME_MASK: u64 = (1 << 48) - 1;

/// Odd, so multiplying by it can be undone. It hides how alike neighbouring stamps are.
const SCRAMBLE: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
const UNSCRAMBLE: u128 = {
    // Newton's method: each round doubles the number of right bits, from three.
    let mut inverse = SCRAMBLE;
    while inverse.wrapping_mul(SCRAMBLE) != 1 {
        inverse = inverse.wrapping_mul(2u128.wrapping_sub(inverse.wrapping_mul(SCRAMBLE)));
    }
    inverse
};

/// Tells this run's messages from whatever else is in a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunId(u32);

impl RunId {
    pub const MAX: u32 = RUN_MASK;

    pub fn new(random: u32) -> Self {
        // Never zero, which is what a body of zeros would read as.
        Self((random & RUN_MASK).max(1))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:06x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub run: RunId,
    pub publisher: u16,
    pub sequence: u64,
    /// Since the run began. Only the low 48 bits travel, so read it through [`Self::age_ns`].
    pub due_ns: u64,
}

impl Stamp {
    pub fn read(body: &[u8]) -> Option<Self> {
        let packed = mix(u128::from_le_bytes(*body.first_chunk()?), UNSCRAMBLE);
        Some(Self {
            sequence: packed as u64 & SEQUENCE_MASK,
            due_ns: (packed >> 40) as u64 & TIME_MASK,
            publisher: (packed >> 88) as u16,
            run: RunId((packed >> 104) as u32),
        })
    }

    fn scrambled(self) -> u128 {
        let packed = u128::from(self.sequence & SEQUENCE_MASK)
            | u128::from(self.due_ns & TIME_MASK) << 40
            | u128::from(self.publisher) << 88
            | u128::from(self.run.0) << 104;
        mix(packed, SCRAMBLE)
    }

    pub fn age_ns(self, now_ns: u64) -> u64 {
        now_ns.wrapping_sub(self.due_ns) & TIME_MASK
    }

    /// A hash. Equal sums of these show that the same messages went in and came out, in whatever order.
    pub fn fingerprint(self) -> u64 {
        let scrambled = self.scrambled();
        noise(scrambled as u64 ^ (scrambled >> 64) as u64, 0)
    }

    /// Appends `length` bytes of the body from `offset`. The first piece must hold the whole stamp.
    pub fn write_body(self, out: &mut Vec<u8>, offset: usize, length: usize) {
        debug_assert!(offset.is_multiple_of(WORD_BYTES) && (offset >= STAMP_BYTES || offset == 0));
        let end = out.len() + length;
        if offset == 0 {
            out.extend_from_slice(&self.scrambled().to_le_bytes());
        }
        let (start, seed) = (out.len(), self.fingerprint());
        out.resize(start + (end - start).next_multiple_of(WORD_BYTES), 0);
        let (words, _) = out[start..].as_chunks_mut();
        for (word, index) in words.iter_mut().zip(offset.max(STAMP_BYTES) / WORD_BYTES..) {
            *word = noise(seed, index).to_le_bytes();
        }
        out.truncate(end);
    }

    /// Whether the rest of `body` is what was written after this stamp.
    pub fn matches(self, body: &[u8]) -> bool {
        let (first_index, seed) = (STAMP_BYTES / WORD_BYTES, self.fingerprint());
        let (words, tail) = body[STAMP_BYTES..].as_chunks();
        words.iter().zip(first_index..).all(|(word, index)| u64::from_le_bytes(*word) == noise(seed, index))
            && noise(seed, first_index + words.len()).to_le_bytes().starts_with(tail)
    }
}

/// Undone by mixing again with the inverse of `factor`.
fn mix(value: u128, factor: u128) -> u128 {
    let product = value.wrapping_mul(factor);
    (product ^ product >> 64).wrapping_mul(factor)
}

/// One multiplication for eight bytes, and no word depends on the one before.
fn noise(seed: u64, index: usize) -> u64 {
    let state = seed.wrapping_add((index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let product = u128::from(state) * u128::from(state ^ 0xf39c_c060_5ced_c835);
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const STAMP: Stamp = Stamp { run: RunId(RUN_MASK), publisher: 513, sequence: 1 << 39, due_ns: 1 << 47 };

    fn body(stamp: Stamp, length: usize) -> Vec<u8> {
        let mut body = Vec::new();
        stamp.write_body(&mut body, 0, length);
        body
    }

    #[test]
    fn a_body_of_any_size_carries_its_stamp() {
        for length in STAMP_BYTES..50 {
            let body = body(STAMP, length);
            assert_eq!((body.len(), Stamp::read(&body), STAMP.matches(&body)), (length, Some(STAMP), true));
        }
    }

    #[test]
    fn a_body_is_the_same_in_pieces() {
        let mut pieces = Vec::new();
        [(0, 24), (24, 24), (48, 5)].iter().for_each(|&(offset, length)| STAMP.write_body(&mut pieces, offset, length));
        assert_eq!(pieces, body(STAMP, 53));
    }

    #[test]
    fn any_changed_byte_is_noticed() {
        for place in 0..37 {
            let mut body = body(STAMP, 37);
            body[place] ^= 1;
            assert!(!Stamp::read(&body).unwrap().matches(&body), "byte {place}");
        }
    }

    #[test]
    fn neighbouring_bodies_repeat_nothing() {
        for length in [16, 1000] {
            let all: Vec<u8> = (0..100).flat_map(|sequence| body(Stamp { sequence, ..STAMP }, length)).collect();
            assert_eq!(all.windows(6).collect::<HashSet<_>>().len(), all.len() - 5);
        }
    }

    #[test]
    fn age_survives_the_wrap_of_the_stamped_time() {
        let due_ns = 3 * TIME_MASK;
        assert_eq!(Stamp::read(&body(Stamp { due_ns, ..STAMP }, 16)).unwrap().age_ns(due_ns + 500), 500);
    }
}
