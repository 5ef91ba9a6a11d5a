//! Every layout at shapes that the fixtures lack, written here one field at a time.

use fastrand::Rng;
use qgemm::woq::{Dtype, GptqZeros, Layer, Scheme, Tensor};
use qgemm::{MatMut, MatRef, PackedWeights, Precision, Shard};

use crate::common::{Case, GroupKind, Groups, INT4, Source, TABLE, assert_same_bits, to_bytes};
use crate::common::{reference, serial};
use crate::weights_of;

/// `count` fields of `bits` each, from the lowest bits of the first byte on.
fn fields(count: usize, bits: usize, field: impl Fn(usize) -> u8) -> Vec<u8> {
    let mut bytes = vec![0; (count * bits).div_ceil(8)];
    (0..count).for_each(|index| bytes[index * bits / 8] |= field(index) << (index * bits % 8));
    bytes
}

/// Random weights, whose accessors give zero beyond the matrix.
struct Sample {
    groups: Groups,
    scheme: Scheme,
    bits: usize,
    n: usize,
    k: usize,
    g: usize,
}

impl Sample {
    /// Samples whose N and K are multiples of `units`.
    fn each(kind: GroupKind, units: [usize; 2]) -> impl Iterator<Item = Self> {
        let mut rng = Rng::with_seed(0);
        (0..60).map(move |_| {
            let n = rng.usize(1..50).next_multiple_of(units[0]);
            let (k, size) = (rng.usize(1..300).next_multiple_of(units[1]), 16 << rng.usize(..4));
            let kind = GroupKind { size: Some(size), ..kind };
            let groups = Groups::random(kind, n, k, &mut rng);
            Self { groups, scheme: kind.scheme(), bits: kind.bits, n, k, g: k.div_ceil(size) }
        })
    }

    fn code(&self, row: usize, column: usize) -> u8 {
        if column < self.k { self.groups.codes[row * self.k + column] } else { 0 }
    }

    fn zero(&self, row: usize, group: usize) -> u8 {
        let is_real = row < self.n && group < self.g;
        if is_real { self.groups.zeros[row * self.g + group] as u8 } else { 0 }
    }

    fn scales_by_group(&self) -> Vec<u8> {
        let scale = |index| self.groups.scales[index % self.n * self.g + index / self.n];
        to_bytes(Dtype::F16, &(0..self.n * self.g).map(scale).collect::<Vec<_>>())
    }

    #[track_caller]
    fn assert_is(&self, layer: qgemm::Result<Layer<'_>>) {
        let (expected, layer) = (Source::Groups(self.groups.clone()), layer.unwrap());
        let expected = expected.dequantize(self.n, self.k);
        assert_same_bits(&weights_of(layer), &expected, format_args!("{layer:?}"));
        // Shards may start inside a word of the tensors.
        let mut row = vec![0.0; self.k];
        for first in [3, 8].into_iter().filter(|&first| first < self.n) {
            let shard = PackedWeights::from_woq_shard(&layer, Shard::N(first..self.n)).unwrap();
            for (index, expected) in expected.chunks(self.k).skip(first).enumerate() {
                shard.read_row(index, &mut row).unwrap();
                assert_same_bits(&row, expected, format_args!("{layer:?} from {first}"));
            }
        }
    }
}

fn asymmetric(bits: usize) -> GroupKind {
    GroupKind { bits, zeros: Some(Dtype::U8), ..INT4 }
}

#[test]
fn gptq_at_any_shape_and_order() {
    for (bits, w) in [(4, 8), (8, 4)] {
        for s in Sample::each(GroupKind { is_shuffled: true, ..asymmetric(bits) }, [1, w]) {
            let (n, padded) = (s.n, s.n.next_multiple_of(w));
            let codes = fields(n * s.k, bits, |i| s.code(i / w % n, i / w / n * w + i % w));
            let zeros = fields(s.g * padded, bits, |i| s.zero(i % padded, i / padded));
            let g_idx: Vec<u8> =
                s.groups.g_idx.iter().flat_map(|&g| (g as i32).to_le_bytes()).collect();
            s.assert_is(Layer::gptq(
                s.scheme,
                GptqZeros::Plain,
                Tensor::new(Dtype::I32, &[s.k / w, n], &codes),
                Tensor::new(Dtype::F16, &[s.g, n], &s.scales_by_group()),
                Tensor::new(Dtype::I32, &[s.g, padded / w], &zeros),
                Some(Tensor::new(Dtype::I32, &[s.k], &g_idx)),
            ));
        }
    }
}

