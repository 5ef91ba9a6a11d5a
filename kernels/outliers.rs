//! The values of X that are taken out of their blocks before those are rounded to int8.
//!
//! Each row has a list of them, in the order of K:
//!
//! ```text
//! list | count | outlier 0 | outlier 1 | … | room for as many as the row could have |
//! ```

use bytemuck::{Pod, Zeroable, cast_slice, must_cast_ref};

use crate::quant::{Layout, Line, Panels, Spot};

/// An outlier is more than so many times as large as all but a few values of its block of X. At 4,
/// about seven values in 4,096 of a real model are outliers, and none of a normal distribution.
pub(crate) const RATIO: f32 = 4.0;

/// Those few, in a block of this length. It bounds the work for any X.
#[inline(always)]
pub(crate) const fn most_in(block_len: usize) -> usize {
    if block_len > 128 { 8 } else { 4 }
}

const WORDS: usize = size_of::<Outlier>() / size_of::<u32>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Outlier {
    pub value: f32,
    /// Where the weights that it meets are.
    pub spot: Spot,
}

/// The words of a list, for so many places along K in blocks of X of this length.
pub(crate) fn list_words(places: usize, block_len: usize) -> usize {
    1 + places.div_ceil(block_len) * most_in(block_len) * WORDS
}

/// A list that is being written.
pub(crate) struct List<'a>(&'a mut [u32]);

impl<'a> List<'a> {
    #[inline(always)]
    pub fn empty(words: &'a mut [u32]) -> Self {
        words[0] = 0;
        Self(words)
    }

    /// `place` counts along all of K, in the order of weights that have this `layout`.
    #[inline(always)]
    pub fn push(&mut self, layout: &Layout, place: usize, value: f32) {
        let outlier = Outlier { value, spot: Spot::new(layout, place) };
        let start = 1 + self.0[0] as usize * WORDS;
        self.0[start..][..WORDS].copy_from_slice(must_cast_ref::<_, [u32; WORDS]>(&outlier));
        self.0[0] += 1;
    }
}

/// Room for the lists of some rows.
pub(crate) struct Lists<'a> {
    pub words: &'a mut [u32],
    pub row_words: usize,
}

impl Lists<'_> {
    /// Rows of padding have none, and nor has X that is not rounded in blocks.
    #[inline(always)]
    pub fn start(&mut self, row: usize) -> Option<List<'_>> {
        let words = self.words.get_mut(row * self.row_words..(row + 1) * self.row_words)?;
        (!words.is_empty()).then(|| List::empty(words))
    }
}

/// The lists of a task's rows, and the weights that they meet.
#[derive(Clone, Copy)]
pub(crate) struct Outliers<'a> {
    words: &'a [u32],
    row_words: usize,
    pub weights: Panels<'a>,
}

impl<'a> Outliers<'a> {
    /// `None` if the lists are all empty, or have no words.
    pub fn new(words: &'a [u32], row_words: usize, weights: Panels<'a>) -> Option<Self> {
        let has_any = row_words > 0 && words.iter().step_by(row_words).any(|&count| count > 0);
        has_any.then_some(Self { words, row_words, weights })
    }

    /// The same lists, for other weights.
    pub fn meeting(self, weights: Panels<'a>) -> Self {
        Self { weights, ..self }
    }

    /// Where the usual part of a list is, some rows after this one. Lists lie too far apart to be foreseen.
    #[inline(always)]
    pub fn upcoming(&self, row: usize) -> [*const Line; 4] {
        let first = self.words.as_ptr().wrapping_add((row + 2) * self.row_words).cast::<Line>();
        [0, 1, 2, 3].map(|line| first.wrapping_add(line))
    }

    #[inline(always)]
    pub fn of_row(&self, row: usize) -> &'a [Outlier] {
        let list = &self.words[row * self.row_words..];
        cast_slice(&list[1..][..list[0] as usize * WORDS])
    }
}
