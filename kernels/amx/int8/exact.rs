//! The weights of [`Precision::Int8`]: each code less its zero point, in the packed blocks.

use bytemuck::Zeroable;

use super::{Extra, Operands, Panel, Unpacked};
use crate::kernels::amx::{NR, TileLanes};
use crate::kernels::vector::codes::{Coded, with_codes};
use crate::kernels::vector::{load_correction, load_field, split_power, unroll};
use crate::quant::{Codes, Field, Layout, Line, RUN_QUADS, ScaleType, Shift};
use crate::types::Precision;

pub(crate) struct Exact;

/// Whether `code − zero` is sure to be an i8. The dot product is then already the recipe's `t`.
#[inline(always)]
fn holds_zero(layout: Layout) -> bool {
    layout.codes.width() < 8 && layout.shift == Shift::Zero
}

impl Operands for Exact {
    const PRECISION: Precision = Precision::Int8;

    #[inline(always)]
    fn blocks(layout: Layout) -> Option<(usize, Extra)> {
        let extra = match layout.shift {
            _ if holds_zero(layout) => Extra::None,
            Shift::None if layout.scale == ScaleType::Power => Extra::Power,
            Shift::None => Extra::None,
            Shift::Offset => Extra::Offset,
            Shift::Zero | Shift::FloatZero | Shift::Bias => Extra::Zero,
        };
        (layout.codes.are_integers() && layout.sub_len.is_none())
            .then_some((layout.block_len, extra))
    }

    #[inline(always)]
    fn unpack<L: TileLanes>(
        lanes: L,
        pair: [Panel<'_>; NR],
        index: usize,
        outs: [Unpacked<'_>; NR],
    ) {
        let [left, right] = outs;
        unpack(lanes, pair[0], index, left);
        unpack(lanes, pair[1], index, right);
    }
}

#[inline(always)]
fn unpack<L: TileLanes>(
    lanes: L,
    panel: Panel<'_>,
    index: usize,
    Unpacked { codes, factors }: Unpacked<'_>,
) {
    if index >= panel.blocks {
        return factors.fill(Line::zeroed());
    }
    let layout = Layout { sub_len: None, ..panel.layout };
    let (block, centre) = (layout.place(index).of(panel.lines), layout.centre() as f32);
    let scale = load_field(lanes, block.header.scales(layout), 1.0);
    let [scale, extra] = match layout.scale {
        ScaleType::Power => split_power(lanes, scale),
        _ => [scale, load_correction(lanes, layout, &block)],
    };
    lanes.store_line(scale, &mut factors[0]);
    if let Some(line) = factors.get_mut(1) {
        lanes.store_line(extra, line);
    }
    let zero = if holds_zero(layout) { block.header.shifts(layout) } else { Field::Absent };
    let zero = lanes.pick_bytes(lanes.round(load_field(lanes, zero, centre)), [0; 4]);
    let (codes, padding) = codes.split_at_mut(layout.block_len / 4);
    padding.iter_mut().for_each(|line| lanes.store(lanes.splat(0), line));
    if layout.codes == Codes::Bytes {
        for (line, out) in block.codes.iter().zip(codes) {
            lanes.store(lanes.sub_bytes(lanes.load(line), zero), out);
        }
    } else if layout.codes == Codes::Nibbles {
        for (line, [low, high]) in block.codes.iter().zip(codes.as_chunks_mut().0) {
            let line = lanes.load(line);
            lanes.store(lanes.sub_bytes(lanes.bits(line, 0, 0x0f0f_0f0f), zero), low);
            lanes.store(lanes.sub_bytes(lanes.bits(line, 4, 0x0f0f_0f0f), zero), high);
        }
    } else {
        centre_runs(lanes, &layout, zero, block.codes, codes);
    }
}

/// Unpacks the rarer codes, less their `zero` point.
#[inline(never)]
fn centre_runs<L: TileLanes>(
    lanes: L,
    layout: &Layout,
    zero: L::Ints,
    codes: &[Line],
    out: &mut [Line],
) {
    lanes.enter(
        #[inline(always)]
        move || {
            with_codes!(layout.codes, C => for (codes, out) in codes.chunks(C::BITS).zip(out.chunks_mut(RUN_QUADS)) {
                // A block may be only one unit.
                unroll!(unit < 2 => {
                    if let Some(out) = out.get_mut(4 * unit..4 * unit + 4) {
                        unroll!(quad < 4 => {
                            let bytes = C::quad(lanes, layout.levels, codes, unit, quad);
                            lanes.store(lanes.sub_bytes(bytes, zero), &mut out[quad]);
                        });
                    }
                });
            });
        },
    );
}
