//! The portable reference. It is the specification of each precision, written for reading, and
//! shares no code with the kernels that are tested against it.

pub(super) mod fast;
mod float;
pub(super) mod int8;

use super::{Correction, Features, Kernel, Rows, Task, Tile};
use crate::quant::{Layout, MAX_BLOCK_LEN, PANEL_COLUMNS, Panels};
use crate::{Backend, Precision};

pub(crate) static KERNELS: [Kernel; 2] = [
    INT8,
    Kernel {
        name: "scalar-f32",
        takes: |_| true,
        precision: Precision::F32,
        row_words: |layout, blocks| blocks * float::block_words(layout),
        prepare: float::prepare,
        multiply: |_, task| multiply(task, float::block_words, float::adder),
        ..INT8
    },
];

/// What the faster kernels of this precision are tested against.
pub(crate) static INT8_FAST: Kernel = Kernel {
    name: "scalar-int8-fast",
    takes: fast::takes,
    precision: Precision::Int8Fast,
    row_words: |layout, blocks| {
        let (layout, blocks) = fast::long(layout, blocks);
        blocks * int8::block_words(layout)
    },
    prepare: fast::prepare,
    multiply: |_, task| {
        let words = |layout| int8::block_words(fast::long(layout, 0).0);
        multiply(task, words, fast::adder);
    },
    ..INT8
};

const INT8: Kernel = Kernel {
    name: "scalar-int8",
    backend: Backend::Scalar,
    needs: Features::NONE,
    takes: |layout| layout.codes.are_integers(),
    precision: Precision::Int8,
    min_rows: |_, _| 0,
    max_rows: |_| usize::MAX,
    skipped_rows: &[],
    tile: Tile { rows: 1, panels: 1 },
    narrowest: |_| 1,
    task: Tile { rows: 128, panels: 16 },
    row_unit: 1,
    row_words: |layout, blocks| blocks * int8::block_words(layout),
    scratch_lines: |rows, _| rows.div_ceil(PANEL_COLUMNS),
    prepare: int8::prepare,
    multiply: |_, task| multiply(task, int8::block_words, int8::adder),
};

/// Gives `write` the values of each block of each row, and that block's part of `out`.
fn for_each_block(
    rows: &Rows<'_>,
    out: &mut [u32],
    block_words: fn(Layout) -> usize,
    write: impl Fn(&[f32], &mut [u32]),
) {
    let Panels { layout, blocks, .. } = rows.weights;
    for (index, record) in out.chunks_exact_mut(block_words(layout)).enumerate() {
        let (row, mut values) = (rows.get(index / blocks), [0.0; MAX_BLOCK_LEN]);
        for (value, source) in values.iter_mut().zip(rows.weights.sources(index % blocks)) {
            *value = source.map_or(0.0, |column| row.get(column));
        }
        write(&values[..layout.block_len], record);
    }
}

/// Each sum starts at zero, takes in its blocks in K order, and gets its bias last.
fn multiply<Add: Fn(f32, &[u32]) -> f32>(
    task: Task<'_>,
    block_words: fn(Layout) -> usize,
    adder: impl Fn(&Panels<'_>, usize, usize) -> Add,
) {
    let Task { activations, weights, mut ending, scratch } = task;
    let words = block_words(weights.layout);
    let blocks = activations.len() / ending.y.rows() / words;
    let sums: &mut [f32] = &mut bytemuck::must_cast_slice_mut(scratch)[..ending.y.rows()];
    for column in 0..weights.columns {
        sums.fill(0.0);
        for index in 0..blocks {
            let add = adder(&weights, column, index);
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = add(*sum, &activations[(row * blocks + index) * words..][..words]);
            }
        }
        for (row, &sum) in sums.iter().enumerate() {
            let mut value = sum;
            if let Some(Correction { weight_sums, calibration }) = ending.correction {
                let weight_sum = weight_sums.map_or(0.0, |sums| sums[column]);
                value = weight_sum.mul_add(-f32::from(calibration.zero), value) * calibration.scale;
            }
            if let Some(bias) = ending.bias {
                value += bias[column];
            }
            ending.y.row(row).narrow(column, &[value]);
        }
    }
}
