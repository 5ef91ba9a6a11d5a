//! Reading the rows of a cache, in the formats that engines keep them in.

use bytemuck::{must_cast, must_cast_ref, pod_read_unaligned};
use half::f16;

use crate::kernels::vector::{LANES, Lanes};
use crate::quant::{Codes, IQ4_LEVELS, LINE_BYTES, Layout, Levels, Line};
use crate::types::{Format, Heads};

/// A format whose blocks are one unit or two. Its values are those of [`Format::dequantize`].
pub(super) trait Stored {
    const BYTES: usize;
    const UNITS: usize;

    /// One of the units of a block, which has [`BYTES`](Self::BYTES).
    fn load<L: Lanes>(lanes: L, block: &[u8], unit: usize) -> L::Floats;
}

macro_rules! stored {
    ($name:ident, $bytes:expr, $units:expr, |$lanes:ident, $block:ident, $unit:pat_param| $value:expr) => {
        pub(super) struct $name;

        impl Stored for $name {
            const BYTES: usize = $bytes;
            const UNITS: usize = $units;

            #[inline(always)]
            fn load<L: Lanes>($lanes: L, $block: &[u8], $unit: usize) -> L::Floats {
                $value
            }
        }
    };
}

/// A format whose values are small integers times a block's scale.
pub(super) trait Centred: Stored {
    fn codes<L: Lanes>(lanes: L, block: &[u8], unit: usize) -> L::Ints;

    #[inline(always)]
    fn scale<L: Lanes>(lanes: L, block: &[u8]) -> L::Floats {
        half(lanes, block, 0)
    }
}

macro_rules! centred {
    ($name:ident, $bytes:expr, |$lanes:ident, $block:ident, $unit:ident| $codes:expr) => {
        stored!($name, $bytes, 2, |lanes, block, unit| {
            lanes.mul(lanes.convert(Self::codes(lanes, block, unit)), Self::scale(lanes, block))
        });

        impl Centred for $name {
            #[inline(always)]
            fn codes<L: Lanes>($lanes: L, $block: &[u8], $unit: usize) -> L::Ints {
                $codes
            }
        }
    };
}

stored!(F32, 64, 1, |lanes, block, _| lanes.load_f32(&read(block, 0)));
stored!(F16, 32, 1, |lanes, block, _| lanes.load_f16(&read(block, 0)));
stored!(WholeF16, 64, 2, |lanes, block, unit| lanes.load_f16(&read(block, 32 * unit)));
stored!(Bf16, 32, 1, |lanes, block, _| lanes.load_bf16(&read(block, 0)));
stored!(Q4_1, 20, 2, |lanes, block, unit| {
    let codes = lanes.convert(nibbles(lanes, block, 4, unit));
    lanes.mul_add(codes, half(lanes, block, 0), half(lanes, block, 2))
});
stored!(Q5_1, 24, 2, |lanes, block, unit| {
    let codes = lanes.convert(five_bits(lanes, block, 4, unit));
    lanes.mul_add(codes, half(lanes, block, 0), half(lanes, block, 2))
});
centred!(Q8_0, 34, |lanes, block, unit| bytes(lanes, block, 2 + LANES * unit));
centred!(Q4_0, 18, |lanes, block, unit| less(lanes, nibbles(lanes, block, 2, unit), 8));
centred!(Q5_0, 22, |lanes, block, unit| less(lanes, five_bits(lanes, block, 2, unit), 16));
centred!(Iq4Nl, 18, |lanes, block, unit| {
    const LEVELS: Levels = Layout::of_levels(Codes::WideLevels, IQ4_LEVELS).levels;
    let levels = lanes.look_up_bytes(LEVELS, nibbles(lanes, block, 2, unit));
    less(lanes, lanes.bits(levels, 0, 0xff), 128)
});

#[inline(always)]
fn less<L: Lanes>(lanes: L, codes: L::Ints, centre: i32) -> L::Ints {
    lanes.add_ints(codes, lanes.splat(-centre as u32))
}

#[inline(always)]
fn read<T: bytemuck::Pod>(block: &[u8], at: usize) -> T {
    pod_read_unaligned(&block[at..at + size_of::<T>()])
}

/// Given a copy, LLVM would put these together a byte at a time.
#[inline(always)]
fn bytes<L: Lanes>(lanes: L, block: &[u8], at: usize) -> L::Ints {
    lanes.load_i8(must_cast_ref(&block[at..at + LANES].as_chunks::<LANES>().0[0]))
}

#[inline(always)]
fn half<L: Lanes>(lanes: L, block: &[u8], at: usize) -> L::Floats {
    lanes.load_f16(&[read::<f16>(block, at); LANES])
}

