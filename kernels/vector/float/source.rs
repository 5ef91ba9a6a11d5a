//! From packed lines to f32 weights, in registers.

use bytemuck::must_cast_ref;
use half::f16;

use super::{Family, PIECE_LEN};
use crate::kernels::vector::header::load_field;
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::{Codes, Layout, Line, PanelBlock, Shift};

/// One way to dequantize.
pub(crate) trait Source: Family {
    const CODES: Codes;
    /// Packed lines in a piece.
    const LINES: usize = PIECE_LEN / Self::CODES.per_line();

    /// The weights at one position along K of a line.
    fn weight<L: Lanes>(
        lanes: L,
        table: &L::Table,
        factors: &Factors<L>,
        line: &Line,
        position: usize,
    ) -> L::Floats;

    #[inline(always)]
    fn factors<L: Lanes>(lanes: L, layout: Layout, block: &PanelBlock<'_>) -> Factors<L> {
        let scale = load_field(lanes, block.header.scales(layout), 1.0);
        let shift = load_field(lanes, block.header.shifts(layout), layout.centre() as f32);
        Factors { scale, shift }
    }
}

/// Evaluates `$body` with `$source` as the [`Source`] of `$layout`.
macro_rules! with_source {
    ($layout:expr, $source:ident => $body:expr) => {
        with_source!(@ $layout, $source, $body,
            Nibbles if $layout.folds_zero => Nibbles<true>, Nibbles => Nibbles<false>,
            Bytes => Bytes, Indices => Indices, Bf16 => Bf16, F16 => F16
        )
    };
    (@ $layout:expr, $source:ident, $body:expr,
        $($codes:ident $(if $guard:expr)? => $type:ident $(<$folds:literal>)?),*) => {
        match $layout.codes {
            $($crate::quant::Codes::$codes $(if $guard)? => {
                type $source = $crate::kernels::vector::float::$type $(<$folds>)?;
                $body
            })*
        }
    };
}
pub(crate) use with_source;

/// One block's scales, and its zero points or offsets.
#[derive(Clone, Copy)]
pub(crate) struct Factors<L: Lanes> {
    pub scale: L::Floats,
    pub shift: L::Floats,
}

/// Four-bit integers. Where the zero point `FOLDS` into an offset, a weight is one multiply-add.
pub(crate) struct Nibbles<const FOLDS: bool>;

impl<const FOLDS: bool> Family for Nibbles<FOLDS> {
    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        Layout { codes: Codes::Nibbles, folds_zero: FOLDS, ..layout }
    }
}

impl<const FOLDS: bool> Source for Nibbles<FOLDS> {
    const CODES: Codes = Codes::Nibbles;

    #[inline(always)]
    fn factors<L: Lanes>(lanes: L, layout: Layout, block: &PanelBlock<'_>) -> Factors<L> {
        let Factors { scale, mut shift } = Bytes::factors(lanes, layout, block);
        if FOLDS && layout.shift != Shift::Offset {
            shift = lanes.mul(lanes.sub(lanes.splat_f32(0.0), shift), scale);
        }
        Factors { scale, shift }
    }

    #[inline(always)]
    fn weight<L: Lanes>(
        lanes: L,
        _: &L::Table,
        &Factors { scale, shift }: &Factors<L>,
        line: &Line,
        position: usize,
    ) -> L::Floats {
        let code = lanes.nibble_as_float(lanes.load(line), position);
        if FOLDS {
            lanes.mul_add(code, scale, shift)
        } else {
            lanes.mul(lanes.sub(code, shift), scale)
        }
    }
}

pub(crate) struct Bytes;

impl Family for Bytes {
    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        Layout { codes: Codes::Bytes, ..layout }
    }
}

impl Source for Bytes {
    const CODES: Codes = Codes::Bytes;

    #[inline(always)]
    fn weight<L: Lanes>(
        lanes: L,
        _: &L::Table,
        factors: &Factors<L>,
        line: &Line,
        position: usize,
    ) -> L::Floats {
        let code = lanes.byte_as_float(lanes.load(line), position);
        lanes.mul(lanes.sub(code, factors.shift), factors.scale)
    }
}

pub(crate) struct Indices;

impl Family for Indices {
    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        Layout { codes: Codes::Indices, shift: Shift::None, ..layout }
    }
}

impl Source for Indices {
    const CODES: Codes = Codes::Indices;

    #[inline(always)]
    fn weight<L: Lanes>(
        lanes: L,
        table: &L::Table,
        factors: &Factors<L>,
        line: &Line,
        position: usize,
    ) -> L::Floats {
        lanes.mul(lanes.look_up(table, lanes.load(line), position), factors.scale)
    }
}

pub(crate) struct Bf16;

impl Family for Bf16 {
    #[inline(always)]
    fn known(_: Layout) -> Layout {
        Layout::dense(Codes::Bf16)
    }
}

impl Source for Bf16 {
    const CODES: Codes = Codes::Bf16;

    #[inline(always)]
    fn weight<L: Lanes>(
        lanes: L,
        _: &L::Table,
        _: &Factors<L>,
        line: &Line,
        position: usize,
    ) -> L::Floats {
        lanes.bf16_as_float(lanes.load(line), position)
    }
}

pub(crate) struct F16;

impl Family for F16 {
    #[inline(always)]
    fn known(_: Layout) -> Layout {
        Layout::dense(Codes::F16)
    }
}

impl Source for F16 {
    const CODES: Codes = Codes::F16;

    #[inline(always)]
    fn weight<L: Lanes>(
        lanes: L,
        _: &L::Table,
        _: &Factors<L>,
        line: &Line,
        position: usize,
    ) -> L::Floats {
        lanes.load_f16(&must_cast_ref::<_, [[f16; LANES]; 2]>(line)[position])
    }
}
