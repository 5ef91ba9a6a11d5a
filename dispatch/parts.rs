//! Hands out the parts of each Y to workers, each part once.

use std::ops::Range;

use super::dealer::{Deal, Dealer, Hand};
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
    taper: Taper,
    /// The numbers of its parts, among those of all grids.
    parts: Range<usize>,
}

/// So many last cells are handed out in pieces, so that a slow worker does not hold up the end.
#[derive(Clone, Copy)]
pub(super) struct Taper {
    pub cells: usize,
    /// The rows and columns of a piece.
    pub piece: [usize; 2],
}

impl Grid {
    fn down(&self) -> usize {
        self.rows.len().div_ceil(self.part_rows)
    }

    /// The cells that are handed out whole, and the pieces of each other one.
    fn counts(&self) -> (usize, usize) {
        let [rows, columns] = self.taper.piece;
        let pieces = self.part_rows.div_ceil(rows) * self.part_columns.div_ceil(columns);
        ((self.down() * self.across).saturating_sub(self.taper.cells), pieces)
    }

    /// The rows and columns of one of its parts, which may be empty or reach past the edges.
    /// Parts of the same columns follow each other, so that their weights come from memory once.
    fn part(&self, index: usize) -> [Range<usize>; 2] {
        let cell = |index: usize| {
            let row = self.rows.start + index % self.down() * self.part_rows;
            let column = index / self.down() * self.part_columns;
            [row..row + self.part_rows, column..column + self.part_columns]
        };
        if self.taper.cells == 0 {
            return cell(index);
        }
        let ((whole, pieces), [height, width]) = (self.counts(), self.taper.piece);
        let Some(index) = index.checked_sub(whole) else { return cell(index) };
        let ([rows, columns], piece) = (cell(whole + index / pieces), index % pieces);
        let down = self.part_rows.div_ceil(height);
        let (row, column) =
            (rows.start + piece % down * height, columns.start + piece / down * width);
        [row..rows.end.min(row + height), column..columns.end.min(column + width)]
    }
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
        let taper = Taper { cells: 0, piece: part };
        self.0.push(Grid { target, rows, part_rows, part_columns, across, taper, parts: 0..0 });
        self.number(self.0.len() - 1);
    }

    /// Applies to the grid that was pushed last.
    pub fn taper(&mut self, taper: Taper) {
        let last = self.0.len() - 1;
        self.0[last].taper = taper;
        self.number(last);
    }

    /// Moves every grid to these rows. Each must have a target of its own.
    pub fn move_to(&mut self, rows: Range<usize>) {
        for place in 0..self.0.len() {
            self.0[place].rows = rows.clone();
            self.number(place);
        }
    }

    pub fn parts(&self) -> usize {
        self.0.last().map_or(0, |last| last.parts.end)
    }

    fn number(&mut self, place: usize) {
        let (grid, earlier) = self.0[..=place].split_last_mut().expect("it is not empty");
        let (start, last) = ((grid.target, grid.rows.start), earlier.last());
        assert!(grid.rows.start <= grid.rows.end);
        assert!(last.is_none_or(|last| (last.target, last.rows.end) <= start));
        let first = last.map_or(0, |last| last.parts.end);
        let (cells, (whole, pieces)) = (grid.down() * grid.across, grid.counts());
        grid.parts = first..first + whole + (cells - whole) * pieces;
    }
}

pub(super) struct PartQueue<'a> {
    pub targets: &'a [Target<'a>],
    grids: &'a [Grid],
    dealer: Dealer,
}

/// One cell, or a piece of one.
pub(super) struct Part<'a> {
    /// The place of its grid among the others.
    pub grid: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub y: Destination<'a>,
}

impl<'a> PartQueue<'a> {
    /// The borrow is mutable so that nothing else can share the targets out meanwhile.
    pub fn new(targets: &'a mut [Target<'_>], grids: &'a Grids, workers: usize) -> Self {
        Self { targets, grids: &grids.0, dealer: Dealer::new(grids.parts(), workers) }
    }

    /// What one worker calls for its next part. One that `sweeps_up` leaves none.
    pub fn taker<'q>(&'q self, sweeps_up: bool) -> impl FnMut() -> Option<Part<'q>> {
        let mut hand = Hand::new(sweeps_up);
        move || self.take(&mut hand)
    }

    fn take(&self, hand: &mut Hand) -> Option<Part<'_>> {
        loop {
            let number = match self.dealer.deal(hand) {
                Deal::Task(number) => number,
                Deal::Again => continue,
                Deal::Done => return None,
            };
            let place = self.grids.partition_point(|grid| grid.parts.end <= number);
            let grid = &self.grids[place];
            let (y, [rows, columns]) =
                (&self.targets[grid.target].y, grid.part(number - grid.parts.start));
            let rows = rows.start..rows.end.min(grid.rows.end);
            let columns = columns.start..columns.end.min(y.columns());
            if !rows.is_empty() && !columns.is_empty() {
                // SAFETY: neither grids nor their parts overlap, the dealer gives each part out
                // once, and nothing but this queue shares these targets out.
                let y = unsafe { y.share(rows.clone(), columns.clone()) };
                return Some(Part { grid: place, rows, columns, y });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Format, MatMut, PackedWeights};

    #[test]
    fn parts_cover_each_element_once_however_they_taper() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let [m, n, part_rows, part_columns, height, width] = [(); 6].map(|()| rng.usize(1..14));
            let (first, cells) = (rng.usize(..m), rng.usize(..20));
            let mut grids = Grids::default();
            grids.push(0, 0..m, n, [part_rows, part_columns]);
            grids.taper(Taper { cells, piece: [height, width] });
            grids.move_to(first..m);

            let weights = PackedWeights::from_blocks(Format::F32, &[], n, 0).unwrap();
            let (mut y, mut visits) = (vec![0.0_f32; m * n], vec![0; m * n]);
            let mut targets = [Target::new(&weights, MatMut::new(&mut y, m, n).unwrap())];
            let queue = PartQueue::new(&mut targets, &grids, rng.usize(1..20));
            for Part { rows, columns, .. } in std::iter::from_fn(queue.taker(true)) {
                for row in rows {
                    visits[row * n..][columns.clone()].iter_mut().for_each(|count| *count += 1);
                }
            }
            assert!(
                visits.iter().enumerate().all(|(at, &count)| count == i32::from(at / n >= first))
            );
        }
    }
}
