//! Hands out each tile of an attention's results, once.

use std::ops::Range;

use super::counter::TaskCounter;
use crate::dispatch::plan::Cut;
use crate::kernels::Destination;

/// Some rows, and some *groups* of columns.
pub(crate) struct Tile<'a> {
    pub rows: Range<usize>,
    pub groups: Range<usize>,
    pub y: Destination<'a>,
}

pub(crate) struct TileQueue<'a> {
    y: Destination<'a>,
    /// Of the rows and of the groups.
    cuts: [Cut; 2],
    /// The columns in a group.
    width: usize,
    counter: TaskCounter,
}

impl<'a> TileQueue<'a> {
    pub fn new(y: Destination<'a>, cuts: [Cut; 2], width: usize, workers: usize) -> Self {
        Self {
            y,
            cuts,
            width,
            counter: TaskCounter::new(cuts[0].count() * cuts[1].count(), workers, 1),
        }
    }

    pub fn count(&self) -> usize {
        self.cuts[0].count() * self.cuts[1].count()
    }

    /// What one worker calls for its next tile. One that `drains` the queue leaves none.
    ///
    /// Tiles of the same heads follow each other, so that workers share those keys in the cache. The
    /// last tokens come first, since under a causal mask they take longest.
    pub fn taker<'q>(&'q self, worker: usize, drains: bool) -> impl FnMut() -> Option<Tile<'q>> {
        let (mut cursor, [down, across]) = (self.counter.cursor(worker, 0, drains), self.cuts);
        move || {
            let number = self.counter.take(&mut cursor)?;
            let rows = down.piece(down.count() - 1 - number % down.count());
            let groups = across.piece(number / down.count());
            // SAFETY: no two pieces of a `Cut` overlap, the counter gives each number out once, and
            // this queue owns `y`.
            let y = unsafe {
                self.y.share(rows.clone(), groups.start * self.width..groups.end * self.width)
            };
            Some(Tile { rows, groups, y })
        }
    }
}
