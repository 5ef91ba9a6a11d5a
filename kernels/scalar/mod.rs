//! The portable reference. It is the specification of each precision, written for reading, and
//! shares no code with the kernels that are tested against it.

mod float;
mod int8;

use super::{Features, Kernel, Task, Tile};
use crate::quant::{Block, Layout, PANEL_COLUMNS};
use crate::{Backend, Precision};

pub(crate) static KERNELS: [Kernel; 2] = [
    INT8,
    Kernel {
        name: "scalar-f32",
        precision: Precision::F32,
        block_words: float::BLOCK_WORDS,
        prepare: float::prepare,
        multiply: |_, task| multiply(task, float::add_block),
        ..INT8
    },
];

const INT8: Kernel = Kernel {
    name: "scalar-int8",
    backend: Backend::Scalar,
    needs: Features::NONE,
    layout: None,
    precision: Precision::Int8,
    max_rows: usize::MAX,
    tile: Tile { rows: 1, panels: 1 },
    block_words: int8::BLOCK_WORDS,
    scratch_lines: |rows, _| rows.div_ceil(PANEL_COLUMNS),
    prepare: int8::prepare,
    multiply: |_, task| multiply(task, int8::add_block),
};

/// Each sum starts at zero, takes in its blocks in K order, and gets its bias last.
fn multiply<X: bytemuck::Pod>(task: Task<'_>, add_block: impl Fn(f32, &X, &Block, Layout) -> f32) {
    let Task { activations, weights, mut ending, scratch } = task;
    let activations: &[X] = bytemuck::cast_slice(activations);
    let sums: &mut [f32] = &mut bytemuck::must_cast_slice_mut(scratch)[..ending.y.rows()];
    for column in 0..weights.columns {
        sums.fill(0.0);
        for index in 0..weights.blocks {
            let block = weights.read(column, index);
            for (row, sum) in sums.iter_mut().enumerate() {
                let x = &activations[row * weights.blocks + index];
                *sum = add_block(*sum, x, &block, weights.layout);
            }
        }
        for (row, &sum) in sums.iter().enumerate() {
            let value = ending.bias.map_or(sum, |bias| sum + bias[column]);
            ending.y.row(row).narrow(column, &[value]);
        }
    }
}
