//! From packed lines to f32 weights, in registers.

use bytemuck::must_cast_ref;
use half::f16;

use crate::kernels::vector::codes::write_unit;
use crate::kernels::vector::header::{load_factors, load_field};
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::e4m3::IN_F16;
use crate::quant::{Codes, Layout, Line, PanelBlock, Shift, UNIT_LEN};

/// The values along K that the float kernels unroll: a line of four-bit codes.
pub(super) const KR: usize = 8;

/// One way to dequantize.
pub(crate) trait Source {
    /// The codes that [`weight`](Self::weight) reads.
    const CODES: Codes;
    /// Packed lines for KR values.
    const LINES: usize = KR / Self::CODES.per_line();

    /// As [`Family::known`](crate::kernels::vector::Family::known).
    fn known(layout: Layout) -> Layout;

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
        Factors { scale, shift, centre: lanes.splat_f32(layout.centre() as f32) }
    }

    /// The lines and the factors of one unit of a block that has these `factors`.
    #[inline(always)]
    fn unit<'a, L: Lanes>(
        _: L,
        _: &Layout,
        block: &PanelBlock<'a>,
        factors: Factors<L>,
        index: usize,
        _buffer: &'a mut [Line; 4],
    ) -> (&'a [Line], Factors<L>) {
        (&block.codes[index * 2 * Self::LINES..][..2 * Self::LINES], factors)
    }
}

/// Evaluates `$body` with `$source` as the [`Source`] of `$layout`.
macro_rules! with_source {
    ($layout:expr, $source:ident => $body:expr) => {
        with_source!(@ $layout, $source, $body,
            Nibbles if $layout.sub_len.is_none() && $layout.folds_zero => Nibbles<true>,
            Nibbles if $layout.sub_len.is_none() => Nibbles<false>,
            Bytes if $layout.sub_len.is_none() && !$layout.shift.is_added() => Bytes,
            Indices => Indices, E4m3 => E4m3, Bf16 => Bf16, F16 => F16, F32 => F32
        )
    };
    (@ $layout:expr, $source:ident, $body:expr,
        $($codes:ident $(if $guard:expr)? => $type:ident $(<$folds:literal>)?),*) => {
        match $layout.codes {
            $($crate::quant::Codes::$codes $(if $guard)? => {
                type $source = $crate::kernels::vector::float::$type $(<$folds>)?;
                $body
            })*
            _ => {
                type $source = $crate::kernels::vector::float::Expanded;
                $body
            }
        }
    };
}
pub(crate) use with_source;

/// One block's scales, and its zero points or offsets.
#[derive(Clone, Copy)]
pub(crate) struct Factors<L: Lanes> {
    pub scale: L::Floats,
    pub shift: L::Floats,
    pub centre: L::Floats,
}

/// Four-bit integers. Where the zero point `FOLDS` into an offset, a weight is one multiply-add.
pub(crate) struct Nibbles<const FOLDS: bool>;

impl<const FOLDS: bool> Source for Nibbles<FOLDS> {
    const CODES: Codes = Codes::Nibbles;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        Layout { codes: Codes::Nibbles, folds_zero: FOLDS, sub_len: None, ..layout }
    }

    #[inline(always)]
    fn factors<L: Lanes>(lanes: L, layout: Layout, block: &PanelBlock<'_>) -> Factors<L> {
        let Factors { scale, mut shift, centre } = Bytes::factors(lanes, layout, block);
        if FOLDS && !layout.shift.is_added() {
            shift = lanes.mul(lanes.sub(lanes.splat_f32(0.0), shift), scale);
        }
        Factors { scale, shift, centre }
    }

    #[inline(always)]
    fn weight<L: Lanes>(
        lanes: L,
        _: &L::Table,
        &Factors { scale, shift, .. }: &Factors<L>,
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

impl Source for Bytes {
    const CODES: Codes = Codes::Bytes;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        let shift = if layout.shift.is_added() { Shift::None } else { layout.shift };
        Layout { codes: Codes::Bytes, shift, sub_len: None, ..layout }
    }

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

impl Source for Indices {
    const CODES: Codes = Codes::Indices;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        Layout { codes: Codes::Indices, shift: Shift::None, sub_len: None, ..layout }
    }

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

pub(crate) struct E4m3;

impl Source for E4m3 {
    const CODES: Codes = Codes::E4m3;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        Layout { codes: Codes::E4m3, shift: Shift::None, sub_len: None, ..layout }
    }

    #[inline(always)]
    fn factors<L: Lanes>(lanes: L, layout: Layout, block: &PanelBlock<'_>) -> Factors<L> {
        let factors = Bytes::factors(lanes, layout, block);
        Factors { scale: lanes.mul(factors.scale, lanes.splat_f32(IN_F16)), ..factors }
    }

    #[inline(always)]
    fn weight<L: Lanes>(
        lanes: L,
        _: &L::Table,
        factors: &Factors<L>,
        line: &Line,
        position: usize,
    ) -> L::Floats {
        lanes.mul(lanes.e4m3_as_float(lanes.load(line), position), factors.scale)
    }
}

pub(crate) struct Bf16;

impl Source for Bf16 {
    const CODES: Codes = Codes::Bf16;

    #[inline(always)]
    fn known(_: Layout) -> Layout {
        Layout::dense(Codes::Bf16)
    }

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

impl Source for F16 {
    const CODES: Codes = Codes::F16;

    #[inline(always)]
    fn known(_: Layout) -> Layout {
        Layout::dense(Codes::F16)
    }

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

pub(crate) struct F32;

impl Source for F32 {
    const CODES: Codes = Codes::F32;

    #[inline(always)]
    fn known(_: Layout) -> Layout {
        Layout::dense(Codes::F32)
    }

    #[inline(always)]
    fn weight<L: Lanes>(
        lanes: L,
        _: &L::Table,
        _: &Factors<L>,
        line: &Line,
        _: usize,
    ) -> L::Floats {
        lanes.load_line(line)
    }
}

/// Any integers, by way of bytes in L1. It has no decode kernel.
pub(crate) struct Expanded;

impl Source for Expanded {
    const CODES: Codes = Codes::Bytes;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        layout
    }

    #[inline(always)]
    fn unit<'a, L: Lanes>(
        lanes: L,
        layout: &Layout,
        block: &PanelBlock<'a>,
        _: Factors<L>,
        index: usize,
        buffer: &'a mut [Line; 4],
    ) -> (&'a [Line], Factors<L>) {
        write_unit(lanes, layout, block.codes, index, buffer);
        let [scale, shift] = load_factors(lanes, *layout, block, index * UNIT_LEN);
        // Adding +0 would turn −0 into +0.
        let (centre, shift) = match layout.shift.is_added() {
            true => (lanes.splat_f32(0.0), shift),
            false => (shift, lanes.splat_f32(-0.0)),
        };
        (buffer, Factors { scale, shift, centre })
    }

    #[inline(always)]
    fn weight<L: Lanes>(
        lanes: L,
        _: &L::Table,
        factors: &Factors<L>,
        line: &Line,
        position: usize,
    ) -> L::Floats {
        let code = lanes.byte_as_float(lanes.load(line), position);
        lanes.mul_add(lanes.sub(code, factors.centre), factors.scale, factors.shift)
    }
}
