//! Sorts a mixture's slots by expert, so that each expert is one ordinary product.

use std::ops::Range;

use crate::quant::Experts;
use crate::types::memory::clear_for;
use crate::types::{Result, Routing};

/// The slots of one chunk of tokens. Each has a *place*: its row in the experts' products.
#[derive(Default)]
pub(crate) struct Routes {
    /// Where each expert's places end.
    pub(super) ends: Vec<usize>,
    /// The row of X for each place.
    pub picks: Vec<usize>,
    /// The place of each slot, token by token.
    pub places: Vec<usize>,
}

impl Routes {
    /// The place of a slot whose expert is absent.
    pub const ABSENT: usize = usize::MAX;

    /// A counting sort, which keeps the slots of an expert in their order.
    pub(super) fn sort(
        &mut self,
        routing: &Routing<'_>,
        tokens: Range<usize>,
        experts: Experts<'_>,
        x_rows: usize,
    ) -> Result<()> {
        let (Self { ends, picks, places, .. }, slots) = (self, routing.ids.cols());
        let count = tokens.len() * slots;
        let lengths = [experts.len(), count, count];
        for (values, len) in [&mut *ends, picks, places].into_iter().zip(lengths) {
            clear_for(values, len)?;
            values.resize(len, 0);
        }
        let ids = tokens
            .clone()
            .take(count)
            .flat_map(|token| routing.ids.row(token))
            .map(|&id| id as usize);
        ids.clone().for_each(|id| ends[id] += usize::from(experts.get(id).is_some()));
        // Each is where its expert starts, until its slots have been placed.
        let mut start = 0;
        ends.iter_mut().for_each(|end| start += std::mem::replace(end, start));
        picks.truncate(start);
        let slots_per_row = if x_rows == routing.ids.rows() { slots } else { 1 };
        for ((slot, id), place) in (tokens.start * slots..).zip(ids).zip(places) {
            if experts.get(id).is_none() {
                *place = Self::ABSENT;
                continue;
            }
            *place = ends[id];
            picks[*place] = slot / slots_per_row;
            ends[id] += 1;
        }
        Ok(())
    }
}
