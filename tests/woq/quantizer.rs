//! From floats to codes.

use fastrand::Rng;
use qgemm::woq::{Dtype, Quantizer, Scheme};
use qgemm::{Error, MatRef, bf16};

use crate::common::{TABLE, random_floats};
use crate::{grouped, weights_of};

fn round_trip(quantizer: Quantizer, values: &[f32], n: usize) -> Vec<f32> {
    let quantized = quantizer.quantize(MatRef::new(values, n, values.len() / n).unwrap());
    weights_of(quantized.unwrap().layer())
}

#[test]
fn integers_stay_within_a_step_of_their_groups_range() {
    let (n, k, size) = (5, 131, 24);
    let values = random_floats(n * k, &mut Rng::with_seed(0));
    for (bits, is_asymmetric) in [(4, false), (4, true), (8, false), (8, true)] {
        for scale_type in [Dtype::F16, Dtype::Bf16, Dtype::F32] {
            let quantizer = Quantizer::new(grouped(Scheme::int(bits).unwrap(), size));
            let quantizer = quantizer.asymmetric(is_asymmetric).scale_type(scale_type);
            let rounded = round_trip(quantizer, &values, n);
            let groups = |all: &[f32]| -> Vec<Vec<f32>> {
                all.chunks(k).flat_map(|row| row.chunks(size)).map(<[f32]>::to_vec).collect()
            };
            for (values, rounded) in groups(&values).into_iter().zip(groups(&rounded)) {
                let low = values.iter().fold(0.0, |a: f32, &b| a.min(b));
                let high = values.iter().fold(0.0, |a: f32, &b| a.max(b));
                let codes = (1 << bits) as f32;
                let step = if is_asymmetric {
                    (high - low) / (codes - 1.0)
                } else {
                    2.0 * high.max(-low) / codes
                };
                for (value, rounded) in values.into_iter().zip(rounded) {
                    // Symmetric codes reach one step less far on their short side.
                    let is_clipped = !is_asymmetric && value.abs() > step * (codes / 2.0 - 1.0);
                    // A bf16 scale may be 2⁻⁷ longer than it need be.
                    let bound = step * if is_clipped { 1.0 } else { 0.5 } * (1.0 + 1.0 / 127.0);
                    assert!((value - rounded).abs() <= bound, "{quantizer:?}: {value}, {rounded}");
                }
            }
        }
    }
}

#[test]
fn a_table_gives_each_weight_its_nearest_entry() {
    let mut values = random_floats(64, &mut Rng::with_seed(1));
    // The table's largest magnitude, which makes the scale one.
    values[9] = -7.9;
    let quantizer = Quantizer::new(Scheme::table(TABLE).unwrap()).scale_type(Dtype::F32);
    for (value, rounded) in values.iter().zip(round_trip(quantizer, &values, 1)) {
        assert!(TABLE.contains(&rounded));
        assert!(TABLE.iter().all(|entry| (entry - value).abs() >= (rounded - value).abs()));
    }
}

#[test]
fn the_tensors_are_those_of_the_plain_layout() {
    let values = [-1.0, 0.0, 6.5, 9.0, 0.0, 0.0, 0.0, 9.0].map(bf16::from_f32);
    let quantizer = Quantizer::new(Scheme::INT4).asymmetric(true).scale_type(Dtype::F32);
    let quantized = quantizer.quantize(MatRef::with_stride(&values, 2, 3, 4).unwrap()).unwrap();
    assert_eq!(quantized.codes(), [0x20, 0x0f, 0x88, 0x08]);
    assert_eq!(quantized.scales(), [0.5_f32, 0.0].map(f32::to_le_bytes).as_flattened());
    assert_eq!(quantized.zero_points(), Some(&[2, 8][..]));
}

#[test]
fn what_cannot_be_held_is_refused_with_its_place() {
    let scheme = grouped(Scheme::NF4, 16);
    let cases =
        [(f32::NAN, Dtype::F32), (1e6, Dtype::F16), (f32::MAX, Dtype::F32), (1e30, Dtype::Bf16)];
    for (value, scale_type) in cases {
        let mut values = [0.5; 80];
        values[60] = value;
        let quantizer = Quantizer::new(scheme).scale_type(scale_type);
        let result = quantizer.quantize(MatRef::new(&values, 2, 40).unwrap());
        assert!(
            matches!(result, Err(Error::Unrepresentable { row: 1, col: 16, .. })),
            "{result:?}"
        );
    }
    let refusal = |quantizer: Quantizer| {
        quantizer.quantize(MatRef::new(&[0.0], 1, 1).unwrap()).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(Quantizer::new(scheme).asymmetric(true)),
        "`scheme` is nf4-g16, which is not supported for zero points"
    );
    assert_eq!(
        refusal(Quantizer::new(scheme).scale_type(Dtype::U8)),
        "`scale_type` is U8, not one of [F32, F16, Bf16]"
    );
}

#[test]
fn empty_matrices_may_have_absurd_dimensions() {
    for [n, k] in [[usize::MAX, 0], [0, 1 << 30], [0, 0]] {
        let quantizer = Quantizer::new(grouped(Scheme::INT4, 16)).asymmetric(true);
        let quantized = quantizer.quantize(MatRef::<f32>::new(&[], n, k).unwrap()).unwrap();
        let weights = qgemm::PackedWeights::from_woq(&quantized.layer()).unwrap();
        assert_eq!((weights.n(), weights.k(), weights.packed_bytes()), (n, k, 0));
    }
}
