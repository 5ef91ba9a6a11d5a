//! Reading memory with the widest loads that the CPU has.

use std::hint::black_box;

use bytemuck::Pod;

use crate::kernels::Cpu;
use crate::quant::Line;

pub(crate) type Walk = fn(Cpu, &[Line]);

/// How many places are best read at once depends on the CPU.
pub(crate) const WALKS: [Walk; 4] = [read::<1>, read::<4>, read::<8>, read::<12>];

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn read<const STREAMS: usize>(cpu: Cpu, lines: &[Line]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m256i, _mm256_xor_si256, _mm512_xor_si512};

        use crate::types::Features;

        #[target_feature(enable = "avx512f")]
        fn avx512<const STREAMS: usize>(lines: &[Line]) {
            fold::<STREAMS, _>(lines, |a, b| _mm512_xor_si512(a, b));
        }
        #[target_feature(enable = "avx2")]
        fn avx2<const STREAMS: usize>(lines: &[Line]) {
            let xor =
                |a: [__m256i; 2], b: [__m256i; 2]| [0, 1].map(|i| _mm256_xor_si256(a[i], b[i]));
            fold::<STREAMS, _>(lines, xor);
        }
        if cpu.features().contains(Features::AVX512_BACKEND) {
            // SAFETY: the token has the feature.
            return unsafe { avx512::<STREAMS>(lines) };
        } else if cpu.features().contains(Features::AVX2_BACKEND) {
            // SAFETY: the token has the feature.
            return unsafe { avx2::<STREAMS>(lines) };
        }
    }
    fold::<STREAMS, [u64; 8]>(lines, |a, b| std::array::from_fn(|i| a[i] ^ b[i]));
}

#[inline(always)]
fn fold<const STREAMS: usize, V: Pod>(lines: &[Line], xor: impl Fn(V, V) -> V) {
    // A prime: streams a power of two apart fight for cache sets and memory banks.
    const STREAM_LINES: usize = 10_007;
    let (streams, rest) = lines.as_chunks::<STREAM_LINES>();
    let (groups, single) = streams.as_chunks::<STREAMS>();
    let mut folded = V::zeroed();
    // A line is explicit vectors: left to itself, the compiler gathers words across lines.
    let mut add = |line: &Line| folded = xor(folded, bytemuck::cast(*line));
    for group in groups {
        for step in 0..STREAM_LINES {
            group.iter().for_each(|stream| add(&stream[step]));
        }
    }
    single.as_flattened().iter().chain(rest).for_each(add);
    black_box(folded);
}
