//! The ways in which GPTQ's writers store zero points, and the layers that leave the way in doubt.

use qgemm::Error;
use qgemm::woq::{Dtype, GptqZeros, Layer, Scheme, Tensor};

use crate::weights_of;

/// One group of codes of 0, with a scale of −1. So each weight is its row's zero point.
fn zero_points(
    bits: usize,
    n: usize,
    words: &[u32],
    construct: impl for<'a> Fn(Scheme, [Tensor<'a>; 3]) -> qgemm::Result<Layer<'a>>,
) -> qgemm::Result<Vec<u8>> {
    let (codes, scales) = (vec![0; 4 * n], (-1_f32).to_le_bytes().repeat(n));
    let stored: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let tensors = [
        Tensor::new(Dtype::I32, &[1, n], &codes),
        Tensor::new(Dtype::F32, &[1, n], &scales),
        Tensor::new(Dtype::I32, &[1, words.len()], &stored),
    ];
    let weights = weights_of(construct(Scheme::int(bits)?, tensors)?);
    Ok(weights.iter().step_by(32 / bits).map(|&weight| weight as u8).collect())
}

fn read_as(zeros: GptqZeros, bits: usize, n: usize, words: &[u32]) -> Vec<u8> {
    zero_points(bits, n, words, |scheme, [a, b, c]| Layer::gptq(scheme, zeros, a, b, c, None))
        .unwrap()
}

fn v1(bits: usize, n: usize, words: &[u32]) -> qgemm::Result<Vec<u8>> {
    zero_points(bits, n, words, |scheme, [a, b, c]| Layer::gptq_v1(scheme, a, b, c, None))
}

fn v2(bits: usize, n: usize, words: &[u32]) -> qgemm::Result<Vec<u8>> {
    zero_points(bits, n, words, |scheme, [a, b, c]| Layer::gptq_v2(scheme, a, b, c, None))
}

#[track_caller]
fn assert_is_ambiguous(result: qgemm::Result<Vec<u8>>, words: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Ambiguous { argument: "qzeros", .. }), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn each_reading_gives_its_writers_zero_points() {
    let word = [0x6543_2ff0];
    assert_eq!(read_as(GptqZeros::Plain, 4, 8, &word), [0, 15, 15, 2, 3, 4, 5, 6]);
    assert_eq!(read_as(GptqZeros::Wrap, 4, 8, &word), [1, 0, 0, 3, 4, 5, 6, 7]);
    assert_eq!(read_as(GptqZeros::Borrow, 4, 8, &word), [1, 0, 1, 4, 4, 5, 6, 7]);
    assert_eq!(read_as(GptqZeros::Wrap, 8, 4, &[0x0302_ff00]), [1, 0, 3, 4]);
    assert_eq!(read_as(GptqZeros::Borrow, 8, 4, &[0x0302_ff00]), [1, 0, 4, 4]);
    for &zeros in GptqZeros::ALL {
        assert_eq!(zeros.to_string().parse(), Ok(zeros));
    }
}

#[test]
fn v1_is_refused_just_where_its_two_readings_differ() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut outcomes = [0; 2];
    for _ in 0..400 {
        let (bits, n) = ([4, 8][rng.usize(..2)], rng.usize(2..20));
        let mut word = || rng.u32(..) | [0, 0xff << (8 * rng.u32(..4))][rng.usize(..2)];
        let words: Vec<_> = (0..n.div_ceil(32 / bits)).map(|_| word()).collect();
        let [borrowed, wrapped] =
            [GptqZeros::Borrow, GptqZeros::Wrap].map(|zeros| read_as(zeros, bits, n, &words));
        outcomes[usize::from(borrowed == wrapped)] += 1;
        match v1(bits, n, &words) {
            Ok(zeros) => assert!(zeros == borrowed && zeros == wrapped, "{words:x?}"),
            Err(_) if wrapped.iter().all(|&zero| zero == 9) => {}
            error => {
                assert_ne!(borrowed, wrapped, "{words:x?}");
                assert_is_ambiguous(error, "a zero point of 0");
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
    assert_is_ambiguous(v1(4, 16, &[0x1111_1111, 0x1111_1f11]), "row 10, group 0");
}

#[test]
fn a_symmetric_layer_under_the_other_formats_name_is_refused() {
    assert_eq!(v1(4, 8, &[0x7777_7777]).unwrap(), [8; 8]);
    assert_eq!(v2(8, 4, &[0x8080_8080]).unwrap(), [128; 4]);
    assert_is_ambiguous(v1(4, 8, &[0x8888_8888]), "only 8s");
    assert_is_ambiguous(v1(8, 3, &[0x0080_8080]), "only 128s");
    assert_is_ambiguous(v2(4, 10, &[0x7777_7777, 0x77]), "only 7s");
    assert_eq!(v1(4, 8, &[0x7888_8888]).unwrap(), [9, 9, 9, 9, 9, 9, 9, 8]);
    assert_eq!(read_as(GptqZeros::Wrap, 4, 8, &[0x8888_8888]), [9; 8]);
}
