//! Running one task. Compact panels are expanded into its scratch, a few at a time.

use std::ops::Range;

use super::{Correction, Cpu, Epilogue, Kernel, Params, Task};
use crate::quant::{LINE_BYTES, PANEL_COLUMNS, Panels};

impl Kernel {
    /// The lines of scratch that [`run`](Self::run) needs for so many rows, and up to so many of these `panels`.
    pub(crate) fn scratch_for(
        &self,
        weights: &Panels<'_>,
        params: Params,
        rows: usize,
        panels: usize,
    ) -> usize {
        let expanded = self.expanded_at_once(weights, rows).map(|most| most.min(panels));
        (self.scratch_lines)(weights.layout, params.kc_lines, rows, expanded.unwrap_or(panels))
            + expanded.unwrap_or(0) * weights.layout.lines(weights.blocks)
    }

    /// `multiply`, for any weights, and with at least as much scratch as they need.
    pub(crate) fn run(&self, cpu: Cpu, mut task: Task<'_>) {
        let (activations, weights, params) = (task.activations, task.weights, task.params);
        let rows = task.epilogue.y.rows();
        let lines = |panels| (self.scratch_lines)(weights.layout, params.kc_lines, rows, panels);
        let (Some(compact), Some(expand), Some(panels)) =
            (weights.compact, self.expand, self.expanded_at_once(&weights, rows))
        else {
            return (self.multiply)(
                cpu,
                Task { scratch: &mut task.scratch[..lines(weights.count())], ..task },
            );
        };
        for first in (0..weights.columns).step_by(panels * PANEL_COLUMNS) {
            let columns = first..weights.columns.min(first + panels * PANEL_COLUMNS);
            let some = weights.slice(columns.clone());
            let (expanded, scratch) =
                task.scratch.split_at_mut(some.count() * some.layout.lines(some.blocks));
            expand(cpu, compact, some.lines, expanded);
            let (weights, scratch) = (
                Panels { compact: None, lines: expanded, ..some },
                &mut scratch[..lines(some.count())],
            );
            let epilogue = task.epilogue.part(columns, weights);
            (self.multiply)(cpu, Task { activations, weights, epilogue, params, scratch });
        }
    }

    fn expanded_at_once(&self, weights: &Panels<'_>, rows: usize) -> Option<usize> {
        weights.compact.and(self.expand).map(|_| self.panels_at_once(weights, rows))
    }

    /// How many panels to make in scratch at a time. Decoding takes the fewest that it can, which then
    /// stay nearest the core. Prefill reads X again for each turn, so it takes up to half as many
    /// bytes as X has.
    pub(crate) fn panels_at_once(&self, weights: &Panels<'_>, rows: usize) -> usize {
        let fitting = rows * weights.blocks * weights.layout.block_len
            / 2
            / LINE_BYTES
            / weights.layout.lines(weights.blocks).max(1);
        match self.decodes {
            Some(_) => (self.narrowest)(rows),
            None => (fitting / self.nr).max(1) * self.nr,
        }
    }
}

impl Epilogue<'_> {
    /// That of some `columns`, which are these `weights`.
    fn part<'a>(&'a mut self, columns: Range<usize>, weights: Panels<'a>) -> Epilogue<'a> {
        Epilogue {
            outliers: self.outliers.map(|outliers| outliers.meeting(weights)),
            correction: self.correction.map(|all| Correction {
                weight_sums: all.weight_sums.map(|sums| &sums[columns.clone()]),
                ..all
            }),
            bias: self.bias.map(|bias| &bias[columns.clone()]),
            y: self.y.columns_in(columns),
        }
    }
}
