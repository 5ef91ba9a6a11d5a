//! A mixture of experts.
//!
//! The slots of a slab's tokens are sorted by expert, so that each expert is one term of an
//! ordinary product, whose Y is scratch. A last pass mixes that into the caller's Y.

use std::ops::Range;

use bytemuck::must_cast_slice_mut;

use super::call::{Call, Work};
use super::parts::{Part, PartQueue};
use super::profile::Probe;
use super::schedule::Operand;
use super::scratch::Scratch;
use super::{Buffer, plan};
use crate::error::clear_for;
use crate::kernels::Destination;
use crate::kernels::finish::Finisher;
use crate::quant::PANEL_COLUMNS;
use crate::{Error, MatmulOptions, Report, Result, Routing, Target};

/// Values of Y that a worker mixes at a time.
const PART_VALUES: usize = 16384;

/// The slots of one slab, sorted.
#[derive(Default)]
pub(super) struct Sorted {
    /// Where each expert's places end.
    ends: Vec<usize>,
    /// The row of X for each place.
    picks: Vec<usize>,
    /// The place of each slot, token by token.
    places: Vec<usize>,
    /// N results for each place.
    results: Buffer,
}

impl Call<'_> {
    /// The routing's ids must be those of the target's experts.
    pub fn mix(&self, target: &mut Target<'_>, routing: Routing<'_>) -> Result<Report> {
        let (tokens, slots) = (routing.ids.rows(), routing.ids.cols());
        let (first, n) = (target.weights[0].panels(), target.y.columns());
        // No form of X is much larger than floats are.
        let forms = 1 + usize::from(target.options.gates.is_some());
        let slot_words = first.k.saturating_mul(forms).saturating_add(n);
        let slab_tokens = plan::slab_tokens(tokens, slots.saturating_mul(slot_words));
        self.pool.lend(|scratch| {
            let mut mixture = Mixture {
                target,
                routing,
                scratch,
                slab_tokens,
                most_workers: self.executor.workers(),
            };
            mixture.schedule(self, 0)?;
            let schedule = &mixture.scratch.schedule;
            let busiest = schedule.forms.iter().rev().max_by_key(|form| form.rows.len());
            let kernel =
                busiest.map_or_else(|| self.selector.select(first.layout, 0), |form| form.kernel);
            let report = Report { kernel, threads: schedule.team.workers };
            let subject =
                self.subject(schedule, std::slice::from_ref(mixture.target), tokens * slots);
            self.watch(subject, report, mixture)
        })
    }
}

struct Mixture<'a, 't> {
    target: &'a mut Target<'t>,
    routing: Routing<'a>,
    scratch: &'a mut Scratch,
    slab_tokens: usize,
    /// Asked for once, so that a slab is cut in the same way each time.
    most_workers: usize,
}

impl Work for Mixture<'_, '_> {
    fn run(mut self, call: &Call<'_>, probe: impl Probe) -> Result<()> {
        if self.target.y.rows() == 0 || self.target.y.columns() == 0 {
            return Ok(());
        }
        let (tokens, slab_tokens) = (self.routing.ids.rows(), self.slab_tokens);
        // Slabs differ in their experts and kernels, and must not fail once Y has been touched.
        // So all get their memory first, and are then scheduled again.
        self.grow()?;
        for first in (0..tokens).step_by(slab_tokens).skip(1) {
            self.schedule(call, first)?;
            self.grow()?;
        }
        for first in (0..tokens).step_by(slab_tokens) {
            if tokens > slab_tokens {
                self.schedule(call, first)?;
            }
            self.multiply(call, probe);
            self.combine(call, first, probe)?;
        }
        Ok(())
    }
}

impl Mixture<'_, '_> {
    fn slab(&self, first: usize) -> Range<usize> {
        first..self.routing.ids.rows().min(first.saturating_add(self.slab_tokens))
    }

    /// Sorts the slab that starts with this token, and cuts it into tasks.
    fn schedule(&mut self, call: &Call<'_>, first: usize) -> Result<()> {
        let (tokens, experts) = (self.slab(first), self.target.weights.len());
        let Scratch { schedule, sorted, .. } = self.scratch;
        sorted.sort(&self.routing, tokens, experts, call.x.shape.rows)?;
        let (targets, mut start) = (std::slice::from_ref(self.target), 0);
        schedule.clear_for(experts)?;
        for (expert, &end) in sorted.ends.iter().enumerate() {
            if end > start {
                let weights = Operand { target: 0, expert, is_gate: false };
                schedule.push(targets, weights, start..end, &call.selector);
            }
            start = end;
        }
        schedule.cut(targets, &|| self.most_workers);
        Ok(())
    }

