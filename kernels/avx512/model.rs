//! Sixteen lanes as arrays: what each AVX-512 wrapper means, in code that any CPU runs.
//!
//! Its operations are not inlined, because that would only make the crate slow to compile.

use bytemuck::{Zeroable, must_cast};
use half::{bf16, f16};

use crate::kernels::vector::bf16::Bf16Lanes;
use crate::kernels::vector::expand::{ByPermutes, Permutes, expand};
use crate::kernels::vector::int8::{Products, Vnni};
use crate::kernels::vector::{LANES, Lanes};
use crate::kernels::{Cpu, Expand};
use crate::quant::{Levels, Line, Table, e4m3};
use crate::types::Backend;
use crate::types::Features;
use crate::types::halves::{narrow_f16, widen_f16};

#[derive(Clone, Copy)]
pub(crate) struct Model;

type Ints = [i32; LANES];
type Floats = [f32; LANES];

type Halves = [i16; 2 * LANES];
type Bytes = [u8; 4 * LANES];

/// In a debug build, the standard library's is several times slower.
#[inline(always)]
fn from_fn<T: Zeroable, const LEN: usize>(value: impl Fn(usize) -> T) -> [T; LEN] {
    let mut values: [T; LEN] = Zeroable::zeroed();
    for (index, out) in values.iter_mut().enumerate() {
        *out = value(index);
    }
    values
}

#[inline(always)]
fn each<S: Copy, T: Zeroable, const LEN: usize>(
    values: [S; LEN],
    change: impl Fn(S) -> T,
) -> [T; LEN] {
    from_fn(|index| change(values[index]))
}

fn each_half(a: Ints, b: Ints, operation: impl Fn(i16, i16) -> i16) -> Ints {
    let [a, b]: [Halves; 2] = must_cast([a, b]);
    must_cast::<Halves, _>(from_fn(|i| operation(a[i], b[i])))
}

impl Products for Model {
    #[inline(never)]
    fn dot_byte_pairs(self, unsigned: Ints, signed: Ints) -> Ints {
        each_half(unsigned, signed, |a, b| {
            let (a, b): ([u8; 2], [i8; 2]) = (must_cast(a), must_cast(b));
            (i16::from(a[0]) * i16::from(b[0])).saturating_add(i16::from(a[1]) * i16::from(b[1]))
        })
    }

    #[inline(never)]
    fn dot_signed_pairs(self, a: Ints, b: Ints) -> Ints {
        each_half(a, b, |a, b| {
            let [a, b]: [[i8; 2]; 2] = must_cast([a, b]);
            i16::from(a[0]) * i16::from(b[0]) + i16::from(a[1]) * i16::from(b[1])
        })
    }

    #[inline(never)]
    fn dot_halves(self, a: Ints, b: Ints) -> Ints {
        let [a, b]: [Halves; 2] = must_cast([a, b]);
        let product = |i: usize| i32::from(a[i]) * i32::from(b[i]);
        from_fn(|i| product(2 * i).wrapping_add(product(2 * i + 1)))
    }

    #[inline(never)]
    fn add_halves(self, a: Ints, b: Ints) -> Ints {
        each_half(a, b, i16::wrapping_add)
    }

    #[inline(never)]
    fn mul_add_halves(self, a: Ints, b: Ints, c: Ints) -> Ints {
        self.add_halves(each_half(a, b, i16::wrapping_mul), c)
    }

    #[inline(never)]
    fn sub_halves(self, a: Ints, b: Ints) -> Ints {
        each_half(a, b, i16::wrapping_sub)
    }

    fn odd_bytes(self, ints: Ints) -> Ints {
        self.bits(ints, 8, 0x00ff_00ff)
    }

    #[inline(never)]
    fn load_halves(self, values: &[i8; LANES]) -> Ints {
        each(*values, |value| must_cast([i16::from(value); 2]))
    }

    #[inline(never)]
    fn to_halves(self, ints: Ints) -> [u32; 8] {
        must_cast::<[i16; LANES], _>(from_fn(|i| ints[i / 4 * 4 + [0, 2, 1, 3][i % 4]] as i16))
    }

    fn pin_ints(self, ints: Ints) -> Ints {
        ints
    }
}

impl Vnni for Model {
    #[inline(never)]
    fn add_dot_bytes(self, sum: Ints, unsigned: Ints, signed: Ints) -> Ints {
        let (unsigned, signed): (Bytes, [i8; 4 * LANES]) = (must_cast(unsigned), must_cast(signed));
        // No product wraps, but a check for that would keep the loop from being vectorized.
        let products: [i16; 4 * LANES] =
            from_fn(|i| i16::from(unsigned[i]).wrapping_mul(signed[i].into()));
        let quads: [[i16; 4]; LANES] = must_cast(products);
        from_fn(|i| {
            let [a, b, c, d] = quads[i];
            sum[i].wrapping_add(i32::from(a) + i32::from(b) + i32::from(c) + i32::from(d))
        })
    }

    fn add_dot_halves(self, sum: Ints, a: Ints, b: Ints) -> Ints {
        self.add_ints(sum, self.dot_halves(a, b))
    }
}

