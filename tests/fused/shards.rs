//! Parts of a matrix.

use fastrand::Rng;
use qgemm::{Format, MatmulOptions, PackedWeights, Precision, Shard};

use crate::common::{Case, GroupKind, INT4, Kind, Source, assert_same_bits, reference, serial};
use crate::{assert_same, product};

fn shard_of(case: &Case, shard: Shard) -> qgemm::Result<PackedWeights> {
    let (n, k) = (case.weights.n(), case.weights.k());
    match &case.source {
        Source::Blocks(format, blocks) => {
            PackedWeights::from_blocks_shard(*format, blocks, n, k, shard)
        }
        Source::Groups(groups) => {
            groups.with_layer(n, k, |layer| PackedWeights::from_woq_shard(&layer, shard))
        }
    }
}

fn columns(values: &[f32], width: usize, range: std::ops::Range<usize>) -> Vec<f32> {
    values.chunks(width).flat_map(|row| &row[range.clone()]).copied().collect()
}

fn rows_of(weights: &PackedWeights) -> Vec<f32> {
    let mut values = vec![f32::NAN; weights.n() * weights.k()];
    for row in 0..weights.n() {
        weights.read_row(row, &mut values[row * weights.k()..][..weights.k()]).unwrap();
    }
    values
}

#[test]
fn a_range_of_n_gives_those_columns_of_y() {
    for (seed, kind) in (0..).zip(Kind::all()) {
        let (rng, case) = (&mut Rng::with_seed(seed), Case::random(kind, [3, 70, 300], seed));
        let (start, y) = (rng.usize(..35), case.run(&serial()));
        for rows in [start..rng.usize(35..70), 48..70, 70..70] {
            let shard = shard_of(&case, Shard::N(rows.clone())).unwrap();
            let actual = product(&serial(), &case.x, 3, &shard, MatmulOptions::new());
            assert_same_bits(
                &actual,
                &columns(&y, 70, rows.clone()),
                format_args!("{kind}, {rows:?}"),
            );
        }
    }
}

#[test]
fn ranges_of_k_hold_those_weights_and_meet_those_activations() {
    for (seed, kind) in (0..).zip(Kind::all()) {
        let (rng, case) = (&mut Rng::with_seed(seed), Case::random(kind, [3, 21, 1000], seed));
        let unit = match kind {
            Kind::Groups(GroupKind { size: Some(size), is_shuffled: false, .. }) => size,
            _ => kind.unit(),
        };
        let (k, dequantized) = (case.weights.k(), case.dequantized());
        let cuts = [0, rng.usize(256..500) / unit * unit, 768 / unit * unit, k, k];
        for range in cuts.windows(2).map(|cuts| cuts[0]..cuts[1]) {
            let (shard, context) =
                (shard_of(&case, Shard::K(range.clone())).unwrap(), format!("{kind}, {range:?}"));
            assert_same_bits(&rows_of(&shard), &columns(&dequantized, k, range.clone()), &context);

            // One-hot rows of X pick weights out, whatever order they are packed in.
            let places: Vec<usize> = range.clone().step_by(37).collect();
            let x: Vec<f32> = places
                .iter()
                .flat_map(|&place| range.clone().map(move |at| f32::from(at == place)))
                .collect();
            let expected: Vec<f32> = places
                .iter()
                .flat_map(|&place| columns(&dequantized, k, place..place + 1))
                .collect();
            assert_same(
                &product(
                    &reference(Precision::F32),
                    &x,
                    places.len(),
                    &shard,
                    MatmulOptions::new(),
                ),
                &expected,
                &context,
            );

            let x = columns(&case.x, k, range);
            let [fast, slow] = [serial(), reference(Precision::Int8)]
                .map(|gemm| product(&gemm, &x, 3, &shard, MatmulOptions::new()));
            assert_same(&fast, &slow, &context);
        }
    }
}

#[test]
fn shards_of_scattered_groups_take_little_more_than_their_share() {
    let case =
        Case::random(GroupKind { size: Some(128), is_shuffled: true, ..INT4 }, [0, 256, 4096], 0);
    let half = shard_of(&case, Shard::K(0..2048)).unwrap().packed_bytes();
    assert!(half * 100 < case.weights.packed_bytes() * 70, "{half}");
}

#[test]
#[expect(clippy::reversed_empty_ranges)]
fn a_shard_that_cuts_a_block_or_is_out_of_range_is_refused() {
    for (kind, shard, message) in [
        (Format::Q4_0.into(), Shard::K(16..64), "is 16..64, which cuts a block of 32"),
        (Format::Q4K.into(), Shard::K(0..128), "is 0..128, which cuts a block of 256"),
        (
            GroupKind { size: Some(128), ..INT4 }.into(),
            Shard::K(0..64),
            "is 0..64, which cuts a block of 128",
        ),
        (Kind::from(Format::Q4_0), Shard::K(0..544), "is 0..544, but K is 512"),
        (INT4.into(), Shard::N(2..9), "is 2..9, but N is 8"),
        (Format::F16.into(), Shard::N(5..3), "is 5..3, but N is 8"),
    ] {
        let error = shard_of(&Case::random(kind, [0, 8, 512], 0), shard).unwrap_err();
        assert_eq!(error.to_string(), format!("`shard` {message}"));
    }
}