#[test]
fn gptq_v1_stores_each_zero_point_less_one() {
    let s = Sample::each(INT4, [8, 8]).next().unwrap();
    let (n, scales) = (s.n, s.scales_by_group());
    let codes = fields(n * s.k, 4, |i| s.code(i / 8 % n, i / 8 / n * 8 + i % 8));
    let (sevens, eights) = (vec![0x77; s.g * n / 2], vec![0x88; s.g * n / 2]);
    let codes = Tensor::new(Dtype::I32, &[s.k / 8, n], &codes);
    let scales = Tensor::new(Dtype::F16, &[s.g, n], &scales);
    let zeros = |bytes| Tensor::new(Dtype::I32, &[s.g, n / 8], bytes);
    s.assert_is(Layer::gptq_v1(s.scheme, codes, scales, zeros(&sevens), None));
    s.assert_is(Layer::gptq_v2(s.scheme, codes, scales, zeros(&eights), None));
}

#[test]
fn awq_gemv_at_any_shape() {
    for s in Sample::each(asymmetric(4), [1, 8]) {
        // AutoAWQ's widths for groups of 32, 64 and 128, carried on to 16.
        let multiple = [8, 4, 2, 1][(s.scheme.group_size().unwrap() / 16).ilog2() as usize];
        let padded = 8 * s.g.div_ceil(8).next_multiple_of(multiple);
        let codes = fields(s.n * s.k, 4, |i| s.code(i / s.k, i % s.k));
        let zeros = fields(s.n * padded, 4, |i| s.zero(i / padded, i % padded));
        let scale = |i: usize| match (i / padded, i % padded) {
            (row, group) if group < s.g => s.groups.scales[row * s.g + group],
            _ => f32::NAN,
        };
        let scales = to_bytes(Dtype::F16, &(0..s.n * padded).map(scale).collect::<Vec<_>>());
        s.assert_is(Layer::awq_gemv(
            s.scheme,
            Tensor::new(Dtype::I32, &[s.n, s.k / 8], &codes),
            Tensor::new(Dtype::F16, &[s.n, padded], &scales),
            Tensor::new(Dtype::I32, &[s.n, padded / 8], &zeros),
        ));
    }
}

#[test]
fn awq_at_any_shape() {
    for s in Sample::each(asymmetric(4), [8, 1]) {
        let row = |i: usize| i % s.n / 8 * 8 + [0, 2, 4, 6, 1, 3, 5, 7][i % 8];
        let codes = fields(s.n * s.k, 4, |i| s.code(row(i), i / s.n));
        let zeros = fields(s.n * s.g, 4, |i| s.zero(row(i), i / s.n));
        s.assert_is(Layer::awq(
            s.scheme,
            Tensor::new(Dtype::I32, &[s.k, s.n / 8], &codes),
            Tensor::new(Dtype::F16, &[s.g, s.n], &s.scales_by_group()),
            Tensor::new(Dtype::I32, &[s.g, s.n / 8], &zeros),
        ));
    }
}

#[test]
fn compressed_tensors_at_any_shape() {
    for (bits, w) in [(4, 8), (8, 4)] {
        for s in Sample::each(asymmetric(bits), [1, 1]) {
            let (padded, words) = (s.k.next_multiple_of(w), s.n.div_ceil(w));
            let codes = fields(s.n * padded, bits, |i| s.code(i / padded, i % padded));
            let zeros =
                fields(words * s.g * w, bits, |i| s.zero(i / w / s.g * w + i % w, i / w % s.g));
            s.assert_is(Layer::compressed_tensors(
                s.scheme,
                s.n,
                s.k,
                Tensor::new(Dtype::I32, &[s.n, padded / w], &codes),
                Tensor::new(Dtype::F16, &[s.n, s.g], &to_bytes(Dtype::F16, &s.groups.scales)),
                Some(Tensor::new(Dtype::I32, &[words, s.g], &zeros)),
                Some(Tensor::new(Dtype::I32, &[s.k], &vec![0xff; 4 * s.k])),
            ));
        }
    }
}

