//! Hands out the parts of Y to workers, each part once.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::apart::Apart;
use crate::kernels::Destination;

/// Some rows of Y, cut into a grid.
pub(super) struct PartQueue<'a> {
    y: &'a Destination<'a>,
    rows: Range<usize>,
    part_rows: usize,
    part_columns: usize,
    next: Apart<AtomicUsize>,
}

/// One cell of the grid.
pub(super) struct Part<'a> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub y: Destination<'a>,
}

impl<'a> PartQueue<'a> {
    /// The borrow is mutable so that nothing else can share `y` out meanwhile.
    pub fn new(
        y: &'a mut Destination<'_>,
        rows: Range<usize>,
        part_rows: usize,
        part_columns: usize,
    ) -> Self {
        Self { y, rows, part_rows, part_columns, next: Apart::default() }
    }

    pub fn count(&self) -> usize {
        self.down() * self.y.columns().div_ceil(self.part_columns)
    }

    fn down(&self) -> usize {
        self.rows.len().div_ceil(self.part_rows)
    }

    /// The next part that nobody has taken. Parts of the same columns follow each other, so that
    /// their weights come from memory once.
    pub fn take(&self) -> Option<Part<'_>> {
        let (down, count) = (self.down(), self.count());
        let advance = |index| (index < count).then_some(index + 1);
        let index = self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance).ok()?;
        let row = self.rows.start + index % down * self.part_rows;
        let column = index / down * self.part_columns;
        let rows = row..self.rows.end.min(row + self.part_rows);
        let columns = column..self.y.columns().min(column + self.part_columns);
        // SAFETY: cells of a grid do not overlap, the counter gives each index out once, and only
        // this queue can reach `y`.
        let y = unsafe { self.y.share(rows.clone(), columns.clone()) };
        Some(Part { rows, columns, y })
    }
}
