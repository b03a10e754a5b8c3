//! Dotted keys, the patterns that describe them, and the nearest pattern to a misspelt key.
//!
//! In a pattern, `*` stands for one word, and a final `**` for any number of words, even none.

use std::fmt;

/// Also keeps every name taken from a key within an AMQP short string.
const MAX_KEY_BYTES: usize = 255;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    words: Vec<String>,
}

impl Key {
    /// `\.` is a dot inside a word, as in `loopback_users.first\.last`.
    pub fn parse(text: &str) -> Option<Self> {
        if text.len() > MAX_KEY_BYTES {
            return None;
        }
        let mut words = Vec::new();
        let mut word = String::new();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            match character {
                '.' => words.push(std::mem::take(&mut word)),
                '\\' => word.push(characters.next().filter(|&escaped| escaped == '.')?),
                'a'..='z' | 'A'..='Z' | '0'..='9' | '_' | '-' => word.push(character),
                _ => return None,
            }
        }
        words.push(word);
        words.iter().all(|word| !word.is_empty()).then_some(Self { words })
    }

    pub fn last_word(&self) -> &str {
        self.words.last().map_or("", String::as_str)
    }

    pub fn word(&self, position: usize) -> &str {
        self.words.get(position).map_or("", String::as_str)
    }

    pub fn matches(&self, pattern: &str) -> bool {
        let mut words = self.words.iter();
        for part in pattern.split('.') {
            if part == "**" {
                return true;
            }
            if !words.next().is_some_and(|word| part == "*" || part == word) {
                return false;
            }
        }
        words.next().is_none()
    }

    /// The key that this one is probably a misspelling of. Of equally near ones, the first wins.
    pub fn nearest<'a>(&self, patterns: impl Iterator<Item = &'a str>) -> Option<String> {
        let written = self.to_string().to_ascii_lowercase();
        let max_edits = (written.len() / 4).clamp(1, 6);
        // Under a name left out, as in `default_user_tags = true`, the key is far from its pattern but begins it.
        let lacks_only_a_name = |candidate: &str| candidate.strip_suffix(".NAME") == Some(&written);
        patterns
            .map(|pattern| self.fill(pattern))
            .filter_map(|candidate| {
                if lacks_only_a_name(&candidate) {
                    return Some((1, candidate));
                }
                (candidate.len().abs_diff(written.len()) <= max_edits)
                    .then(|| (strsim::osa_distance(&written, &candidate.to_ascii_lowercase()), candidate))
            })
            .filter(|(edits, _)| *edits <= max_edits)
            .min_by_key(|(edits, _)| *edits)
            .map(|(_, candidate)| candidate)
    }

    /// The pattern with this key's own words in place of its wildcards.
    fn fill(&self, pattern: &str) -> String {
        let mut words = Vec::new();
        for (position, part) in pattern.split('.').enumerate() {
            match part {
                "**" => words.extend(self.words.iter().skip(position).cloned()),
                "*" => words.push(self.words.get(position).map_or("NAME", String::as_str).to_owned()),
                _ => words.push(part.to_owned()),
            }
        }
        Self { words }.to_string()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped: Vec<_> = self.words.iter().map(|word| word.replace('.', "\\.")).collect();
        formatter.write_str(&escaped.join("."))
    }
}