#[inline(always)]
fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0.0_f32.copysign(value) } else { value }
}

impl Bf16Lanes for Model {
    #[inline(never)]
    fn to_bf16(self, first: Floats, second: Floats) -> Ints {
        must_cast([first, second].map(|floats| each(floats, |value| bf16::from_f32(flush(value)))))
    }

    #[inline(never)]
    fn pair_halves(self, ints: Ints) -> Ints {
        let halves: [[u16; LANES]; 2] = must_cast(ints);
        must_cast::<[[u16; 2]; LANES], _>(from_fn(|i| [halves[0][i], halves[1][i]]))
    }

    #[inline(never)]
    fn dot_pairs(self, sum: Floats, a: Ints, b: Ints) -> Floats {
        let mut sum = each(sum, flush);
        for position in [1, 0] {
            let (a, b) = (self.bf16_as_float(a, position), self.bf16_as_float(b, position));
            sum = each(self.mul_add(each(a, flush), each(b, flush), sum), flush);
        }
        sum
    }
}

impl Lanes for Model {
    type Ints = Ints;
    type Floats = Floats;
    type Table = Table;

    const EXPAND: Expand = expand::<Self, ByPermutes>;
    const BACKEND: Backend = Backend::Avx512;
    const NEEDS: Features = Features::NONE;
    const REGISTERS: usize = 32;

    fn new(_: Cpu) -> Self {
        Self
    }

    fn enter(self, body: impl FnOnce()) {
        body();
    }

    fn prefetch_l2(self, _: *const Line) {}

    fn prefetch_l1(self, _: *const Line) {}

    fn load(self, line: &Line) -> Ints {
        must_cast(*line)
    }

    fn store(self, ints: Ints, line: &mut Line) {
        *line = must_cast(ints);
    }

    #[inline(never)]
    fn splat(self, word: u32) -> Ints {
        [word as i32; LANES]
    }

    #[inline(never)]
    fn bits(self, ints: Ints, shift: u32, mask: u32) -> Ints {
        each(ints, |lane| (lane as u32 >> shift & mask) as i32)
    }

    #[inline(never)]
    fn bits_up(self, ints: Ints, shift: u32, mask: u32) -> Ints {
        each(ints, |lane| ((lane as u32) << shift & mask) as i32)
    }

    #[inline(never)]
    fn xor_rotated(self, sum: Ints, ints: Ints, by: u32, mask: u32) -> Ints {
        std::array::from_fn(|lane| sum[lane] ^ ints[lane].rotate_left(by) & mask as i32)
    }

    #[inline(never)]
    fn look_up_bytes(self, levels: Levels, indices: Ints) -> Ints {
        must_cast(each(must_cast::<_, Bytes>(indices), |index| levels[usize::from(index)]))
    }

    #[inline(never)]
    fn load_i8(self, values: &[i8; LANES]) -> Ints {
        each(*values, i32::from)
    }

    #[inline(never)]
    fn load_pairs(self, values: &[[u8; 2]; LANES]) -> Ints {
        each(*values, |pair| must_cast(pair.map(u16::from)))
    }

    fn as_floats(self, ints: Ints) -> Floats {
        must_cast(ints)
    }

    #[inline(never)]
    fn add_ints(self, a: Ints, b: Ints) -> Ints {
        from_fn(|i| a[i].wrapping_add(b[i]))
    }

    #[inline(never)]
    fn mul_ints(self, a: Ints, b: Ints) -> Ints {
        from_fn(|i| a[i].wrapping_mul(b[i]))
    }

    #[inline(never)]
    fn convert(self, ints: Ints) -> Floats {
        each(ints, |lane| lane as f32)
    }

    #[inline(never)]
    fn nibble_as_float(self, line: Ints, position: usize) -> Floats {
        each(line, |lane| nibble(lane, position).into())
    }

    #[inline(never)]
    fn byte_as_float(self, line: Ints, position: usize) -> Floats {
        each(line, |lane| f32::from((lane >> (8 * position)) as u8))
    }

    #[inline(never)]
    fn bf16_as_float(self, line: Ints, position: usize) -> Floats {
        each(line, |lane| f32::from_bits((lane as u32 >> (16 * position)) << 16))
    }

    #[inline(never)]
    fn e4m3_as_float(self, line: Ints, position: usize) -> Floats {
        let pairs: [[[u8; 2]; LANES]; 2] = must_cast(line);
        each(pairs[position / 2], |pair| e4m3::widen(pair[position % 2]) / e4m3::IN_F16)
    }

    fn table(self, values: &Table) -> Table {
        *values
    }

    #[inline(never)]
    fn look_up(self, table: &Table, line: Ints, position: usize) -> Floats {
        each(line, |lane| table[usize::from(nibble(lane, position))])
    }

    #[inline(never)]
    fn load_u8(self, values: &[u8; LANES]) -> Floats {
        each(*values, f32::from)
    }

    fn load_f32(self, values: &Floats) -> Floats {
        *values
    }

