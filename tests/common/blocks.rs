//! What the tests know of each format's bytes, from ggml's description of them.

use std::ops::Range;

use fastrand::Rng;
use qgemm::{Format, MatMut};

use super::to_bytes;
use qgemm::woq::Dtype;

pub struct Anatomy {
    /// The weights in a block.
    pub len: usize,
    /// Where its scale is, then its offset if it has one. A dense weight counts as a scale.
    pub floats: &'static [usize],
    pub float_type: Dtype,
    /// Its sub-scales, and the byte that makes them as large as they can be.
    pub sub_scales: (Range<usize>, u8),
    /// The bytes that make every code the lowest or the highest.
    pub extreme_codes: [u8; 2],
    /// The weights that those codes stand for, with those sub-scales and floats of one.
    pub extreme_weights: [f32; 2],
}

pub fn anatomy(format: Format) -> Anatomy {
    let none = || (0..0, 0);
    let (len, floats, sub_scales, extreme_weights): (_, &[usize], _, _) = match format {
        Format::Q4_0 => (32, &[0], none(), [-8, 7]),
        Format::Q4_1 => (32, &[0, 2], none(), [1, 16]),
        Format::Q5_0 => (32, &[0], none(), [-16, 15]),
        Format::Q5_1 => (32, &[0, 2], none(), [1, 32]),
        Format::Q8_0 => (32, &[0], none(), [-128, 127]),
        Format::Q2K => (256, &[80, 82], (0..16, 0xff), [-15, 3 * 15 - 15]),
        Format::Q3K => (256, &[108], (96..108, 0), [-4 * -32, 3 * -32]),
        Format::Q4K => (256, &[0, 2], (4..16, 0xff), [-63, 15 * 63 - 63]),
        Format::Q5K => (256, &[0, 2], (4..16, 0xff), [-63, 31 * 63 - 63]),
        Format::Q6K => (256, &[208], (192..208, 0x80), [-32 * -128, 31 * -128]),
        Format::Iq4Nl => (32, &[0], none(), [-127, 113]),
        Format::Iq4Xs => (256, &[0], (2..8, 0), [-127 * -32, 113 * -32]),
        // Its one byte of scale counts as a sub-scale, and is 2⁰.
        Format::Mxfp4 => (32, &[], (0..1, 128), [-12, 12]),
        Format::Bf16 | Format::F16 | Format::F32 => (1, &[0], none(), [1, 1]),
        _ => panic!("the tests do not know {format}"),
    };
    let float_type = match format {
        Format::Bf16 => Dtype::Bf16,
        Format::F32 => Dtype::F32,
        _ => Dtype::F16,
    };
    let extreme_codes = match format {
        Format::Q8_0 => [0x80, 0x7f],
        Format::Mxfp4 => [0xff, 0x77],
        _ => [0, 0xff],
    };
    let extreme_weights = extreme_weights.map(|weight: i16| weight.into());
    Anatomy { len, floats, float_type, sub_scales, extreme_codes, extreme_weights }
}

impl Anatomy {
    pub fn set_float(&self, block: &mut [u8], at: usize, value: f32) {
        let bytes = to_bytes(self.float_type, &[value]);
        block[at..][..bytes.len()].copy_from_slice(&bytes);
    }
}

pub fn is_dense(format: Format) -> bool {
    anatomy(format).len == 1
}

pub fn each_block(format: Format, bytes: &mut [u8]) -> impl Iterator<Item = &mut [u8]> {
    bytes.chunks_mut(format.byte_len(1, anatomy(format).len).unwrap())
}

/// Random codes, with a different finite scale of either sign in every block.
pub fn random_blocks(format: Format, n: usize, k: usize, rng: &mut Rng) -> Vec<u8> {
    let (mut bytes, anatomy) = (vec![0; format.byte_len(n, k).unwrap()], anatomy(format));
    rng.fill(&mut bytes);
    // Sub-scales would make the weights many times as large.
    let divisor = if anatomy.len > 32 { 512.0 } else { 8.0 };
    for block in each_block(format, &mut bytes) {
        for &at in anatomy.floats {
            anatomy.set_float(block, at, (rng.f32() - 0.5) / divisor);
        }
        if format == Format::Mxfp4 {
            block[0] = rng.u8(116..124);
        }
    }
    bytes
}

pub fn dequantize(format: Format, bytes: &[u8], n: usize, k: usize) -> Vec<f32> {
    let mut values = vec![0.0; n * k];
    format.dequantize(bytes, MatMut::new(&mut values, n, k).unwrap()).unwrap();
    values
}
