//! The portable reference. It is the specification of each precision, written for reading, and
//! shares no code with the kernels that are tested against it.

pub(crate) mod attention;
pub(super) mod fast;
mod float;
mod int8;
mod loops;
mod outliers;
pub(super) mod powers;

use loops::multiply;

use super::Kernel;
use crate::quant::PANEL_COLUMNS;
use crate::types::{Backend, Features, KernelInfo, Precision};

pub(crate) const KERNELS: [Kernel; 2] = [
    INT8,
    Kernel {
        info: KernelInfo { name: "scalar-f32", precision: Precision::F32, ..INT8.info },
        takes: |_| true,
        row_words: |layout, blocks| blocks * float::block_words(layout),
        prepare: float::prepare,
        multiply: |_, task| multiply(task, float::block_words, float::adder),
        ..INT8
    },
];

/// What the faster kernels of this precision are tested against.
pub(crate) static INT8_FAST: Kernel = Kernel {
    info: KernelInfo { name: "scalar-int8-fast", precision: Precision::Int8Fast, ..INT8.info },
    takes: fast::takes,
    row_words: |layout, blocks| int8::row_words(layout, blocks, fast::BLOCK_LEN),
    prepare: |_, rows, out, lists| int8::prepare(rows, fast::BLOCK_LEN, out, lists),
    multiply: |_, task| multiply(task, |_| int8::record_words(fast::BLOCK_LEN), fast::adder),
    ..INT8
};

const INT8: Kernel = Kernel {
    info: KernelInfo {
        name: "scalar-int8",
        backend: Backend::Scalar,
        precision: Precision::Int8,
        needs: Features::NONE,
    },
    takes: |layout| layout.codes.are_integers(),
    decodes: None,
    mr: 1,
    span: 1,
    nr: 1,
    narrowest: |_| 1,
    row_unit: 1,
    row_words: |layout, blocks| int8::row_words(layout, blocks, layout.x_block_len()),
    scratch_lines: |_, _, rows, _| rows.div_ceil(PANEL_COLUMNS),
    expand: None,
    prepare: |_, rows, out, lists| {
        let block_len = rows.weights.layout.x_block_len();
        int8::prepare(rows, block_len, out, lists);
    },
    multiply: |_, task| {
        multiply(task, |layout| int8::record_words(layout.x_block_len()), int8::adder)
    },
};
