//! A topic exchange's patterns, as a tree of words. A change copies only its own path.

use bytes::Bytes;
use rpds::RedBlackTreeMapSync;

#[derive(Clone, Debug, Default)]
pub struct TopicTree {
    children: RedBlackTreeMapSync<Bytes, TopicTree>,
    /// The pattern that ends here.
    pattern: Option<Bytes>,
    /// This node is a `#`, and so takes any number of further words.
    repeats: bool,
}

fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').filter(move |_| !key.is_empty())
}

impl TopicTree {
    pub fn insert(&mut self, pattern: &Bytes) {
        let mut node = self;
        for word in words(pattern) {
            if !node.children.contains_key(word) {
                node.children.insert_mut(pattern.slice_ref(word), Self { repeats: word == b"#", ..Self::default() });
            }
            node = node.children.get_mut(word).expect("it is there or was just put there");
        }
        node.pattern = Some(pattern.clone());
    }

    pub fn remove(&mut self, pattern: &[u8]) {
        self.remove_path(&words(pattern).collect::<Vec<_>>());
    }

    fn remove_path(&mut self, path: &[&[u8]]) {
        let Some((&word, rest)) = path.split_first() else { return self.pattern = None };
        let Some(child) = self.children.get_mut(word) else { return };
        child.remove_path(rest);
        if child.pattern.is_none() && child.children.is_empty() {
            self.children.remove_mut(word);
        }
    }

    /// Follows all paths at once, so a run of `#` costs its length and not its combinations.
    pub fn matching(&self, key: &[u8]) -> impl Iterator<Item = &Bytes> {
        let (mut reached, mut next) = (Vec::new(), Vec::new());
        self.enter(&mut reached);
        for word in words(key) {
            for node in reached.drain(..) {
                // Any `#` below this node has been reached already, and stays so.
                let children =
                    [word, b"*"].into_iter().filter(|word| *word != b"#").filter_map(|word| node.children.get(word));
                children.for_each(|child| child.enter(&mut next));
                next.extend(node.repeats.then_some(node));
            }
            next.sort_unstable_by_key(|node| std::ptr::from_ref(*node));
            next.dedup_by_key(|node| std::ptr::from_ref(*node));
            std::mem::swap(&mut reached, &mut next);
        }
        reached.into_iter().filter_map(|node| node.pattern.as_ref())
    }

    /// A `#` also matches no word at all.
    fn enter<'a>(&'a self, reached: &mut Vec<&'a Self>) {
        reached.extend(std::iter::successors(Some(self), |node| node.children.get(&b"#"[..])));
    }
}
