//! The regular expressions with which settings pick their layers.

use std::sync::OnceLock;

use fancy_regex::{Regex, RegexBuilder};

use crate::Result;
use crate::error::invalid;

/// Far more than a pattern for names compiles to.
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 100_000;

/// It is compiled when it is first needed, since a checkpoint may have one for each layer.
pub struct Pattern {
    text: String,
    is_anchored: bool,
    compiled: OnceLock<Result<Regex, String>>,
}

impl Pattern {
    /// As Python's `re.match`, which looks only at the start of a name.
    pub fn at_start(text: &str) -> Self {
        Self { text: text.into(), is_anchored: true, compiled: OnceLock::new() }
    }

    /// As Python's `re.search`.
    pub fn anywhere(text: &str) -> Self {
        Self { is_anchored: false, ..Self::at_start(text) }
    }

    pub fn matches(&self, name: &str) -> Result<bool> {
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