/// The first unit is in the low halves of sixteen bytes, and the second in the high halves.
#[inline(always)]
fn nibbles<L: Lanes>(lanes: L, block: &[u8], at: usize, unit: usize) -> L::Ints {
    lanes.bits(bytes(lanes, block, at), 4 * unit as u32, 15)
}

/// A word of high bits, and then the nibbles.
#[inline(always)]
fn five_bits<L: Lanes>(lanes: L, block: &[u8], at: usize, unit: usize) -> L::Ints {
    /// Bit `i` of a byte as bit 4 of byte `i`.
    #[inline(always)]
    fn spread(byte: u8) -> u64 {
        const ONES: u64 = u64::MAX / 255;
        let picked = (u64::from(byte) * ONES) & 0x8040_2010_0804_0201;
        ((picked + 0x7f * ONES) >> 3) & (0x10 * ONES)
    }
    let high = [spread(block[at + 2 * unit]), spread(block[at + 2 * unit + 1])];
    lanes.add_ints(nibbles(lanes, block, at + 4, unit), lanes.load_i8(&must_cast(high)))
}

/// Where [`widen`] puts its lines: so far apart for each row, and for each unit of a row.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub row: usize,
    pub unit: usize,
}

/// Writes so many `units` of each row as f32. Zeros follow its end, and are all that an empty one has.
#[inline(never)]
pub(super) fn widen<L: Lanes>(
    lanes: L,
    format: Format,
    rows: &[&[u8]],
    units: usize,
    out: &mut [Line],
    steps: Steps,
) {
    lanes.enter(
        #[inline(always)]
        move || match format {
            Format::F32 => widen_as::<L, F32>(lanes, rows, units, out, steps),
            Format::F16 => widen_as::<L, F16>(lanes, rows, units, out, steps),
            Format::Bf16 => widen_as::<L, Bf16>(lanes, rows, units, out, steps),
            Format::Q8_0 => widen_as::<L, Q8_0>(lanes, rows, units, out, steps),
            Format::Q4_0 => widen_as::<L, Q4_0>(lanes, rows, units, out, steps),
            Format::Q4_1 => widen_as::<L, Q4_1>(lanes, rows, units, out, steps),
            Format::Q5_0 => widen_as::<L, Q5_0>(lanes, rows, units, out, steps),
            Format::Q5_1 => widen_as::<L, Q5_1>(lanes, rows, units, out, steps),
            Format::Iq4Nl => widen_as::<L, Iq4Nl>(lanes, rows, units, out, steps),
            _ => unreachable!("`Heads` has no other format"),
        },
    );
}

#[inline(always)]
fn widen_as<L: Lanes, S: Stored>(
    lanes: L,
    rows: &[&[u8]],
    units: usize,
    out: &mut [Line],
    steps: Steps,
) {
    for (index, row) in rows.iter().enumerate() {
        let (blocks, mut place) = (row.chunks_exact(S::BYTES), index * steps.row);
        let (rest, end) = (blocks.remainder(), place + units * steps.unit);
        for block in blocks {
            for unit in 0..S::UNITS {
                lanes.store_line(S::load(lanes, block, unit), &mut out[place]);
                place += steps.unit;
            }
        }
        if S::UNITS == 1 && !rest.is_empty() {
            let mut padded = [0; LINE_BYTES];
            padded[..rest.len()].copy_from_slice(rest);
            lanes.store_line(S::load(lanes, &padded, 0), &mut out[place]);
            place += steps.unit;
        }
        while place < end {
            lanes.store_line(lanes.splat_f32(0.0), &mut out[place]);
            place += steps.unit;
        }
    }
}

/// Rows that will be read soon. A cache's rows lie too far apart for the hardware to foresee them.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    first: *const u8,
    stride: usize,
    row_bytes: usize,
}

impl Ahead {
    pub const NOTHING: Self = Self { first: std::ptr::null(), stride: 0, row_bytes: 0 };

    /// The rows of one head from `token` on. They need not exist.
    #[inline(always)]
    pub fn new(heads: &Heads<'_>, sequence: usize, token: usize, head: usize) -> Self {
        let first = heads.bytes.as_ptr().wrapping_add(heads.offset(sequence, token, head));
        Self { first, stride: heads.strides[1], row_bytes: heads.row_bytes }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> *const u8 {
        self.first.wrapping_add(row.wrapping_mul(self.stride))
    }

    /// L1 would not hold a block, since rows a power of two apart share a few of its sets.
    #[inline(always)]
    pub fn prefetch<L: Lanes>(&self, lanes: L, row: usize) {
        let start = self.row(row);
        let (mut offset, skew) = (0, start.addr() % LINE_BYTES);
        while offset < skew + self.row_bytes {
            lanes.prefetch_l2(start.wrapping_add(offset).cast());
            offset += LINE_BYTES;
        }
    }
}
