//! From packed lines to quads of unsigned bytes, in registers.

use super::Lanes;
use super::macros::unroll;
use crate::quant::{Bits, Codes, Layout, Levels, Line, RUN_QUADS};

/// One kind of integer [`Codes`] as a type, which makes its shifts and masks constants.
pub(crate) trait Coded {
    const CODES: Codes;
    const BITS: usize = Self::CODES.bits();
    /// Whether a quad takes a shift and a mask at most.
    const IS_CHEAP: bool = Self::BITS.is_power_of_two() && !Self::CODES.are_levels();
    const PARTS: [[Bits; 3]; RUN_QUADS] = {
        let (mut parts, mut quad) = ([Self::CODES.parts(0); RUN_QUADS], 1);
        while quad < RUN_QUADS {
            parts[quad] = Self::CODES.parts(quad);
            quad += 1;
        }
        parts
    };

    /// `shape`, with these codes and any levels that they need from `layout`.
    #[inline(always)]
    fn known(shape: Layout, layout: Layout) -> Layout {
        let levels = if const { Self::CODES.are_levels() } { layout.levels } else { [0; 16] };
        Layout { codes: Self::CODES, levels, factor: layout.factor, ..shape }
    }

    /// Quad number `quad`, a constant below four, of unit number `unit` of a block's `codes`.
    #[inline(always)]
    fn quad<L: Lanes>(
        lanes: L,
        levels: Levels,
        codes: &[Line],
        unit: usize,
        quad: usize,
    ) -> L::Ints {
        // With an even width, the second unit of a run lies as the first does.
        let (lines, quad) = if const { Self::BITS.is_multiple_of(2) } {
            (&codes[unit * (Self::BITS / 2)..(unit + 1) * (Self::BITS / 2)], quad)
        } else {
            (&codes[unit / 2 * Self::BITS..(unit / 2 + 1) * Self::BITS], unit % 2 * 4 + quad)
        };
        let [first, rest @ ..] = &Self::PARTS[quad];
        if const { matches!(Self::CODES, Codes::Signs) } {
            // Its levels are twice its bits.
            let line = lanes.load(&lines[0]);
            return match first.shift {
                0 => lanes.bits_up(line, 1, 2 * first.mask),
                shift => lanes.bits(line, shift - 1, 2 * first.mask),
            };
        }
        let mut bytes = lanes.bits(lanes.load(&lines[first.line]), first.shift, first.mask);
        if const { !Self::BITS.is_power_of_two() } {
            unroll!(part < 2 => {
                let Bits { line, shift, mask } = rest[part];
                if mask != 0 {
                    bytes = lanes.add_ints(bytes, lanes.bits(lanes.load(&lines[line]), shift, mask));
                }
            });
        }
        if const { Self::CODES.are_levels() } { lanes.look_up_bytes(levels, bytes) } else { bytes }
    }
}

pub(crate) struct Signs;
pub(crate) struct TwoBits;
pub(crate) struct ThreeBits;
pub(crate) struct Nibbles;
pub(crate) struct FiveBits;
pub(crate) struct SixBits;
pub(crate) struct Bytes;
pub(crate) struct NarrowLevels;
pub(crate) struct MediumLevels;
pub(crate) struct WideLevels;

impl Coded for Signs {
    const CODES: Codes = Codes::Signs;
}

impl Coded for TwoBits {
    const CODES: Codes = Codes::TwoBits;
}

impl Coded for ThreeBits {
    const CODES: Codes = Codes::ThreeBits;
}

impl Coded for Nibbles {
    const CODES: Codes = Codes::Nibbles;
}

impl Coded for FiveBits {
    const CODES: Codes = Codes::FiveBits;
}

impl Coded for SixBits {
    const CODES: Codes = Codes::SixBits;
}

impl Coded for Bytes {
    const CODES: Codes = Codes::Bytes;
}

impl Coded for NarrowLevels {
    const CODES: Codes = Codes::NarrowLevels;
}

impl Coded for MediumLevels {
    const CODES: Codes = Codes::MediumLevels;
}

impl Coded for WideLevels {
    const CODES: Codes = Codes::WideLevels;
}

/// Evaluates `$body` with `$coded` as the type for `$codes`, which must be integers.
macro_rules! with_codes {
    ($codes:expr, $coded:ident => $body:expr) => {
        with_codes!(@ $codes, $coded, $body,
            Signs, TwoBits, ThreeBits, Nibbles, FiveBits, SixBits, Bytes, NarrowLevels, MediumLevels,
            WideLevels)
    };
    (@ $codes:expr, $coded:ident, $body:expr, $($name:ident),*) => {
        match $codes {
            $($crate::quant::Codes::$name => {
                type $coded = $crate::kernels::vector::codes::$name;
                $body
            })*
            _ => unreachable!("the codes are not integers"),
        }
    };
}
pub(crate) use with_codes;

/// Writes the quads of one unit of any integer codes. It is a call of its own, for kernels that do
/// so much with each weight that they need not be compiled for each kind.
#[inline(never)]
pub(crate) fn write_unit<L: Lanes>(
    lanes: L,
    layout: &Layout,
    codes: &[Line],
    unit: usize,
    out: &mut [Line; 4],
) {
    lanes.enter(
        #[inline(always)]
        move || with_codes!(layout.codes, C => write_unit_as::<L, C>(lanes, layout.levels, codes, unit, out)),
    );
}

#[inline(always)]
fn write_unit_as<L: Lanes, C: Coded>(
    lanes: L,
    levels: Levels,
    codes: &[Line],
    unit: usize,
    out: &mut [Line; 4],
) {
    if const { !C::BITS.is_multiple_of(2) } && unit % 2 == 1 {
        // Seen to be odd, it has constants of its own.
        unroll!(quad < 4 => { lanes.store(C::quad(lanes, levels, codes, unit | 1, quad), &mut out[quad]); });
    } else {
        let unit = unit & !(C::BITS % 2);
        unroll!(quad < 4 => { lanes.store(C::quad(lanes, levels, codes, unit, quad), &mut out[quad]); });
    }
}
