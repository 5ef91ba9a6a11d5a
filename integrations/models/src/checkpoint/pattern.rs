//! The regular expressions with which settings pick their layers.

use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, BuildError};
use fancy_regex::{Regex, RegexBuilder};

use crate::Result;
use crate::error::invalid;

/// Far more than a pattern for names compiles to.
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 100_000;

/// Patterns, each with a number.
///
/// AutoRound writes one for each layer, and a mixture has tens of thousands. Those are only names,
/// so one search finds them all.
#[derive(Default)]
pub struct Patterns {
    literals: Vec<(String, usize)>,
    searcher: OnceLock<Result<AhoCorasick, BuildError>>,
    others: Vec<(Pattern, usize)>,
}

impl Patterns {
    /// As Python's `re.match`, which looks only at the start of a name.
    pub fn add_at_start(&mut self, text: &str, number: usize) {
        match text.strip_prefix(".*").and_then(literal) {
            Some(literal) => self.literals.push((literal, number)),
            None => self.others.push((Pattern::new(text, true), number)),
        }
    }

    /// As Python's `re.search`.
    pub fn add_anywhere(&mut self, text: &str, number: usize) {
        match literal(text.strip_prefix(".*").unwrap_or(text)) {
            Some(literal) => self.literals.push((literal, number)),
            None => self.others.push((Pattern::new(text, false), number)),
        }
    }

    /// The numbers of those that match, from the lowest.
    pub fn matches(&self, name: &str) -> Result<Vec<usize>> {
        let build = || AhoCorasick::new(self.literals.iter().map(|(literal, _)| literal));
        let searcher = self.searcher.get_or_init(build).as_ref().map_err(invalid)?;
        let found = searcher.find_overlapping_iter(name);
        let mut numbers: Vec<_> =
            found.map(|found| self.literals[found.pattern().as_usize()].1).collect();
        for (pattern, number) in &self.others {
            numbers.extend(pattern.matches(name)?.then_some(number));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }
}

/// The text that a pattern stands for, if it is only words and escaped dots, and perhaps `.*`.
fn literal(pattern: &str) -> Option<String> {
    let words = pattern.strip_suffix(".*").unwrap_or(pattern).split(r"\.");
    let is_word =
        |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    words.clone().all(is_word).then(|| words.collect::<Vec<_>>().join("."))
}

/// It is compiled when it is first needed.
struct Pattern {
    text: String,
    is_anchored: bool,
    compiled: OnceLock<Result<Regex, String>>,
}

impl Pattern {
    fn new(text: &str, is_anchored: bool) -> Self {
        Self { text: text.into(), is_anchored, compiled: OnceLock::new() }
    }

    fn matches(&self, name: &str) -> Result<bool> {
        let compile = || {
            let mut builder = RegexBuilder::new(&self.text);
            builder.delegate_size_limit(MAX_COMPILED_BYTES).backtrack_limit(MAX_BACKTRACKS);
            builder.build().map_err(|error| error.to_string())
        };
        let first = (self.compiled.get_or_init(compile).as_ref().map_err(Clone::clone))
            .and_then(|regex| regex.find(name).map_err(|error| error.to_string()));
        let first = first.map_err(|reason| {
            invalid(format_args!("its settings have the pattern {:?}: {reason}", self.text))
        })?;
        Ok(first.is_some_and(|first| !self.is_anchored || first.start() == 0))
    }
}
