//! Cuts each Y into tasks, and numbers them. No two tasks overlap, so workers may write them at once.

use std::ops::Range;

use crate::quant::PANEL_COLUMNS;
use crate::types::Result;
use crate::types::memory::clear_for;

/// With more, tasks take no notice of memory nodes.
pub(crate) const MOST_NODES: usize = 16;

/// Some rows of one target's Y, cut into tasks.
struct Grid {
    target: usize,
    rows: Range<usize>,
    columns: usize,
    /// Each memory node has a *part* of so many columns, and all parts are cut alike.
    part_columns: usize,
    /// The rows and columns of a task.
    size: [usize; 2],
    tail: TailSplit,
    /// The numbers of its tasks, among those of all grids. The parts take turns.
    numbers: Range<usize>,
}

/// So many last tasks are split into smaller ones, so that a slow worker does not hold up the end.
#[derive(Clone, Copy)]
pub(super) struct TailSplit {
    pub tasks: usize,
    pub size: [usize; 2],
}

/// Where one task is.
pub(crate) struct Bounds {
    /// The place of its grid among the others.
    pub grid: usize,
    pub target: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// All the tasks of one queue.
#[derive(Default)]
pub(crate) struct Grids {
    all: Vec<Grid>,
    nodes: usize,
}

impl Grids {
    /// Makes room for so many `grids`, of weights that are spread over so many `nodes`.
    pub(super) fn clear_for(&mut self, grids: usize, nodes: usize) -> Result<()> {
        self.nodes = nodes;
        clear_for(&mut self.all, grids)
    }

    /// What is left of a task's number, divided by this, is the rank of the node that has its weights.
    pub fn nodes(&self) -> usize {
        self.nodes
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
            self.all.last().is_none_or(|last| (last.target, last.rows.end) <= (target, rows.start))
        );
        let (first, tail) = (self.tasks(), tail.unwrap_or(TailSplit { tasks: 0, size }));
        let part_panels = columns.div_ceil(PANEL_COLUMNS).div_ceil(self.nodes);
        let part_columns = part_panels.saturating_mul(PANEL_COLUMNS).min(columns);
        let mut grid = Grid { target, rows, columns, part_columns, size, tail, numbers: 0..0 };
        let (all, (whole, splits)) = (grid.unsplit_tasks(), grid.counts());
        grid.numbers = first..first + (whole + (all - whole) * splits) * self.nodes;
        self.all.push(grid);
    }

    pub fn tasks(&self) -> usize {
        self.all.last().map_or(0, |last| last.numbers.end)
    }

    pub fn numbers(&self, grid: usize) -> Range<usize> {
        self.all[grid].numbers.clone()
    }

    /// `None` if the task lies past an edge.
    pub fn bounds(&self, number: usize) -> Option<Bounds> {
        let place = self.all.partition_point(|grid| grid.numbers.end <= number);
        let (grid, part) = (&self.all[place], number % self.nodes);
        let [rows, columns] = grid.task((number - grid.numbers.start) / self.nodes);
        let in_part = |column: usize| part * grid.part_columns + column.min(grid.part_columns);
        let rows = rows.start..rows.end.min(grid.rows.end);
        let columns = in_part(columns.start)..in_part(columns.end).min(grid.columns);
        let is_empty = rows.is_empty() || columns.is_empty();
        (!is_empty).then_some(Bounds { grid: place, target: grid.target, rows, columns })
    }
}

impl Grid {
    fn down(&self) -> usize {
        self.rows.len().div_ceil(self.size[0])
    }

    fn unsplit_tasks(&self) -> usize {
        self.down() * self.part_columns.div_ceil(self.size[1])
    }

    /// The tasks that stay whole, and how many each other one is split into.
    fn counts(&self) -> (usize, usize) {
        let ([rows, columns], [height, width]) = (self.size, self.tail.size);
        (
            self.unsplit_tasks().saturating_sub(self.tail.tasks),
            rows.div_ceil(height) * columns.div_ceil(width),
        )
    }

    /// The rows and columns of a task in its part, which may reach past the edges. Tasks of the same columns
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
            let [m, task_rows, task_columns, height, width] = [(); 5].map(|()| rng.usize(1..14));
            let n = rng.usize(1..70);
            let (first, tail) =
                (rng.usize(..m), TailSplit { tasks: rng.usize(..20), size: [height, width] });
            let (mut grids, mut visits) = (Grids::default(), vec![0; m * n]);
            grids.clear_for(2, rng.usize(1..5)).unwrap();
            grids.push(0, 0..first, n, [task_columns, task_rows], None);
            grids.push(0, first..m, n, [task_rows, task_columns], Some(tail));
            for Bounds { rows, columns, .. } in
                (0..grids.tasks()).filter_map(|number| grids.bounds(number))
            {
                rows.for_each(|row| {
                    columns.clone().for_each(|column| visits[row * n + column] += 1)
                });
            }
            assert!(visits.iter().all(|&count| count == 1));
        }
    }
}
