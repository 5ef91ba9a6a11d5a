//! Where prepared rows of X lie in the scratch, and the tasks that write them.

use std::ops::Range;

use super::Operand;
use crate::kernels::Kernel;
use crate::quant::{LINE_BYTES, Panels};

pub(super) const LINE_WORDS: usize = LINE_BYTES / size_of::<u32>();

/// Values of X that a worker prepares at a time: a few microseconds of work.
const TASK_VALUES: usize = 16384;

/// Rows of X in the order and the precision that one kernel reads. Weights that read X alike share it.
pub(crate) struct PreparedX {
    pub kernel: &'static Kernel,
    /// The first matrix that reads it.
    pub reader: Operand,
    pub rows: Range<usize>,
    pub row_words: usize,
    /// For the outliers of a row. The lists follow the last row.
    pub list_words: usize,
    /// Where it starts in the scratch, in words. All other places count from here.
    pub start: usize,
    /// Whole tiles, and enough of them that a task is worth claiming.
    task_rows: usize,
}

impl PreparedX {
    /// For `reader`, which has these `panels`. It has yet to be given its start.
    pub(super) fn new(
        kernel: &'static Kernel,
        reader: Operand,
        panels: &Panels<'_>,
        rows: Range<usize>,
    ) -> Self {
        // Without any blocks no kernel runs, and tile kernels would still ask for padding.
        let [row_words, list_words] = match panels.blocks {
            0 => [0, 0],
            blocks => [(kernel.row_words)(panels.layout, blocks), kernel.list_words(panels)],
        };
        let task_rows = TASK_VALUES.div_ceil(panels.k.max(1)).next_multiple_of(kernel.span);
        Self { kernel, reader, rows, row_words, list_words, start: 0, task_rows }
    }

    /// The words of so many of its rows.
    pub fn words(&self, rows: usize) -> usize {
        rows.next_multiple_of(self.kernel.row_unit) * self.row_words
    }

    /// The words of some of its rows, which start at the edge of a span, and those of their lists.
    pub fn part(&self, rows: &Range<usize>) -> [Range<usize>; 2] {
        let (earlier, lists) = (rows.start - self.rows.start, self.words(self.rows.len()));
        let (own, list) = (earlier * self.row_words, lists + earlier * self.list_words);
        [own..own + self.words(rows.len()), list..list + rows.len() * self.list_words]
    }

    /// Where the next one starts in the scratch.
    pub fn end(&self) -> usize {
        self.start + self.part(&self.rows)[1].end.next_multiple_of(LINE_WORDS)
    }

    pub fn tasks(&self) -> usize {
        if self.row_words == 0 { 0 } else { self.rows.len().div_ceil(self.task_rows) }
    }

    /// A task's first row, and its [`part`](Self::part). No two overlap, and they come in order.
    pub fn task(&self, index: usize) -> (usize, Range<usize>, Range<usize>) {
        assert!(index < self.tasks() && self.task_rows.is_multiple_of(self.kernel.row_unit));
        let first = self.rows.start + index * self.task_rows;
        let [own, lists] = self.part(&(first..self.rows.end.min(first + self.task_rows)));
        (first, own, lists)
    }
}
