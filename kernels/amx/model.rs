//! What the tile kernels' own vector operations mean, on the lane model.

use std::array::from_fn;

use bytemuck::must_cast;

use super::TileLanes;
use crate::kernels::avx512::Model;
use crate::kernels::vector::LANES;

type Ints = [i32; LANES];
type Bytes = [u8; 4 * LANES];

impl TileLanes for Model {
    #[inline(never)]
    fn sub_bytes(self, a: Ints, b: Ints) -> Ints {
        let [a, b]: [Bytes; 2] = must_cast([a, b]);
        must_cast::<Bytes, _>(from_fn(|i| a[i].wrapping_sub(b[i])))
    }

    #[inline(never)]
    fn pick_bytes(self, ints: Ints, bytes: [u8; 4]) -> Ints {
        ints.map(|lane| i32::from_le_bytes(bytes.map(|byte| lane.to_le_bytes()[usize::from(byte)])))
    }

    #[inline(never)]
    fn high_bytes(self, even: Ints, odd: Ints) -> Ints {
        let sources: [Bytes; 2] = must_cast([even, odd]);
        must_cast::<Bytes, _>(from_fn(|i| sources[i % 2][i | 1]))
    }

    #[inline(never)]
    fn low_bytes(self, even: Ints, odd: Ints) -> Ints {
        let sources: [Bytes; 2] = must_cast([even, odd]);
        must_cast::<Bytes, _>(from_fn(|i| sources[i % 2][i & !1]))
    }

    #[inline(never)]
    fn byte_up(self, ints: Ints) -> Ints {
        ints.map(|lane| lane.wrapping_mul(256))
    }

    #[inline(never)]
    fn load_alternate_bytes(self, values: &[i8; LANES]) -> [Ints; 2] {
        must_cast([
            values.map(|value| [value, 0, value, 0]),
            values.map(|value| [0, value, 0, value]),
        ])
    }

    #[inline(never)]
    fn to_line(self, ints: [Ints; 4]) -> Ints {
        must_cast(ints.map(|ints| ints.map(|value| value as i8)))
    }
}
