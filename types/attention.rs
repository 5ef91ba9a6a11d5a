//! What an attention computes.

use std::ops::Range;

use super::{Heads, Precision};

/// What an attention has beyond `softmax(Q · Kᵀ / √size) · V`. A query and a key have this logit:
///
/// | Option | Value |
/// |---|---|
/// | [`scale`](Self::scale) | `s = scale · q · k` |
/// | [`soft_cap`](Self::soft_cap) | `s = cap · tanh(s / cap)` |
/// | [`mask`](Self::mask), [`slopes`](Self::slopes) | `s = s + slope · mask` |
///
/// A key is hidden from a query if any option hides it. What a hidden key and its value hold, even
/// NaN, does not reach that query. A query that sees no key gives zeros.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct AttentionOptions<'a> {
    pub(crate) scale: Option<f32>,
    pub(crate) soft_cap: Option<f32>,
    pub(crate) window: Option<usize>,
    pub(crate) lengths: Option<&'a [usize]>,
    pub(crate) mask: Option<Heads<'a>>,
    pub(crate) slopes: Option<&'a [f32]>,
    pub(crate) sinks: Option<&'a [f32]>,
    pub(crate) precision: Option<Precision>,
    pub(crate) label: &'a str,
}

impl<'a> AttentionOptions<'a> {
    /// Every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// The default is one over the square root of a key's size.
    pub fn scale(mut self, scale: f32) -> Self {
        self.scale = Some(scale);
        self
    }

    /// Keeps the scaled products between `-cap` and `cap`, as Gemma 2 does. It may be from 0.001 to 1000.
    pub fn soft_cap(mut self, cap: f32) -> Self {
        self.soft_cap = Some(cap);
        self
    }

    /// Hides later keys. The queries are the last tokens, so the last of them sees the last key.
    pub fn causal(mut self) -> Self {
        self.window.get_or_insert(usize::MAX);
        self
    }

    /// As [`causal`](Self::causal), but a query sees only so many keys, its own included. So it is
    /// at least 1.
    pub fn window(mut self, keys: usize) -> Self {
        self.window = Some(keys);
        self
    }

    /// The keys that each sequence has. The rest of its cache is hidden.
    pub fn lengths(mut self, lengths: &'a [usize]) -> Self {
        self.lengths = Some(lengths);
        self
    }

    /// Adds a value to each logit, where −∞ hides the key. The mask is floats, with a token for each
    /// query and a value for each key. If it has fewer heads than Q, head `h` takes its head `h % heads`,
    /// and so for sequences.
    ///
    /// `f32::MIN` gives a key no weight, but does not hide a NaN in it.
    pub fn mask(mut self, mask: Heads<'a>) -> Self {
        self.mask = Some(mask);
        self
    }

    /// ALiBi: a factor of the mask for each of Q's heads. If there is no mask, it is a factor of
    /// minus the distance between the query and the key.
    pub fn slopes(mut self, slopes: &'a [f32]) -> Self {
        self.slopes = Some(slopes);
        self
    }

    /// A logit for each of Q's heads, which takes part in the softmax but has no value.
    pub fn sinks(mut self, sinks: &'a [f32]) -> Self {
        self.sinks = Some(sinks);
        self
    }

    /// Sets the arithmetic of this call, in place of the [`Gemm`](crate::Gemm)'s.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = Some(precision);
        self
    }

    /// Names the call in a [`profile`](crate::profile).
    pub fn label(mut self, label: &'a str) -> Self {
        self.label = label;
        self
    }
}

/// The arguments of a call, whose shapes agree.
#[derive(Clone, Copy)]
pub(crate) struct Attention<'a> {
    pub q: Heads<'a>,
    pub k: Heads<'a>,
    pub v: Heads<'a>,
    pub options: AttentionOptions<'a>,
}

impl Attention<'_> {
    /// The heads of Q that share one of K.
    #[inline(always)]
    pub fn group(&self) -> usize {
        self.q.heads / self.k.heads
    }

    pub fn scale(&self) -> f32 {
        self.options.scale.unwrap_or_else(|| 1.0 / (self.q.size as f32).sqrt())
    }

    #[inline(always)]
    fn length(&self, sequence: usize) -> usize {
        self.options.lengths.map_or(self.k.tokens, |lengths| lengths[sequence])
    }

    /// How many keys come before a query's own.
    #[inline(always)]
    pub fn position(&self, sequence: usize, token: usize) -> i128 {
        self.length(sequence) as i128 - (self.q.tokens - token) as i128
    }

    /// The keys that a query sees, unless the mask hides them.
    #[inline(always)]
    pub fn reach(&self, sequence: usize, token: usize) -> Range<usize> {
        let Some(window) = self.options.window else { return 0..self.length(sequence) };
        let end = self.length(sequence).saturating_sub(self.q.tokens - 1 - token);
        end.saturating_sub(window)..end
    }
}

/// `factor · A · B` or `factor · A · Bᵀ`, for each sequence and each head of A.
#[derive(Clone, Copy)]
pub(crate) struct HeadProduct<'a> {
    pub a: Heads<'a>,
    pub b: Heads<'a>,
    pub transposes_b: bool,
    pub factor: f32,
}

impl HeadProduct<'_> {
    /// The results for one row of A.
    pub fn columns(&self) -> usize {
        if self.transposes_b { self.b.tokens } else { self.b.size }
    }
}