    #[inline(never)]
    fn load_f16(self, values: &[f16; LANES]) -> Floats {
        each(*values, widen_f16)
    }

    #[inline(never)]
    fn load_bf16(self, values: &[bf16; LANES]) -> Floats {
        each(*values, bf16::to_f32)
    }

    fn store_f32(self, floats: Floats, out: &mut Floats) {
        *out = floats;
    }

    #[inline(never)]
    fn store_f16(self, floats: Floats, out: &mut [f16; LANES]) {
        *out = each(floats, narrow_f16);
    }

    #[inline(never)]
    fn splat_f32(self, value: f32) -> Floats {
        [value; LANES]
    }

    #[inline(never)]
    fn add(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] + b[i])
    }

    #[inline(never)]
    fn sub(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] - b[i])
    }

    #[inline(never)]
    fn mul(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] * b[i])
    }

    #[inline(never)]
    fn div(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] / b[i])
    }

    #[inline(never)]
    fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats {
        #[cfg(target_arch = "x86_64")]
        if std::arch::is_x86_feature_detected!("fma") {
            /// Without the feature each lane is a call, which is most of the time of the tests.
            #[target_feature(enable = "fma")]
            fn in_hardware(a: Floats, b: Floats, c: Floats) -> Floats {
                from_fn(|i| a[i].mul_add(b[i], c[i]))
            }
            // SAFETY: the CPU has the feature.
            return unsafe { in_hardware(a, b, c) };
        }
        from_fn(|i| a[i].mul_add(b[i], c[i]))
    }

    #[inline(never)]
    fn min(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| if a[i] < b[i] { a[i] } else { b[i] })
    }

    #[inline(never)]
    fn max(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] })
    }

    fn pin(self, floats: Floats) -> Floats {
        floats
    }

    #[inline(never)]
    fn max_magnitudes(self, bits: Ints, floats: Floats) -> Ints {
        from_fn(|i| (bits[i] as u32).max(floats[i].abs().to_bits()) as i32)
    }

    #[inline(never)]
    fn largest(self, bits: [Ints; 4]) -> [f32; 4] {
        each(bits, |bits| {
            f32::from_bits(each(bits, |lane| lane as u32).into_iter().fold(0, u32::max))
        })
    }

    #[inline(never)]
    fn round(self, floats: Floats) -> Ints {
        each(floats, |value| value.round_ties_even() as i32)
    }

    #[inline(never)]
    fn sum_quads(self, ints: Ints) -> [i32; 4] {
        from_fn(|i| ints[i..].iter().step_by(4).fold(0, |sum: i32, &lane| sum.wrapping_add(lane)))
    }

    #[inline(never)]
    fn to_bytes(self, ints: Ints) -> [u32; 4] {
        must_cast(each(ints, |value| value as i8))
    }

    #[inline(never)]
    fn sum_four(self, floats: [Floats; 4]) -> [f32; 4] {
        each(floats, |mut lanes| {
            for half in [8, 4, 2, 1] {
                (0..half).for_each(|i| lanes[i] += lanes[i + half]);
            }
            lanes[0]
        })
    }

    #[inline(never)]
    fn equal_lanes(self, a: Floats, b: Floats) -> u16 {
        (0..LANES).map(|i| u16::from(a[i] == b[i]) << i).sum()
    }

    #[inline(never)]
    fn select_equal(self, a: Floats, b: Floats, equal: Floats, other: Floats) -> Floats {
        from_fn(|i| if a[i] == b[i] { equal[i] } else { other[i] })
    }

    #[inline(never)]
    fn transpose(self, lines: &mut [Line; LANES]) {
        *lines = from_fn(|i| Line(from_fn(|j| lines[j].0[i])));
    }
}

#[inline(always)]
fn nibble(lane: i32, position: usize) -> u8 {
    (lane >> (position % 4 * 8 + position / 4 * 4)) as u8 & 0x0f
}

impl Permutes for Model {
    #[inline(never)]
    fn bytes_with(self, bytes: Ints, bit: u32) -> u64 {
        must_cast::<_, Bytes>(bytes)
            .iter()
            .rfold(0, |mask, byte| mask << 1 | u64::from(byte >> bit & 1))
    }

    #[inline(never)]
    fn blend_bytes(self, mask: u64, clear: Ints, set: Ints) -> Ints {
        let both: [Bytes; 2] = must_cast([clear, set]);
        must_cast::<Bytes, _>(std::array::from_fn(|byte| both[(mask >> byte & 1) as usize][byte]))
    }

    #[inline(never)]
    fn permute_bytes(self, table: &[u8; 128], indices: Ints) -> Ints {
        must_cast(each(must_cast::<_, Bytes>(indices), |index| table[usize::from(index % 128)]))
    }

    #[inline(never)]
    fn pick_bytes(self, ints: Ints, offsets: [u8; 8]) -> Ints {
        let pick = |word: u64| each(offsets, |offset| word.rotate_right(offset.into()) as u8);
        must_cast(each(must_cast::<_, [u64; LANES / 2]>(ints), pick))
    }
}
