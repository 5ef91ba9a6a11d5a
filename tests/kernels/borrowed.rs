//! Weights that are read where they lie: always the bits of packed ones.

use qgemm::{Activations, MatMut, MatRef, MatmulOptions, Weights};

use crate::common::{Case, Source, assert_same_bits, guarded, random_floats};
use crate::{Subject, checks};

checks![CHECKS: borrowed_blocks_give_the_bits_of_packed_ones_and_nothing_past_them_is_read];

fn borrowed_blocks_give_the_bits_of_packed_ones_and_nothing_past_them_is_read(subject: Subject) {
    let gemm = subject.gemm();
    // The last has several turns of panels in a task. K ends inside a step, where blocks are short.
    for (index, shape) in
        [[1, 1, 1], [2, 16, 512], [7, 37, 353], [3, 149, 290]].into_iter().enumerate()
    {
        let case = Case::random(subject.kind, shape, index as u64);
        let Source::Blocks(format, blocks) = &case.source else { unreachable!() };
        let (m, n, k) = (case.m, case.weights.n(), case.weights.k());
        let (floats, bias) = (
            MatRef::new(&case.x, m, k).unwrap(),
            random_floats(n, &mut fastrand::Rng::with_seed(0)),
        );
        // A spare byte at the end moves the start to an odd address.
        guarded(&[blocks, &[0][..index % 2]].concat(), |bytes| {
            let borrowed = Weights::borrow_blocks(*format, &bytes[..blocks.len()], n, k).unwrap();
            for x in [floats.into(), Activations::calibrated(floats, 0.1, 77_u8).unwrap()] {
                let [actual, expected] = [&borrowed, &case.weights].map(|weights| {
                    let (mut y, options) =
                        (vec![f32::NAN; m * n], MatmulOptions::new().bias(&bias));
                    let report =
                        gemm.matmul_with(x, weights, MatMut::new(&mut y, m, n).unwrap(), options);
                    (y, report.unwrap().kernel())
                });
                assert_eq!(actual.1, expected.1);
                assert_same_bits(&actual.0, &expected.0, &case);
            }
        });
    }
}
