//! How ggml stores narrow integers: in one *plane* of bytes, or in two that each hold some bits.

use std::array::from_fn;
use std::marker::PhantomData;

/// `BITS` of each integer, in the bytes from `AT` on.
///
/// The lowest bits of `STRIDE` bytes belong to as many consecutive integers, and their next bits to
/// the integers after those. When those bytes are used up, the next `STRIDE` follow.
pub(super) struct Plane<const AT: usize, const BITS: usize, const STRIDE: usize>;

/// The bits of each byte, lowest first.
static SPREAD_BITS: [[u8; 8]; 256] = {
    let (mut table, mut index) = ([[0; 8]; 256], 0);
    while index < 256 * 8 {
        table[index / 8][index % 8] = ((index / 8) >> (index % 8) & 1) as u8;
        index += 1;
    }
    table
};

/// A [`Plane`], or a pair of them: the low bits, then the high ones.
pub(super) trait Planes {
    const WIDTH: usize;

    fn read<const LEN: usize>(bytes: &[u8]) -> [u8; LEN];

    /// Sets bits in `bytes`, and clears none.
    fn write<const LEN: usize>(integers: [u8; LEN], bytes: &mut [u8]);
}

impl<const AT: usize, const BITS: usize, const STRIDE: usize> Planes for Plane<AT, BITS, STRIDE> {
    const WIDTH: usize = BITS;

    #[inline(always)]
    fn read<const LEN: usize>(bytes: &[u8]) -> [u8; LEN] {
        let mut integers = [0; LEN];
        let stored = bytes[AT..AT + LEN * BITS / 8].as_chunks::<STRIDE>().0;
        if (BITS, STRIDE) == (1, 1) {
            for (out, byte) in integers.as_chunks_mut().0.iter_mut().zip(stored) {
                *out = SPREAD_BITS[usize::from(byte[0])];
            }
            return integers;
        }
        for (index, out) in integers.as_chunks_mut::<STRIDE>().0.iter_mut().enumerate() {
            let (stored, shift) = (&stored[index * BITS / 8], index * BITS % 8);
            let mask = u8::MAX >> (8 - BITS);
            if STRIDE < 8 {
                *out = stored.map(|byte| byte >> shift & mask);
            }
            // Eight at a time: byte by byte, this would be most of the cost of packing.
            for (out, &word) in out.as_chunks_mut().0.iter_mut().zip(stored.as_chunks().0) {
                *out = (u64::from_le_bytes(word) >> shift & u64::from_le_bytes([mask; 8]))
                    .to_le_bytes();
            }
        }
        integers
    }

    fn write<const LEN: usize>(integers: [u8; LEN], bytes: &mut [u8]) {
        write(&integers, BITS, STRIDE, &mut bytes[AT..]);
    }
}

#[inline(never)]
fn write(integers: &[u8], bits: usize, stride: usize, bytes: &mut [u8]) {
    for (index, integers) in integers.chunks(stride).enumerate() {
        let stored = &mut bytes[index * bits / 8 * stride..];
        for (byte, integer) in stored.iter_mut().zip(integers) {
            *byte |= (integer & u8::MAX >> (8 - bits)) << (index * bits % 8);
        }
    }
}

impl<Low: Planes, High: Planes> Planes for (Low, High) {
    const WIDTH: usize = Low::WIDTH + High::WIDTH;

    #[inline(always)]
    fn read<const LEN: usize>(bytes: &[u8]) -> [u8; LEN] {
        let (mut integers, high) = (Low::read(bytes), High::read::<LEN>(bytes));
        for (out, &high) in integers.as_chunks_mut().0.iter_mut().zip(high.as_chunks().0) {
            *out =
                (u64::from_le_bytes(*out) | u64::from_le_bytes(high) << Low::WIDTH).to_le_bytes();
        }
        integers
    }

    fn write<const LEN: usize>(integers: [u8; LEN], bytes: &mut [u8]) {
        Low::write(integers, bytes);
        High::write(integers.map(|integer| integer >> Low::WIDTH), bytes);
    }
}

/// Indices into a codebook: a byte of each from `AT` on, and the rest in the plane `High`.
pub(super) struct Indices<const AT: usize, High>(PhantomData<High>);

impl<const AT: usize, High: Planes> Indices<AT, High> {
    /// There are `COUNT`, which are repeated to fill the result.
    #[inline(always)]
    pub fn read<const COUNT: usize>(bytes: &[u8]) -> [u16; 64] {
        let high = High::read::<COUNT>(bytes);
        from_fn(|index| u16::from_le_bytes([bytes[AT + index % COUNT], high[index % COUNT]]))
    }

    pub fn write<const COUNT: usize>(indices: &[u16], bytes: &mut [u8]) {
        bytes[AT..][..COUNT].iter_mut().zip(indices).for_each(|(out, &index)| *out = index as u8);
        High::write::<COUNT>(from_fn(|index| (indices[index] >> 8) as u8), bytes);
    }
}