    fn grow(&mut self) -> Result<()> {
        let Scratch { schedule, sorted, memory } = self.scratch;
        let (rows, cols) = (sorted.picks.len(), self.target.y.columns());
        let values = rows.checked_mul(cols).ok_or(Error::TooLarge { rows, cols })?;
        sorted.results.grow_to(values.div_ceil(PANEL_COLUMNS))?;
        memory.grow_to(schedule)
    }

    fn multiply(&mut self, call: &Call<'_>, probe: impl Probe) {
        let Scratch { schedule, sorted: Sorted { picks, results, .. }, memory } = self.scratch;
        let results = must_cast_slice_mut(results.lines_mut());
        let into_scratch = Target {
            weights: self.target.weights,
            y: Destination::dense(results, picks.len(), self.target.y.columns()),
            options: MatmulOptions { adds: false, ..self.target.options },
        };
        call.driver(Some(picks), probe).run(schedule, &mut [into_scratch], memory);
    }

    fn combine(&mut self, call: &Call<'_>, first: usize, probe: impl Probe) -> Result<()> {
        let (tokens, slots, n) =
            (self.slab(first), self.routing.ids.cols(), self.target.y.columns());
        let Scratch { schedule, sorted: Sorted { places, results, .. }, .. } = self.scratch;
        let (results, weights): (&[f32], _) =
            (bytemuck::must_cast_slice(results.lines()), self.routing.weights);
        let (rows, terms_each) = match weights {
            Some(_) => (tokens, slots),
            None => (tokens.start * slots..tokens.end * slots, 1),
        };
        let terms = |row: usize| {
            let places = &places[(row - rows.start) * terms_each..][..terms_each];
            let weights = weights.map_or(&[1.0][..], |weights| weights.row(row));
            weights
                .iter()
                .zip(places)
                .map(move |(&weight, place)| (weight, &results[place * n..][..n]))
        };
        let backend = call.selector.select(self.target.weights[0].panels().layout, 1).backend;
        let finisher =
            Finisher { cpu: call.selector.cpu(), backend, adds: self.target.options.adds };

        // It has room for a grid for each expert, so this cannot fail.
        schedule.grids.clear_for(1)?;
        schedule.grids.push(0, rows.clone(), n, [PART_VALUES.div_ceil(n), n]);
        let workers = plan::workers_for_values(places.len() * n, schedule.team.workers)
            .min(schedule.grids.parts());
        let even_share = schedule.grids.parts().div_ceil(workers);
        let parts = PartQueue::new(std::slice::from_mut(self.target), &schedule.grids, workers);
        let mix = |Part { rows, y, .. }| finisher.mix(|row| terms(rows.start + row), y);
        call.driver(None, probe)
            .share(workers, |_, sweeps_up| probe.compute(even_share, parts.taker(sweeps_up), mix));
        Ok(())
    }
}

impl Sorted {
    /// A counting sort, which keeps the slots of an expert in their order.
    fn sort(
        &mut self,
        routing: &Routing<'_>,
        tokens: Range<usize>,
        experts: usize,
        x_rows: usize,
    ) -> Result<()> {
        let (Self { ends, picks, places, .. }, slots) = (self, routing.ids.cols());
        let count = tokens.len() * slots;
        for (values, len) in [(&mut *ends, experts), (&mut *picks, count), (&mut *places, count)] {
            clear_for(values, len)?;
            values.resize(len, 0);
        }
        let ids = tokens
            .clone()
            .take(count)
            .flat_map(|token| routing.ids.row(token))
            .map(|&id| id as usize);
        ids.clone().for_each(|id| ends[id] += 1);
        // Each is where its expert starts, until its slots have been placed.
        let mut start = 0;
        ends.iter_mut().for_each(|end| start += std::mem::replace(end, start));
        let slots_per_row = if x_rows == routing.ids.rows() { slots } else { 1 };
        for ((slot, id), place) in (tokens.start * slots..).zip(ids).zip(places) {
            *place = ends[id];
            picks[*place] = slot / slots_per_row;
            ends[id] += 1;
        }
        Ok(())
    }
}
