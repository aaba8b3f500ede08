//! Routing keys that may be known only by a pattern, and an index of bindings by them.

use std::collections::{BTreeMap, HashSet};

use crate::policy::topic_matches;

/// One key, or every key that a topic pattern matches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RoutingKey<'a> {
    pub text: &'a str,
    pub is_pattern: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Word<'a> {
    Literal(&'a str),
    One,
    Many,
}

impl<'a> RoutingKey<'a> {
    pub const ANY: Self = Self { text: "#", is_pattern: true };

    pub fn exact(text: &'a str) -> Self {
        Self { text, is_pattern: false }
    }

    pub fn topic(text: &'a str) -> Self {
        Self { text, is_pattern: text.split('.').any(|word| word == "*" || word == "#") }
    }

    fn words(self) -> impl Iterator<Item = Word<'a>> {
        self.text.split('.').filter(move |_| !self.text.is_empty()).map(move |word| match word {
            "*" if self.is_pattern => Word::One,
            "#" if self.is_pattern => Word::Many,
            _ => Word::Literal(word),
        })
    }

    /// About how many pairs of words [`Self::covers`] compares.
    pub fn steps_to_cover(self, other: Self) -> usize {
        if self == other || !self.is_pattern {
            return 0;
        }
        let words = self.words().count();
        let tried: usize = other.words().map(|word| if word == Word::Many { words + 2 } else { 3 }).sum();
        words.saturating_mul(tried)
    }

    /// Whether every key of `other` is one of these.
    pub fn covers(self, other: Self) -> bool {
        if self == other || !self.is_pattern {
            return self == other;
        }
        // Tries `other` with a word that no pattern names in place of its wildcards.
        [0, 1, self.words().count() + 1].into_iter().all(|many| {
            let words = other.words().flat_map(|word| match word {
                Word::Literal(word) => std::iter::repeat_n(word, 1),
                Word::One => std::iter::repeat_n("\0", 1),
                Word::Many => std::iter::repeat_n("\0", many),
            });
            topic_matches(self.text.as_bytes(), words.collect::<Vec<_>>().join(".").as_bytes())
        })
    }
}

/// Whether some routing key matches both topic patterns.
pub fn patterns_overlap(a: &str, b: &str) -> bool {
    !KeyIndex::of([RoutingKey::topic(a)].into_iter()).overlapping(RoutingKey::topic(b)).0.is_empty()
}

/// A tree of words, so that a lookup does not try every binding of an exchange.
pub struct KeyIndex<'a>(Vec<Branch<'a>>);

#[derive(Default)]
struct Branch<'a> {
    next: BTreeMap<Word<'a>, usize>,
    /// It stands for a `#`, which takes any number of words.
    repeats: bool,
    ends: Vec<usize>,
}

impl<'a> KeyIndex<'a> {
    pub fn of(keys: impl Iterator<Item = RoutingKey<'a>>) -> Self {
        let mut branches = vec![Branch::default()];
        for (position, key) in keys.enumerate() {
            let mut at = 0;
            for word in key.words() {
                let fresh = branches.len();
                at = branches.get_mut(at).map_or(fresh, |branch| *branch.next.entry(word).or_insert(fresh));
                if at == fresh {
                    branches.push(Branch { repeats: word == Word::Many, ..Branch::default() });
                }
            }
            if let Some(branch) = branches.get_mut(at) {
                branch.ends.push(position);
            }
        }
        Self(branches)
    }

    /// The positions of the entries that have a key in common with `key`, and the steps that it took.
    pub fn overlapping(&self, key: RoutingKey<'a>) -> (Vec<usize>, usize) {
        let words: Vec<_> = key.words().collect();
        let (mut found, mut seen, mut open) = (Vec::new(), HashSet::new(), vec![(0, 0)]);
        while let Some((at, used)) = open.pop() {
            let Some(branch) = self.0.get(at).filter(|_| seen.insert((at, used))) else { continue };
            open.extend(branch.next.get(&Word::Many).map(|next| (*next, used)));
            let Some(word) = words.get(used) else {
                found.extend(&branch.ends);
                continue;
            };
            if branch.repeats || *word == Word::Many {
                open.push((at, used + 1));
            }
            match word {
                Word::Many => open.extend(branch.next.values().map(|next| (*next, used))),
                Word::One => open.extend(branch.next.values().map(|next| (*next, used + 1))),
                Word::Literal(_) => {
                    let nexts = [word, &Word::One].into_iter().filter_map(|word| branch.next.get(word));
                    open.extend(nexts.map(|next| (*next, used + 1)));
                }
            }
        }
        found.sort_unstable();
        (found, seen.len())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::message::arbitrary::seeded;

    fn pattern() -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(&["a", "b", "*", "#"]), 0..4)
            .prop_map(|words| words.join("."))
    }

    /// Every key of up to six words, which is enough to tell such patterns apart.
    fn keys() -> Vec<String> {
        let longer = |keys: &Vec<String>| {
            Some(keys.iter().flat_map(|key| ["a", "b", "c"].map(|word| format!("{key}.{word}"))).collect())
        };
        let keys = std::iter::successors(Some(vec![String::new()]), longer).take(7).flatten();
        keys.map(|key| key.trim_start_matches('.').to_owned()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

        #[test]
        fn patterns_compare_as_the_keys_that_they_match(
            bound in prop::collection::vec(pattern(), 1..5),
            asked in pattern(),
        ) {
            let matches = |pattern: &str, key: &str| topic_matches(pattern.as_bytes(), key.as_bytes());
            let keys: Vec<_> = keys().into_iter().filter(|key| matches(&asked, key)).collect();
            let (found, _) = KeyIndex::of(bound.iter().map(|text| RoutingKey::topic(text))).overlapping(RoutingKey::topic(&asked));
            for (position, pattern) in bound.iter().enumerate() {
                prop_assert_eq!(found.contains(&position), keys.iter().any(|key| matches(pattern, key)));
                let covers = RoutingKey::topic(pattern).covers(RoutingKey::topic(&asked));
                prop_assert_eq!(covers, keys.iter().all(|key| matches(pattern, key)));
            }
        }
    }
}
