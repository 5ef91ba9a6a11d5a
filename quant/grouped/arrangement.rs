//! How groups of any size and order become blocks of one length.
//!
//! Columns are sorted by group. Each group is cut into blocks, which repeat its scale and zero
//! point, and its last block is padded. Kernels see only blocks.

use std::ops::Range;

use super::Grouped;
use crate::quant::{Codes, MAX_BLOCK_LEN, MAX_GROUP_BLOCK_LEN, RUN_LEN, UNIT_LEN};
use crate::types::Result;
use crate::types::memory::try_filled;

/// What a block costs besides its codes, in weights: in time and in memory it is about this.
const BLOCK_COST: usize = 8;

pub(crate) struct Arrangement {
    /// The columns that are packed. `order` counts from the first of them.
    pub columns: Range<usize>,
    pub block_len: usize,
    /// The group of each block.
    pub groups: Vec<usize>,
    /// As [`Panels::order`](crate::quant::Panels::order).
    pub order: Option<Vec<u32>>,
}

impl Arrangement {
    /// K must be below `u32::MAX`.
    pub fn new(source: &Grouped<'_>, columns: Range<usize>) -> Result<Self> {
        let mut sizes = try_filled(source.groups(), 0_usize)?;
        columns.clone().for_each(|column| sizes[source.group_of(column)] += 1);
        // A shard has only a part of each scattered group.
        let block_len = if source.kind.are_levels() {
            // Each kind of FP4 has kernels for its own size of group.
            source.group_size
        } else if columns.len() < source.k {
            cheapest(source.kind, |len| sizes.iter().map(|size| size.div_ceil(len)).sum())
        } else {
            block_len(source.kind, source.k, source.group_size)
        };

        let mut groups = try_filled(sizes.iter().map(|size| size.div_ceil(block_len)).sum(), 0)?;
        let (mut next_places, mut block) = (sizes, 0);
        for (group, size) in next_places.iter_mut().enumerate() {
            let blocks = std::mem::replace(size, block * block_len).div_ceil(block_len);
            groups[block..block + blocks].fill(group);
            block += blocks;
        }

        let mut order = try_filled(groups.len() * block_len, columns.len() as u32)?;
        for column in columns.clone() {
            let place = &mut next_places[source.group_of(column)];
            order[*place] = (column - columns.start) as u32;
            *place += 1;
        }
        let in_order =
            order.iter().zip(0..columns.len() as u32).all(|(&column, place)| column == place);
        Ok(Self { columns, block_len, groups, order: (!in_order).then_some(order) })
    }
}

fn block_len(codes: Codes, k: usize, group_size: usize) -> usize {
    cheapest(codes, |len| {
        k / group_size * group_size.div_ceil(len) + (k % group_size).div_ceil(len)
    })
}

/// The length that wastes least on headers and padding; of two such, the shorter.
fn cheapest(codes: Codes, blocks_of: impl Fn(usize) -> usize) -> usize {
    let cost = |&len: &usize| blocks_of(len) as u64 * (len + BLOCK_COST) as u64;
    // Without VNNI, the sums of narrower codes are kept in 16 bits, which a longer block would overflow.
    let longest = (codes.bits() == 8).then_some(MAX_BLOCK_LEN);
    // The rarer widths have kernels for fewer lengths.
    let (step, most) = match codes.bits() {
        4 | 8 => (UNIT_LEN, MAX_GROUP_BLOCK_LEN),
        2 => (RUN_LEN, MAX_GROUP_BLOCK_LEN),
        _ => (RUN_LEN, MAX_GROUP_BLOCK_LEN / 2),
    };
    (step..=most).step_by(step).chain(longest).min_by_key(cost).unwrap_or(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_groups_need_no_padding() {
        let cases = [(4096, 16), (4096, 32), (4096, 64), (4096, 128), (4096, 256), (4096, 4096)];
        assert_eq!(
            cases.map(|(k, group)| block_len(Codes::Nibbles, k, group)),
            [16, 32, 64, 128, 128, 128]
        );
        let cases = [(576, 128), (576, 576), (4080, 48), (4800, 160), (224, 128), (320, 256)];
        assert_eq!(
            cases.map(|(k, group)| block_len(Codes::Nibbles, k, group)),
            [64, 96, 48, 80, 128, 64]
        );
        let cases = [(4096, 128), (4096, 256), (4096, 4096), (576, 576)];
        assert_eq!(cases.map(|(k, group)| block_len(Codes::Bytes, k, group)), [128, 256, 256, 96]);
    }
}
