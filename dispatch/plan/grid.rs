//! Cuts each Y into tasks, and numbers them. No two tasks overlap, so workers may write them at once.

use std::ops::Range;

use crate::types::Result;
use crate::types::memory::clear_for;

/// Some rows of one target's Y, cut into tasks.
struct Grid {
    target: usize,
    rows: Range<usize>,
    columns: usize,
    /// The rows and columns of a task.
    size: [usize; 2],
    tail: TailSplit,
    /// The numbers of its tasks, among those of all grids.
    numbers: Range<usize>,
}

/// So many last tasks are split into smaller ones, so that a slow worker does not hold up the end.
#[derive(Clone, Copy)]
pub(super) struct TailSplit {
    pub tasks: usize,
    pub size: [usize; 2],
}

/// Where one task is. Where a split one reaches past an edge, it may be empty.
pub(crate) struct Bounds {
    /// The place of its grid among the others.
    pub grid: usize,
    pub target: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// All the tasks of one queue.
#[derive(Default)]
pub(crate) struct Grids(Vec<Grid>);

impl Grids {
    pub(super) fn clear_for(&mut self, grids: usize) -> Result<()> {
        clear_for(&mut self.0, grids)
    }

    /// Adds `rows` of a target that has so many `columns`, in tasks of `size`. They must come after
    /// the last grid's, by target and then by row.
    pub(super) fn push(
        &mut self,
        target: usize,
        rows: Range<usize>,
        columns: usize,
        size: [usize; 2],
        tail: Option<TailSplit>,
    ) {
        assert!(rows.start <= rows.end);
        assert!(
            self.0.last().is_none_or(|last| (last.target, last.rows.end) <= (target, rows.start))
        );
        let (first, tail) = (self.tasks(), tail.unwrap_or(TailSplit { tasks: 0, size }));
        let mut grid = Grid { target, rows, columns, size, tail, numbers: 0..0 };
        let (all, (whole, splits)) = (grid.unsplit_tasks(), grid.counts());
        grid.numbers = first..first + whole + (all - whole) * splits;
        self.0.push(grid);
    }

    pub fn tasks(&self) -> usize {
        self.0.last().map_or(0, |last| last.numbers.end)
    }

    pub fn bounds(&self, number: usize) -> Bounds {
        let place = self.0.partition_point(|grid| grid.numbers.end <= number);
        let grid = &self.0[place];
        let [rows, columns] = grid.task(number - grid.numbers.start);
        Bounds {
            grid: place,
            target: grid.target,
            rows: rows.start..rows.end.min(grid.rows.end),
            columns: columns.start..columns.end.min(grid.columns),
        }
    }
}

impl Grid {
    fn down(&self) -> usize {
        self.rows.len().div_ceil(self.size[0])
    }

    fn unsplit_tasks(&self) -> usize {
        self.down() * self.columns.div_ceil(self.size[1])
    }

    /// The tasks that stay whole, and how many each other one is split into.
    fn counts(&self) -> (usize, usize) {
        let ([rows, columns], [height, width]) = (self.size, self.tail.size);
        (
            self.unsplit_tasks().saturating_sub(self.tail.tasks),
            rows.div_ceil(height) * columns.div_ceil(width),
        )
    }

    /// The rows and columns of a task, which may reach past the edges. Tasks of the same columns
    /// follow each other, so that their weights come from memory once.
    fn task(&self, index: usize) -> [Range<usize>; 2] {
        let unsplit = |index: usize| {
            let row = self.rows.start + index % self.down() * self.size[0];
            let column = index / self.down() * self.size[1];
            [row..row + self.size[0], column..column + self.size[1]]
        };
        if self.tail.tasks == 0 {
            return unsplit(index);
        }
        let ((whole, splits), [height, width]) = (self.counts(), self.tail.size);
        let Some(index) = index.checked_sub(whole) else { return unsplit(index) };
        let ([rows, columns], within) = (unsplit(whole + index / splits), index % splits);
        let down = self.size[0].div_ceil(height);
        let (row, column) =
            (rows.start + within % down * height, columns.start + within / down * width);
        [row..rows.end.min(row + height), column..columns.end.min(column + width)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_cover_each_element_once_however_the_last_are_split() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let [m, n, task_rows, task_columns, height, width] = [(); 6].map(|()| rng.usize(1..14));
            let (first, tail) =
                (rng.usize(..m), TailSplit { tasks: rng.usize(..20), size: [height, width] });
            let (mut grids, mut visits) = (Grids::default(), vec![0; m * n]);
            grids.push(0, 0..first, n, [task_columns, task_rows], None);
            grids.push(0, first..m, n, [task_rows, task_columns], Some(tail));
            for Bounds { rows, columns, .. } in
                (0..grids.tasks()).map(|number| grids.bounds(number))
            {
                rows.for_each(|row| {
                    columns.clone().for_each(|column| visits[row * n + column] += 1)
                });
            }
            assert!(visits.iter().all(|&count| count == 1));
        }
    }
}
