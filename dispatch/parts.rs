//! Hands out the parts of each Y to workers, each part once.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::apart::Apart;
use crate::error::clear_for;
use crate::kernels::Destination;
use crate::{Result, Target};

/// Some rows of one target's Y, cut into cells.
struct Grid {
    target: usize,
    rows: Range<usize>,
    part_rows: usize,
    part_columns: usize,
    /// Cells in a row of them.
    across: usize,
    /// The numbers of its cells, among those of all grids.
    cells: Range<usize>,
}

/// Grids that do not overlap, which every method checks.
#[derive(Default)]
pub(super) struct Grids(Vec<Grid>);

impl Grids {
    pub fn clear_for(&mut self, grids: usize) -> Result<()> {
        clear_for(&mut self.0, grids)
    }

    /// Adds `rows` of a target with so many `columns`, in cells of the size `part`. They must come
    /// after the last grid's, by target and then by row.
    pub fn push(&mut self, target: usize, rows: Range<usize>, columns: usize, part: [usize; 2]) {
        let [part_rows, part_columns] = part;
        let across = columns.div_ceil(part_columns);
        self.0.push(Grid { target, rows, part_rows, part_columns, across, cells: 0..0 });
        self.number(self.0.len() - 1);
    }

    /// Moves every grid to these rows. Each must have a target of its own.
    pub fn move_to(&mut self, rows: Range<usize>) {
        for place in 0..self.0.len() {
            self.0[place].rows = rows.clone();
            self.number(place);
        }
    }

    pub fn cells(&self) -> usize {
        self.0.last().map_or(0, |last| last.cells.end)
    }

    fn number(&mut self, place: usize) {
        let (grid, earlier) = self.0[..=place].split_last_mut().expect("it is not empty");
        let (start, last) = ((grid.target, grid.rows.start), earlier.last());
        assert!(grid.rows.start <= grid.rows.end);
        assert!(last.is_none_or(|last| (last.target, last.rows.end) <= start));
        let first = last.map_or(0, |last| last.cells.end);
        grid.cells = first..first + grid.rows.len().div_ceil(grid.part_rows) * grid.across;
    }
}

pub(super) struct PartQueue<'a> {
    pub targets: &'a [Target<'a>],
    grids: &'a [Grid],
    /// It runs past the last cell, but is too wide ever to wrap.
    next: Apart<AtomicU64>,
}

/// One cell.
pub(super) struct Part<'a> {
    /// The place of its grid among the others.
    pub grid: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub y: Destination<'a>,
}

impl<'a> PartQueue<'a> {
    /// The borrow is mutable so that nothing else can share the targets out meanwhile.
    pub fn new(targets: &'a mut [Target<'_>], grids: &'a Grids) -> Self {
        Self { targets, grids: &grids.0, next: Apart::default() }
    }

    /// The next part that nobody has taken. Parts of the same columns follow each other, so that
    /// their weights come from memory once.
    pub fn take(&self) -> Option<Part<'_>> {
        let count = self.grids.last()?.cells.end;
        // Among dozens of workers, most tries to compare and exchange would fail.
        let cell = usize::try_from(self.next.fetch_add(1, Ordering::Relaxed)).ok();
        let cell = cell.filter(|&cell| cell < count)?;
        let place = self.grids.partition_point(|grid| grid.cells.end <= cell);
        let Grid { target, ref rows, part_rows, part_columns, ref cells, .. } = self.grids[place];
        let (y, index) = (&self.targets[target].y, cell - cells.start);
        let down = rows.len().div_ceil(part_rows);
        let (row, column) = (rows.start + index % down * part_rows, index / down * part_columns);
        let rows = row..rows.end.min(row + part_rows);
        let columns = column..y.columns().min(column + part_columns);
        // SAFETY: neither grids nor their cells overlap, the counter gives each cell out once, and
        // nothing but this queue shares these targets out.
        let y = unsafe { y.share(rows.clone(), columns.clone()) };
        Some(Part { grid: place, rows, columns, y })
    }
}
