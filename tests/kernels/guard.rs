//! Guard pages. In this whole test binary, packed weights and scratch end at one.

use qgemm::{MatMut, MatRef, MatmulOptions, PackedWeights, unstable};

use crate::common::{Case, GuardingAllocator, Source, assert_same_bits, guarded};
use crate::{Subject, checks};

checks![SLOW_CHECKS: nothing_past_any_buffer_is_touched_and_old_scratch_is_ignored];

#[global_allocator]
static ALLOCATOR: GuardingAllocator = GuardingAllocator;

fn nothing_past_any_buffer_is_touched_and_old_scratch_is_ignored(subject: Subject) {
    let mut tunings = unstable::tunings().cycle();
    for n in 1..=65_usize {
        let k = subject.kind.k(n * 7 % 131 + 1);
        let case = Case::random(subject.kind, [33, n, k], n as u64);
        let expected = subject.expected(&case);
        let weights = match case.source {
            Source::Blocks(format, blocks) => {
                guarded(&blocks, |blocks| PackedWeights::from_blocks(format, blocks, n, k).unwrap())
            }
            Source::Groups(_) => case.weights,
        };
        // The emulator is slow. A third of the shapes still pairs each M with each last panel's width.
        for m in (1..=33).filter(|m| !subject.is_emulated || (m + n) % 3 == 0) {
            // A new `Gemm` has scratch of exactly this product's size.
            let gemm = unstable::tuned(subject.gemm(), tunings.next().unwrap());
            let run = |x: &mut [f32], bias: &[f32], y: &mut [f32]| {
                let (x, y) = (MatRef::new(x, m, k).unwrap(), MatMut::new(y, m, n).unwrap());
                let report = gemm.matmul_with(x, &weights, y, MatmulOptions::new().bias(bias));
                subject.assert_ran(report.unwrap(), &weights);
            };
            run(&mut vec![f32::NAN; m * k], &vec![0.0; n], &mut vec![0.0; m * n]);
            guarded(&vec![f32::NAN; m * n], |y| {
                guarded(&case.x[..m * k], |x| guarded(&vec![-0.0; n], |bias| run(x, bias, y)));
                assert_same_bits(y, &expected[..m * n], format_args!("M = {m}, N = {n}"));
            });
        }
    }
}
