//! The last step of start-up: products whose answers are known.

use std::array::from_fn;

use bytemuck::{Zeroable, must_cast, must_cast_slice};
use half::bf16;

use super::tiles::{FullBf16, FullInt8, MAX_DEPTH, Shape, TILE_M, TileSums, Tiles};
use crate::kernels::Cpu;
use crate::quant::{Line, PANEL_COLUMNS};
use crate::types::Features;

// Values of both signs over the range of i8. They and their sums are exact in floats too.
fn x(row: usize, k: usize) -> i8 {
    (row * 89 + k * 37 + 128) as i8
}

fn weight(column: usize, k: usize) -> i8 {
    (column * 53 + k * k * 11 + 127) as i8
}

/// Whether one whole tile comes out right, in each type that `cpu` has.
pub(crate) fn multiplies_correctly(cpu: Cpu) -> bool {
    let to_bf16 = |values: [i8; 2]| must_cast(values.map(bf16::from));
    check::<FullInt8, 4>(cpu, must_cast, must_cast)
        && (!cpu.features().contains(Features::AMX_BF16)
            || check::<FullBf16, 2>(cpu, to_bf16, |sum| must_cast(sum as f32)))
}

/// `BLOCK` values along K share a lane, and `encode` gives the bytes of a sum.
fn check<S: Shape, const BLOCK: usize>(
    cpu: Cpu,
    lane: impl Fn([i8; BLOCK]) -> [u8; 4],
    encode: impl Fn(i32) -> [u8; 4],
) -> bool {
    let lane = |value: fn(usize, usize) -> i8, index, place: usize| {
        lane(from_fn(|k| value(index, place * BLOCK + k)))
    };
    let rows: [Line; TILE_M] = from_fn(|row| Line(from_fn(|place| lane(x, row, place))));
    let weights: [Line; MAX_DEPTH / 4] =
        from_fn(|place| Line(from_fn(|column| lane(weight, column, place))));
    let mut sums = TileSums::zeroed();
    // SAFETY: nothing else in this function configures tiles.
    let tiles = unsafe { Tiles::<S>::new(cpu) };
    tiles.load_x::<0>(must_cast_slice(&rows));
    tiles.load_weights::<0>(&weights);
    tiles.zero_sums::<0, 0>();
    tiles.multiply::<0, 0>();
    tiles.store_sums::<0, 0>(&mut sums);
    (0..TILE_M * PANEL_COLUMNS).all(|index| {
        let (row, column) = (index / PANEL_COLUMNS, index % PANEL_COLUMNS);
        let product = |k| i32::from(x(row, k)) * i32::from(weight(column, k));
        sums[row].0[column] == encode((0..weights.len() * BLOCK).map(product).sum())
    })
}
