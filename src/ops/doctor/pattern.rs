//! Policy patterns. With a policy for each queue, compiling each and trying it on all would take minutes.

use std::collections::HashMap;

use fancy_regex::{BytesMode, Expr, Regex, RegexOptionsBuilder};

const MAX_COMPILED: usize = 32;

/// A name matches if it starts with `prefix`, and `rest` matches it from byte `skip` on.
pub struct Pattern {
    pub prefix: String,
    pub skip: usize,
    pub rest: String,
}

impl Pattern {
    /// Patterns that differ only in their literal start get the same `rest`.
    pub fn split(pattern: &str) -> Self {
        let is_sequence = || Expr::parse_tree(pattern).is_ok_and(|tree| matches!(tree.expr, Expr::Concat(_)));
        // A quantifier reaches back over a comment.
        let anchored = pattern.strip_prefix('^').filter(|text| !text.contains("(?#") && is_sequence());
        let (prefix, tail) = literal_start(anchored.unwrap_or_default());
        if prefix.is_empty() || may_look_back(tail) {
            Self { prefix, skip: 0, rest: pattern.to_owned() }
        } else {
            Self { skip: prefix.len(), prefix, rest: format!("^{tail}") }
        }
    }
}

fn literal_start(mut text: &str) -> (String, &str) {
    let mut literal = String::new();
    loop {
        let mut chars = text.chars();
        let next = match chars.next() {
            Some('\\') => chars.next().filter(|c| ".-".contains(*c)),
            c => c.filter(|c| c.is_alphanumeric() || "-_:/".contains(*c)),
        };
        let Some(c) = next.filter(|_| !chars.as_str().starts_with(['?', '*', '+', '{'])) else {
            return (literal, text);
        };
        literal.push(c);
        text = chars.as_str();
    }
}

/// Whether it may depend on what comes before it, as `\b` and a look-behind do.
fn may_look_back(tail: &str) -> bool {
    let harmless = ["(?:", "[^", r"\.", r"\-", r"\d", r"\w"];
    let left = harmless.into_iter().fold(tail.replace(r"\\", "_"), |left, it| left.replace(it, "_"));
    left.contains(['^', '\\']) || left.contains("(?") || left.contains("[:")
}

#[derive(Default)]
pub struct Compiled(HashMap<String, Option<Regex>>);

impl Compiled {
    /// `None` if the pattern cannot be run here.
    pub fn get(&mut self, pattern: String) -> Option<&Regex> {
        if self.0.len() >= MAX_COMPILED && !self.0.contains_key(&pattern) {
            self.0.clear();
        }
        // The broker runs PCRE on bytes, and a look-ahead such as `^(?!amq\.)` is common.
        // Names are short, so a prefilter would cost more to build than it saves.
        let compile = |pattern: &String| {
            let mut options = RegexOptionsBuilder::new();
            options.bytes_mode(BytesMode::Ascii).build_delegate_prefilter(false).build(pattern.clone()).ok()
        };
        self.0.entry(pattern).or_insert_with_key(compile).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_for_each_service_shares_one_compiled_pattern() {
        for service in ["billing", "shop-2"] {
            let Pattern { prefix, rest, .. } =
                Pattern::split(&format!(r"^{service}\.(created|paid)\.[^.]+$"));
            assert_eq!((prefix, rest.as_str()), (format!("{service}."), r"^(created|paid)\.[^.]+$"));
        }
    }

    #[test]
    fn a_split_pattern_matches_what_the_whole_one_does() {
        let tails = [
            "",
            "$",
            "?c",
            "*$",
            "+$",
            "{2}",
            "|c",
            "(c|d)$",
            "(c)|d",
            "[|(]|c",
            r"\(|c",
            r"\b",
            r"\Bc",
            "(?<=b)c",
            "(?<!b)c",
            "(?!c)",
            "(?i)C|d",
            "(?#note)?c",
            "(^|d)c",
            r"(.)\1",
            r"\.?c",
            r"\\d",
            ".c",
            "é$",
        ];
        let names =
            ["", "a", "ab", "abb", "abc", "abcc", "abd", "ac", "c", "d", "ab.c", r"ab\d", "abé", "xabc"];
        let mut compiled = Compiled::default();
        for pattern in tails.iter().flat_map(|tail| [format!("^ab{tail}"), format!("ab{tail}")]) {
            let Pattern { prefix, skip, rest } = Pattern::split(&pattern);
            for name in names {
                let mut matches =
                    |it: &String, name: &str| compiled.get(it.clone()).unwrap().is_match(name).unwrap();
                let split = name.starts_with(&prefix) && matches(&rest, &name[skip..]);
                assert_eq!(split, matches(&pattern, name), "{pattern} on {name}");
            }
        }
    }
}
