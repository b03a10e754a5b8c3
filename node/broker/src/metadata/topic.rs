//! A topic exchange's patterns, as a tree of words. A change copies only its own path.

use bytes::Bytes;
use rpds::HashTrieMapSync;

/// Holds a `T` for each pattern.
#[derive(Clone, Debug)]
pub struct TopicTree<T> {
    /// Hashed, since with many patterns the time goes on cache misses, and an ordered tree has three times as many.
    children: HashTrieMapSync<Bytes, Self>,
    /// That of the pattern that ends here.
    value: Option<T>,
    /// This node is a `#`, and so takes any number of further words.
    repeats: bool,
    /// Whether `children` has a `*` and a `#`, which spares most nodes two searches.
    has_wildcard: [bool; 2],
}

const WILDCARDS: [&[u8]; 2] = [b"*", b"#"];
const ONE_WORD: usize = 0;
const ANY_WORDS: usize = 1;

fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').filter(move |_| !key.is_empty())
}

impl<T> Default for TopicTree<T> {
    fn default() -> Self {
        Self { children: HashTrieMapSync::default(), value: None, repeats: false, has_wildcard: [false; 2] }
    }
}

impl<T: Clone> TopicTree<T> {
    pub fn insert(&mut self, pattern: &Bytes, value: T) {
        let mut node = self;
        for word in words(pattern) {
            if !node.children.contains_key(word) {
                node.children.insert_mut(pattern.slice_ref(word), Self { repeats: word == b"#", ..Self::default() });
                node.note_wildcards();
            }
            node = node.children.get_mut(word).expect("it is there or was just put there");
        }
        node.value = Some(value);
    }

    pub fn remove(&mut self, pattern: &[u8]) {
        self.remove_path(&words(pattern).collect::<Vec<_>>());
    }

    fn remove_path(&mut self, path: &[&[u8]]) {
        let Some((&word, rest)) = path.split_first() else { return self.value = None };
        let Some(child) = self.children.get_mut(word) else { return };
        child.remove_path(rest);
        if child.value.is_none() && child.children.is_empty() {
            self.children.remove_mut(word);
            self.note_wildcards();
        }
    }

    fn note_wildcards(&mut self) {
        self.has_wildcard = WILDCARDS.map(|wildcard| self.children.contains_key(wildcard));
    }

    fn wildcard(&self, which: usize) -> Option<&Self> {
        self.has_wildcard[which].then(|| self.children.get(WILDCARDS[which]))?
    }

    /// Follows all paths at once, so a run of `#` costs its length and not its combinations.
    pub fn matching(&self, key: &[u8]) -> impl Iterator<Item = &T> {
        let (mut reached, mut next) = (Vec::new(), Vec::new());
        self.enter(&mut reached);
        for word in words(key) {
            for node in reached.drain(..) {
                // Any `#` below this node has been reached already, and stays so.
                let same = (word != b"#").then(|| node.children.get(word)).flatten();
                same.into_iter().chain(node.wildcard(ONE_WORD)).for_each(|child| child.enter(&mut next));
                next.extend(node.repeats.then_some(node));
            }
            next.sort_unstable_by_key(|node| std::ptr::from_ref(*node));
            next.dedup_by_key(|node| std::ptr::from_ref(*node));
            std::mem::swap(&mut reached, &mut next);
        }
        reached.into_iter().filter_map(|node| node.value.as_ref())
    }

    /// A `#` also matches no word at all.
    fn enter<'a>(&'a self, reached: &mut Vec<&'a Self>) {
        reached.extend(std::iter::successors(Some(self), |node| node.wildcard(ANY_WORDS)));
    }
}