#[test]
fn matmul_nbits_at_any_shape() {
    for s in [4, 8].into_iter().flat_map(|bits| Sample::each(asymmetric(bits), [1, 1])) {
        let (size, b) = (s.scheme.group_size().unwrap(), 8 / s.bits);
        let (padded, zeros_a_row) = (s.g * size, s.g.next_multiple_of(b));
        let codes = fields(s.n * padded, s.bits, |i| s.code(i / padded, i % padded));
        let zeros = fields(s.n * zeros_a_row, s.bits, |i| s.zero(i / zeros_a_row, i % zeros_a_row));
        s.assert_is(Layer::matmul_nbits(
            s.scheme,
            s.n,
            s.k,
            Tensor::new(Dtype::U8, &[s.n, s.g, size / b], &codes),
            Tensor::new(Dtype::F16, &[s.n * s.g], &to_bytes(Dtype::F16, &s.groups.scales)),
            Some(Tensor::new(Dtype::U8, &[s.n * zeros_a_row / b], &zeros)),
        ));
    }
}

#[test]
fn bitsandbytes_blocks_may_span_rows() {
    let mut rng = Rng::with_seed(0);
    for (n, k, block) in
        [(3_usize, 48_usize, 64), (19, 80, 256), (5, 51, 34), (33, 128, 64), (7, 16, 64)]
    {
        let codes: Vec<u8> = (0..=n * k).map(|_| rng.u8(..16)).collect();
        let absmax: Vec<f32> = (0..(n * k).div_ceil(block)).map(|_| rng.f32()).collect();
        let weight = fields((n * k).next_multiple_of(2), 4, |i| codes[i ^ 1]);
        let (stored, table) = (to_bytes(Dtype::F32, &absmax), to_bytes(Dtype::F32, &TABLE));
        let layer = Layer::bitsandbytes(
            n,
            k,
            block,
            Tensor::new(Dtype::U8, &[weight.len(), 1], &weight),
            Tensor::new(Dtype::F32, &[absmax.len()], &stored),
            Tensor::new(Dtype::F32, &[16], &table),
            None,
        );
        let value = |i: usize| TABLE[usize::from(codes[i])] * absmax[i / block];
        assert_same_bits(
            &weights_of(layer.unwrap()),
            &(0..n * k).map(value).collect::<Vec<_>>(),
            k,
        );
    }
}

#[test]
fn signed_codes_and_zero_points_count_from_zero() {
    let (codes, scale) = ([-128_i8, -1, 0, 127].map(|code| code as u8), 0.5_f32.to_le_bytes());
    let (codes, scale) =
        (Tensor::new(Dtype::I8, &[1, 4], &codes), Tensor::new(Dtype::F32, &[], &scale));
    let read = |zero| weights_of(Layer::new(Scheme::INT8, 1, 4, codes, scale, zero).unwrap());
    assert_eq!(read(None), [-64.0, -0.5, 0.0, 63.5]);
    assert_eq!(read(Some(Tensor::new(Dtype::I8, &[1], &[-2_i8 as u8]))), [-63.0, 0.5, 1.0, 64.5]);
    let error = Layer::new(Scheme::INT8, 1, 4, codes, scale, Some(scale)).unwrap_err();
    assert_eq!(error.to_string(), "`zero_points` is F32, not one of [I8]");
}

/// One row of two groups of 32, with f32 scales.
fn two_groups(scheme: Scheme, codes: &[u8], scales: [f32; 2]) -> PackedWeights {
    let scales = bytemuck::cast_slice(&scales);
    let codes = Tensor::new(Dtype::U8, &[1, codes.len()], codes);
    let scales = Tensor::new(Dtype::F32, &[1, 2], scales);
    let layer =
        Layer::new(scheme.with_group_size(32).unwrap(), 1, 64, codes, scales, None).unwrap();
    PackedWeights::from_woq(&layer).unwrap()
}

#[test]
fn the_scale_of_a_group_of_zeros_does_not_coarsen_its_neighbour() {
    for (scheme, bytes, zero) in [(Scheme::INT4, 16, 0x88), (Scheme::INT8, 32, 0x80)] {
        let codes = [vec![zero; bytes], vec![0xff; bytes]].concat();
        let [small, large] = [0.0, 4096.0].map(|scale| {
            let (weights, mut y) = (two_groups(scheme, &codes, [scale, 1.0]), [0.0]);
            let (x, out) = (MatRef::new(&[1.0_f32; 64], 1, 64), MatMut::new(&mut y, 1, 1));
            reference(Precision::Int8Fast).matmul(x.unwrap(), &weights, out.unwrap()).unwrap();
            y[0]
        });
        assert!(small > 200.0 && large == small, "{scheme:?}: {small} and {large}");
    }
}

