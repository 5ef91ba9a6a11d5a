//! The cases that are compared.

use bench_kit::kind::Kind;
use clap::ValueEnum;

/// One matrix, and the heights of X that it is timed at.
pub struct Case {
    pub kind: Kind,
    pub n: usize,
    pub k: usize,
    pub cold: bool,
    pub heights: Vec<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// 4096 × 4096: prefill, and decoding from memory
    Headline,
    /// Every matrix of SmolLM2-135M, at M from 1 to 2048. K is rounded up to whole blocks
    Small,
    /// The matrices of 7B and 8B models, at M from 1 to 2048
    Large,
    /// The matrices of 70B models, at M from 1 to 2048
    Huge,
}

const HEIGHTS: &[usize] = &[1, 2, 3, 4, 5, 8, 16, 17, 33, 128, 512, 2048];
const SMALL: &[(usize, usize)] = &[(192, 576), (576, 576), (1536, 576), (576, 1536), (49152, 576)];
const LARGE: &[(usize, usize)] = &[
    (1024, 4096),
    (4096, 4096),
    (11008, 4096),
    (4096, 11008),
    (14336, 4096),
    (4096, 14336),
    (128256, 4096),
];
const HUGE: &[(usize, usize)] = &[(1024, 8192), (8192, 8192), (28672, 8192), (8192, 28672)];

impl Suite {
    pub fn cases(self, kind: Kind) -> Vec<Case> {
        let case = |&(n, k), cold, heights: &[usize]| Case {
            kind,
            n,
            k: kind.fit(k),
            cold,
            heights: heights.into(),
        };
        let square = &(4096, 4096);
        match self {
            Self::Headline => {
                vec![case(square, false, &[512, 64, 16]), case(square, true, &[4, 1])]
            }
            Self::Small => SMALL.iter().map(|shape| case(shape, false, HEIGHTS)).collect(),
            Self::Huge => HUGE.iter().map(|shape| case(shape, false, HEIGHTS)).collect(),
            Self::Large => LARGE.iter().map(|shape| case(shape, false, HEIGHTS)).collect(),
        }
    }
}
