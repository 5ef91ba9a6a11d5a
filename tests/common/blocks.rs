//! What the tests know of each format's bytes, from ggml's description of them.

use std::ops::Range;

use fastrand::Rng;
use qgemm::{Format, MatMut};

use super::to_bytes;
use qgemm::woq::Dtype;

pub struct Anatomy {
    format: Format,
    /// The weights in a block.
    pub len: usize,
    /// Where its scale is, then its offset if it has one. A dense weight counts as a scale.
    pub floats: &'static [usize],
    /// The bytes that have its sub-scales, and what makes those as large as they can be.
    sub_scales: (Range<usize>, u8),
    /// If codes lie among them: how far apart those bytes are, and the sub-scales' bits in each.
    interleaving: (usize, u8),
    /// The bytes that make every code the lowest or the highest. A codebook has its first and its last entry.
    pub extreme_codes: [u8; 2],
    /// The weights that those codes stand for, with those sub-scales and floats of one, if all are equal.
    pub extreme_weights: [Option<f32>; 2],
    /// Unless both ends are needed: how many times as large a weight could be as with the first of those codes.
    pub reach: Option<f32>,
}

pub fn anatomy(format: Format) -> Anatomy {
    const UNEVEN: f32 = f32::NAN;
    let none = || (0..0, 0);
    let (len, floats, sub_scales, extreme_weights): (_, &[usize], _, _) = match format {
        Format::Q4_0 => (32, &[0], none(), [-8., 7.]),
        Format::Q4_1 => (32, &[0, 2], none(), [1., 16.]),
        Format::Q5_0 => (32, &[0], none(), [-16., 15.]),
        Format::Q5_1 => (32, &[0, 2], none(), [1., 32.]),
        Format::Q8_0 => (32, &[0], none(), [-128., 127.]),
        Format::Q2K => (256, &[80, 82], (0..16, 0xff), [-15., 3. * 15. - 15.]),
        Format::Q3K => (256, &[108], (96..108, 0), [-4. * -32., 3. * -32.]),
        Format::Q4K => (256, &[0, 2], (4..16, 0xff), [-63., 15. * 63. - 63.]),
        Format::Q5K => (256, &[0, 2], (4..16, 0xff), [-63., 31. * 63. - 63.]),
        Format::Q6K => (256, &[208], (192..208, 0x80), [-32. * -128., 31. * -128.]),
        Format::Iq4Nl => (32, &[0], none(), [-127., 113.]),
        Format::Iq4Xs => (256, &[0], (2..8, 0), [-127. * -32., 113. * -32.]),
        // Their bytes of scale count as sub-scales. They are 2⁰ and 2¹.
        Format::Mxfp4 => (32, &[], (0..1, 128), [-12., 12.]),
        Format::Nvfp4 => (64, &[], (0..4, 0x40), [-12., 12.]),
        Format::Iq1S => (256, &[0], (35..50, 0xff), [-0.875 * 15., 0.875 * 15.]),
        Format::Iq1M => (256, &[48], (48..56, 0xff), [-0.875 * 15., 0.875 * 15.]),
        Format::Iq2Xxs => (256, &[0], (9..66, 0xff), [31., UNEVEN]),
        Format::Iq2Xs => (256, &[0], (66..74, 0xff), [31., -43. * 31. / 8.]),
        Format::Iq2S => (256, &[0], (74..82, 0xff), [31., -43. * 31. / 8.]),
        Format::Iq3Xxs => (256, &[0], (69..98, 0xff), [31., UNEVEN]),
        Format::Iq3S => (256, &[0], (106..110, 0xff), [31., UNEVEN]),
        Format::Tq1_0 => (256, &[52], none(), [-1., 1.]),
        Format::Tq2_0 => (256, &[64], none(), [-1., 2.]),
        Format::Q1_0 => (128, &[0], none(), [-1., 1.]),
        Format::Q2_0 => (64, &[0], none(), [-1., 2.]),
        Format::F8E4m3 | Format::Bf16 | Format::F16 | Format::F32 => (1, &[0], none(), [1., 1.]),
        _ => panic!("the tests do not know {format}"),
    };
    let interleaving = match format {
        Format::Iq1S => (2, 0x70),
        Format::Iq2Xxs => (8, 0xf0),
        Format::Iq3Xxs => (4, 0xf0),
        _ => (1, 0xff),
    };
    let extreme_codes = match format {
        Format::Q8_0 => [0x80, 0x7f],
        Format::Mxfp4 | Format::Nvfp4 => [0xff, 0x77],
        _ => [0, 0xff],
    };
    let reach = match format {
        Format::Iq1S | Format::Iq1M => Some(9.0 / 7.0),
        Format::Iq2Xxs | Format::Iq2Xs | Format::Iq2S => Some(43.0 / 8.0),
        Format::Iq3Xxs => Some(62.0 / 4.0),
        Format::Iq3S => Some(15.0),
        // It runs as TQ2_0 does.
        Format::Tq1_0 => Some(2.0),
        _ => None,
    };
    let extreme_weights =
        extreme_weights.map(|weight: f32| Some(weight).filter(|weight| !weight.is_nan()));
    Anatomy { format, len, floats, sub_scales, interleaving, extreme_codes, extreme_weights, reach }
}

impl Anatomy {
    pub fn set_float(&self, block: &mut [u8], at: usize, value: f32) {
        let dtype = match self.format {
            Format::F8E4m3 => Dtype::F8E4m3,
            Format::Bf16 => Dtype::Bf16,
            Format::F32 => Dtype::F32,
            _ => Dtype::F16,
        };
        let bytes = to_bytes(dtype, &[value]);
        if self.format != Format::Iq1M {
            return block[at..][..bytes.len()].copy_from_slice(&bytes);
        }
        for (nibble, top) in block[at + 1..].iter_mut().step_by(2).enumerate() {
            *top = *top & 0xf | bytes[nibble / 2] >> (nibble % 2 * 4) << 4;
        }
    }

    fn sub_scale_bits(&self, at: usize) -> u8 {
        let ((range, _), (step, bits)) = (&self.sub_scales, self.interleaving);
        if range.contains(&at) && (at - range.start).is_multiple_of(step) { bits } else { 0 }
    }

    /// Takes all the bits of the codes from `byte`.
    pub fn fill_codes(&self, block: &mut [u8], byte: u8) {
        for (at, out) in
            block.iter_mut().enumerate().filter(|(at, _)| !self.floats.contains(&(at & !1)))
        {
            *out = *out & self.sub_scale_bits(at) | byte & !self.sub_scale_bits(at);
        }
    }

    pub fn maximize_sub_scales(&self, block: &mut [u8]) {
        for (at, out) in block.iter_mut().enumerate() {
            *out = *out & !self.sub_scale_bits(at) | self.sub_scales.1 & self.sub_scale_bits(at);
        }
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
    let divisor = if anatomy.len > 32 {
        512.0
    } else if format == Format::F8E4m3 {
        1.0
    } else {
        8.0
    };
    for block in each_block(format, &mut bytes) {
        for &at in anatomy.floats {
            anatomy.set_float(block, at, (rng.f32() - 0.5) / divisor);
        }
        if format == Format::Mxfp4 {
            block[0] = rng.u8(116..124);
        } else if format == Format::Nvfp4 {
            block[..4].fill_with(|| rng.u8(..0x20));
        }
    }
    bytes
}

pub fn dequantize(format: Format, bytes: &[u8], n: usize, k: usize) -> Vec<f32> {
    let mut values = vec![0.0; n * k];
    format.dequantize(bytes, MatMut::new(&mut values, n, k).unwrap()).unwrap();
    values
}