#[test]
fn scales_that_only_f16_holds_take_no_more_room_than_any_others() {
    let bytes = |scale| two_groups(Scheme::INT4, &[0; 32], [scale; 2]).packed_bytes();
    assert_eq!(bytes(1.0 + 1.0 / 1024.0), bytes(1.0));
    assert!(bytes(0.1) > bytes(1.0));
}

#[track_caller]
fn assert_products_are_right(case: &Case) {
    let (n, k) = (case.weights.n(), case.weights.k());
    let Source::Groups(groups) = &case.source else { unreachable!() };
    assert_same_bits(&groups.with_layer(n, k, weights_of), &case.dequantized(), case);
    case.assert_within_bound(&case.run(&serial()), Precision::Int8);
    case.assert_within_bound(&case.run(&reference(Precision::F32)), Precision::F32);
}

#[test]
fn every_group_size_is_computed_rightly() {
    for size in (16..=300).chain([1000, usize::MAX]) {
        for (bits, k) in [(4, 48), (4, 601), (8, 333)] {
            let kind =
                GroupKind { size: Some(size), is_shuffled: size % 3 == 0, ..asymmetric(bits) };
            assert_products_are_right(&Case::random(kind, [2, 3, k], size as u64));
        }
    }
}

#[test]
fn g_idx_may_make_groups_of_any_sizes() {
    let ([m, n, k], mut rng) = ([2, 17, 320], Rng::with_seed(0));
    for used in [1, 3, 10] {
        let kind = GroupKind { is_shuffled: true, ..asymmetric(4) };
        let Case { x, source: Source::Groups(mut groups), .. } = Case::random(kind, [m, n, k], 0)
        else {
            unreachable!()
        };
        groups.g_idx.fill_with(|| 9 - rng.usize(..used));
        groups.g_idx.splice(100..110, 0..10);
        assert_products_are_right(&Case::new([m, n, k], x, Source::Groups(groups)));
    }
}

#[test]
fn packing_adds_little_to_usual_checkpoints() {
    for (size, k) in [(32, 4096), (64, 576), (128, 4096), (128, 576), (256, 4096), (4096, 4096)] {
        let kind = GroupKind { size: Some(size), ..asymmetric(4) };
        let weights: PackedWeights = Case::random(kind, [0, 64, k], 0).weights;
        let source = 64 * (k / 2 + k.div_ceil(size) * 5 / 2);
        // Each row also has its sum.
        let bytes = weights.packed_bytes() - 64 * 4;
        assert!(bytes * 100 <= source * 108, "{size}: {bytes}");
    }
}

#[test]
fn a_header_is_no_wider_than_its_numbers_need() {
    // Sixteen rows of four groups: 1024 bytes of codes, 64 of sums, and 64 of each other number.
    let bytes = |scale: f32, zero: f32, is_shuffled: bool| {
        let [scales, zeros] = [scale, zero].map(|value| to_bytes(Dtype::F32, &[value; 64]));
        let [scales, zeros] =
            [&scales, &zeros].map(|bytes| Tensor::new(Dtype::F32, &[16, 4], bytes));
        let (scheme, codes) =
            (crate::grouped(Scheme::INT4, 32), Tensor::new(Dtype::U8, &[16, 64], &[0x21; 1024]));
        let g_idx: Vec<u8> = (0..128)
            .flat_map(|k: i32| (if is_shuffled { k % 4 } else { k / 32 }).to_le_bytes())
            .collect();
        let layer = Layer::new(scheme, 16, 128, codes, scales, Some(zeros)).unwrap();
        let layer = layer.with_g_idx(Tensor::new(Dtype::I32, &[128], &g_idx)).unwrap();
        PackedWeights::from_woq(&layer).unwrap().packed_bytes() - 1024 - 64
    };
    assert_eq!(bytes(0.5, 8.0, false), 64 * 2);
    assert_eq!(bytes(2.0_f32.powi(40), 8.0, false), 64 * 2);
    assert_eq!(bytes(0.1, 8.0, false), 64 * 4);
    assert_eq!(bytes(0.5, 15.0, false), 64 * (2 + 1));
    assert_eq!(bytes(0.5, 16.0, false), 64 * (2 + 4));
    assert_eq!(bytes(0.5, 7.5, false), 64 * (2 + 4));
    assert_eq!(bytes(0.5, 8.0, true), 64 * 2 + 128 * 4);
}
