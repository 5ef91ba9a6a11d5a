//! A few large activations must cost the others nothing.

use fastrand::Rng;
use qgemm::{MatRef, Precision};

use crate::common::{Case, Kind, Source, assert_same_bits};
use crate::shared::assert_within_bound;
use crate::values::extreme_weights;
use crate::{Subject, checks};

checks![CHECKS:
    outliers_against_weights_of_zero_leave_the_rest_intact,
    any_number_of_outliers_gives_the_references_bits,
];

/// One row of weights that are zero in these columns, if they can be, and all alike in the others.
fn zeros_at(kind: Kind, k: usize, columns: &[usize]) -> Source {
    match kind.random(1, k, &mut Rng::with_seed(0)) {
        Source::Blocks(format, _) if !format.can_quantize() => extreme_weights(kind, 1, k, false),
        Source::Blocks(format, _) => {
            let row: Vec<_> = (0..k).map(|column| f32::from(!columns.contains(&column))).collect();
            Source::Blocks(format, format.quantize(MatRef::new(&row, 1, k).unwrap()).unwrap())
        }
        Source::Groups(mut groups) => {
            let centre = 1 << (groups.kind.bits - 1);
            groups.scales.fill(2.0 / f32::from(centre));
            groups.zeros.fill(if groups.kind.has_biases { -2.0 } else { centre.into() });
            let code = |column| centre + if columns.contains(&column) { 0 } else { centre / 2 };
            groups.codes = (0..k).map(code).collect();
            Source::Groups(groups)
        }
    }
}

fn outliers_against_weights_of_zero_leave_the_rest_intact(subject: Subject) {
    let k = 256;
    for columns in [&[70][..], &[0, 255], &[64, 65, 66, 67], &[3, 19, 35, 51], &[5, 100, 130, 250]]
    {
        let source = zeros_at(subject.kind, k, columns);
        let weights = source.dequantize(1, k);
        // Outliers of one size, and of sizes that would hide each other from a mean.
        let sizes = [[1000.0; 4], [-1e4, 3e3, -50.0, 4.0], [1e30, 1e20, 1e10, 1e3]];
        let mut x = vec![0.5; sizes.len() * k];
        for (row, sizes) in x.chunks_mut(k).zip(sizes) {
            columns.iter().zip(sizes).for_each(|(&column, size)| row[column] = size);
        }
        let case = Case::new([sizes.len(), 1, k], x, source);
        let y = subject.run(&case);
        for (row, &actual) in case.x.chunks(k).zip(&y) {
            let exact: f64 =
                row.iter().zip(&weights).map(|(&x, &w)| f64::from(x) * f64::from(w)).sum();
            let tolerance = if subject.precision() == Precision::Int8 { 1e-5 } else { 0.01 };
            assert!(
                (f64::from(actual) / exact - 1.0).abs() <= tolerance,
                "{actual} is not {exact}, {columns:?}"
            );
        }
        // Q1_0 and the IQ formats have no level of zero.
        if columns.iter().all(|&column| weights[column] == 0.0) {
            assert_same_bits(&y, &[y[0]; 3], &case);
        } else {
            let name = subject.kind.to_string();
            assert!(name.starts_with("iq") || name == "q1_0", "{case}");
        }
    }
}

/// Row `i` has about `i` in every 256, from none to far more than can be taken out.
fn any_number_of_outliers_gives_the_references_bits(subject: Subject) {
    let (m, k, rng) = (37, subject.kind.k(1200), &mut Rng::with_seed(2));
    let mut case = Case::random(subject.kind, [m, 70, k], 2);
    for (index, value) in case.x.iter_mut().enumerate() {
        let is_large = rng.usize(..256) < index / k % 19;
        // Whole numbers give ties, and values just at the limit.
        *value = f32::from(if is_large { rng.i8(-20..=20) } else { rng.i8(-2..=2) });
        *value *= f32::from(index / k < 19 || is_large);
    }
    assert_within_bound(&case, &subject.run(&case), subject.precision());
}
