//! Disjoint sets of messages, each under a key: their priority, say. A message in no set has the default.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Numbers;

#[derive(Clone, Debug)]
pub struct Groups<K>(BTreeMap<K, Numbers>);

pub fn numbers_in(range: Range<u64>) -> Numbers {
    let mut numbers = Numbers::new();
    numbers.insert_range(range);
    numbers
}

#[inline]
pub fn first_from(numbers: &Numbers, from: u64) -> Option<u64> {
    let mut rest = numbers.iter();
    (Some(from) <= numbers.max()).then(|| rest.advance_to(from)).and_then(|()| rest.next())
}

impl<K> Default for Groups<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Copy + Ord> Groups<K> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.0.values().map(Numbers::len).sum()
    }

    /// No set is empty.
    pub fn iter(&self) -> impl Iterator<Item = (K, &Numbers)> {
        self.0.iter().map(|(key, numbers)| (*key, numbers))
    }

    pub fn has(&self, key: K) -> bool {
        self.0.contains_key(&key)
    }

    pub fn key_of(&self, number: u64) -> Option<K> {
        self.iter().find(|(_, numbers)| numbers.contains(number)).map(|(key, _)| key)
    }

    pub fn union(&self) -> Numbers {
        self.0.values().fold(Numbers::new(), |union, numbers| union | numbers)
    }

    pub fn insert(&mut self, key: K, number: u64) {
        self.0.entry(key).or_default().insert(number);
    }

    /// For messages that are under no other key.
    pub fn add(&mut self, key: K, numbers: &Numbers) {
        if !numbers.is_empty() {
            *self.0.entry(key).or_default() |= numbers;
        }
    }

    pub fn extend(&mut self, more: &Self) {
        more.iter().for_each(|(key, numbers)| self.add(key, numbers));
    }

    /// Puts the messages of `moved` under their new keys.
    pub fn reassign(&mut self, moved: &Self) {
        self.remove(&moved.union());
        self.extend(moved);
    }

    pub fn remove(&mut self, gone: &Numbers) {
        if !gone.is_empty() {
            self.change_each(|numbers| *numbers -= gone);
        }
    }

    pub fn keep_only(&mut self, kept: &Numbers) {
        self.change_each(|numbers| *numbers &= kept);
    }

    pub fn take_below(&mut self, end: u64) -> Self {
        let mut taken = self.clone();
        taken.change_each(|numbers| _ = numbers.remove_range(end..));
        self.change_each(|numbers| _ = numbers.remove_range(..end));
        taken
    }

    /// For sets that were built number by number, and are mostly stretches.
    pub fn compress(&mut self) {
        self.change_each(|numbers| _ = numbers.optimize());
    }

    fn change_each(&mut self, change: impl Fn(&mut Numbers)) {
        self.0.retain(|_, numbers| {
            change(numbers);
            !numbers.is_empty()
        });
    }

    /// Sorts `numbers` by their keys, with `default` for those that have none.
    pub fn split(&self, mut numbers: Numbers, default: K) -> Vec<(K, Numbers)> {
        let mut parts: Vec<_> = self.iter().map(|(key, group)| (key, group & &numbers)).collect();
        parts.iter().for_each(|(_, part)| numbers -= part);
        parts.push((default, numbers));
        parts.retain(|(_, part)| !part.is_empty());
        parts
    }
}

/// Each set in Roaring's portable form.
impl<K: Serialize> Serialize for Groups<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, numbers)| {
            let mut bytes = Vec::with_capacity(numbers.serialized_size());
            numbers.serialize_into(&mut bytes).expect("writing to memory cannot fail");
            (key, Bytes::from(bytes))
        }))
    }
}

impl<'de, K: Ord + Deserialize<'de>> Deserialize<'de> for Groups<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decode =
            |(key, bytes): (K, Bytes)| Ok((key, Numbers::deserialize_from(&bytes[..]).map_err(D::Error::custom)?));
        BTreeMap::deserialize(deserializer)?.into_iter().map(decode).collect::<Result<_, _>>().map(Self)
    }
}
