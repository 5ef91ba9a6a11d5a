//! The tuning table: all that is known about each microarchitecture.
//!
//! To add a CPU, write a [`Tuning`] that starts from the nearest one, and give it a line in [`TABLE`].
//! `tuning_row.rs` explains the fields. The fastest back end is asked first, so on a CPU with AMX, the
//! AVX-512 settings matter only below `amx.min_rows`. The arrays have these columns:
//!
//! | | Weights |
//! |---|---|
//! | short | Blocks of 32 whose codes are cheap to unpack: Q4_0, Q4_1, Q8_0 |
//! | short+ | Those that cost more: Q5_0, Q5_1, and with VNNI IQ4_NL |
//! | power | MXFP4 |
//! | group | Group-wise int4 and int8 |
//! | super | Super-blocks that are cheap to unpack: Q2_K, Q4_K |
//! | super+ | Those that cost more: Q3_K, Q5_K, Q6_K, and with VNNI IQ4_XS |
//! | to f32 | Codes that are dequantized: NF4, and integers in `Precision::F32` |
//! | half, f32 | Dense floats of 16 and of 32 bits |

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::tuning_row::{Amx, AmxRows, Bf16, Blocking, Fast, Tuning, Vectors, WithoutVnni};
use crate::kernels::Prefetch::{L1, L1Close, L1Eager, L2, Off};
use crate::types::Features;

const INTEL: &str = "GenuineIntel";
const AMD: &str = "AuthenticAMD";

/// A vendor, a family and its models, as `lscpu` prints them, and their row. The first that fits is taken.
static TABLE: &[(&str, u8, &[RangeInclusive<u8>], Tuning)] = &[
    (INTEL, 6, &[85..=85], SKYLAKE),
    (INTEL, 6, &[106..=108], ICE_LAKE),
    (INTEL, 6, &[143..=143, 207..=207], EMERALD_RAPIDS),
    (AMD, 23, &[0..=255], ZEN2),
    (AMD, 25, &[0..=15, 32..=95], ZEN3),
    (AMD, 25, &[0..=255], ZEN4),
    (AMD, 26, &[0..=255], ZEN5),
];

/// With Cascade Lake.
const SKYLAKE: Tuning = Tuning { name: "Skylake", ..ICE_LAKE };

/// It takes eight streams to reach one core's memory bandwidth.
const ICE_LAKE: Tuning = Tuning {
    name: "Ice Lake",
    avx512: Vectors { streams: [8; _], prefetch: [L2; _], ..EMERALD_RAPIDS.avx512 },
    ..EMERALD_RAPIDS
};

/// With Sapphire Rapids.
#[rustfmt::skip]
const EMERALD_RAPIDS: Tuning = Tuning {
    name: "Emerald Rapids",
    // Measured on Skylake.
    avx2: Vectors {
        // f32 stops at 8 rows, because prefetching its lines stalls the first tile.
        //                short  short+  power  group  super  super+  to f32  half  f32
        max_decode_rows: [26,    16,     16,    26,    26,    16,     8,      26,   8],
        prefetch: [L1Eager; _],
        ..BASE.avx2
    },
    avx512: Vectors {
        // Two vector ports leave less room for unpacking than AMD's four.
        //                short  short+  power  group  super  super+  to f32  half  f32
        max_decode_rows: [17,    8,      8,     17,    16,    16,     4,      18,   18],
        skipped_rows: [&[]; _],
        ..BASE.avx512
    },
    // `vdpbf16ps` has half the speed of f32 multiply-adds.
    avx512_bf16: None,
    ..BASE
};

/// With Zen and Zen+. Prefetching further ahead costs it a tenth.
const ZEN2: Tuning =
    Tuning { name: "Zen 2", avx2: Vectors { prefetch: [L1Close; _], ..SKYLAKE.avx2 }, ..BASE };

const ZEN3: Tuning = Tuning { name: "Zen 3", ..BASE };

#[rustfmt::skip]
const ZEN4: Tuning = Tuning {
    name: "Zen 4",
    avx512: Vectors {
        // It multiplies at half of Zen 5's pace, which leaves more time to unpack.
        //                short  short+  power  group  super  super+  to f32  half  f32
        max_decode_rows: [30,    17,     17,    50,    32,    32,     12,     36,   36],
        streams:         [8,     8,      8,     8,     4,     4,      8,      4,    4],
        prefetch:        [L2,    L2,     L2,    L2,    L2,    L2,     L2,     Off,  Off],
        skipped_rows: [&[]; _],
        few_rows: 2,
        few_streams: 4,
        ..BASE.avx512
    },
    ..BASE
};

/// At one row, or four of bytes, two streams are a tenth faster than four from memory. They
/// are up to a quarter slower from L2, where no model's weights stay between tokens.
const ZEN5: Tuning = Tuning {
    name: "Zen 5",
    avx512: Vectors { few_rows: 4, few_streams: 2, ..BASE.avx512 },
    ..BASE
};

/// What the rows start from. Each part says where it was measured.
#[rustfmt::skip]
const BASE: Tuning = Tuning {
    name: "",
    // On Zen 3.
    avx2: Vectors {
        // MC rows of X for one KC, up to 200 KiB, stay in a 512 KiB L2 beside 128 KiB of sums.
        // Unpacking the weights again for each task then costs about 1%. KC is 24 KiB of a 32 KiB L1.
        int8: Blocking { mc: 128, nc: 16, kc_lines: 384 },
        // Dequantizing costs twice as much, so MC doubles. KC is 16 KiB: a tile of X is 6 KiB more.
        float: Blocking { mc: 256, nc: 16, kc_lines: 256 },
        // Not measured here: as many sums as `int8` has.
        compact: [256, 8],
        //                short  short+  power  group  super  super+  to f32   half  f32
        max_decode_rows: [26,    16,     16,    26,    26,    16,     8,       26,   26],
        skipped_rows:    [CHEAP, COSTLY, COSTLY, CHEAP, CHEAP, COSTLY, &[5, 6], &[],  &[]],
        // Lines of f32 go by so fast that prefetching each costs a tenth or more.
        prefetch:        [L1,    L1,     L1,    L1,    L1,    L1,     L1,      L1,   Off],
        // Eight read memory no faster, and are slower at four rows.
        streams: [4; _],
        few_rows: 1,
        few_streams: 4,
    },
    // On Zen 5.
    avx512: Vectors {
        // 30 KiB of a 48 KiB L1 leaves room for a tile of X and the next packed weights.
        int8: Blocking { mc: 128, nc: 16, kc_lines: 480 },
        // KC is the longest block of four panels.
        float: Blocking { mc: 256, nc: 16, kc_lines: 512 },
        // On Ice Lake. Expanding a codebook costs as much as a dozen rows do.
        compact: [512, 8],
        //                short  short+  power  group  super  super+  to f32  half  f32
        max_decode_rows: [16,    11,     25,    25,    20,    28,     12,     36,   36],
        // These fill prefill's tiles of three rows better than decoding's of four.
        skipped_rows: [&[9, 13, 14, 15], &[9], &[], &[], &[], &[], &[], &[], &[]],
        prefetch: [L1; _],
        streams: [4; _],
        few_rows: 1,
        few_streams: 8,
    },
    avx_vnni_max_decode_rows: 17,
    // On Zen 5. Rounding the weights costs as much as a dozen rows do, so tasks are tall.
    fast: Fast { blocking: Blocking { mc: 512, nc: 8, kc_lines: 480 }, min_rows: 96 },
    // On Zen 5. At one row memory bounds the exact kernel too. At a few, rounding the weights costs
    // more than `vdpbf16ps` saves.
    avx512_bf16: Some(Bf16 {
        min_decode_rows: 2,
        max_decode_rows: 30,
        min_rows_for_quantized: 11,
        min_rows_for_dense: 17,
    }),
    // On Skylake. The less the codes cost to unpack, the longer AVX2 keeps up. KC is 26 KiB of 32.
    avx512_bw: WithoutVnni {
        min_rows_for_groups: 8,
        min_rows_for_usual_codes: 6,
        min_rows_for_others: 4,
        kc_lines: 416,
    },
    // On Emerald Rapids, with weights from memory.
    amx: Amx {
        // The sums, 512 KiB, and X for two KC, up to 320 KiB each, stay in a 2 MiB L2. KC is 20 KiB:
        // two tiles' sums and what is prefetched pass through L1 beside it.
        blocking: Blocking { mc: 512, nc: 16, kc_lines: 320 },
        resident_bytes: 512 << 10,
        // AMX needs all weights unpacked, and short blocks spend most of their time on rescaling.
        min_rows: AmxRows {
            int8_16: 64,
            int8_32: 9,
            int8_32_costly: 34,
            int8_mxfp4: 48,
            int8_128: 7,
            int8_others: 9,
            fast_nibbles: 9,
            fast_32_bytes: 17,
            // Not measured: from instruction counts, rounding the weights is repaid from about here.
            fast_128: 128,
            // Measured for groups of 64.
            fast_others: 33,
            bf16: 5,
            bf16_others: 7,
        },
    },
};

/// AVX2's decode tiles have four rows and its prefill tiles five, so the faster one varies with M.
const CHEAP: &[usize] = &[15, 19, 20, 23, 24, 25];
const COSTLY: &[usize] = &[9, 10, 13, 14, 15];

/// What CPUID says of a CPU, besides its features.
#[derive(Clone, Copy)]
pub(super) struct Identity<'a> {
    pub vendor: &'a str,
    pub family: u8,
    pub model: u8,
    /// The data caches of one core, in bytes, or zero if that is not known.
    pub l1: usize,
    pub l2: usize,
}

pub(super) fn look_up(cpu: Identity<'_>, features: Features) -> Tuning {
    let row = TABLE.iter().find(|(vendor, family, models, _)| {
        (*vendor, *family) == (cpu.vendor, cpu.family)
            && models.iter().any(|all| all.contains(&cpu.model))
    });
    row.map_or_else(|| derive(cpu, features), |row| row.3)
}

/// For tests: every row, and the least that can be derived.
pub(crate) fn all() -> impl Iterator<Item = &'static Tuning> + Clone {
    static LEAST: LazyLock<Tuning> = LazyLock::new(|| {
        derive(
            Identity { vendor: "", family: 0, model: 0, l1: 16 << 10, l2: 128 << 10 },
            Features::NONE,
        )
    });
    TABLE.iter().map(|row| &row.3).chain([&*LEAST])
}

/// A row of the same vendor and instructions, with blocks that shrink to fit these caches. They never
/// grow: no larger ones have been measured, and a hybrid CPU's other cores may have less.
fn derive(cpu: Identity<'_>, features: Features) -> Tuning {
    let mut tuning = match cpu.vendor {
        AMD => ZEN5,
        _ if features.contains(Features::AMX_TILE) => EMERALD_RAPIDS,
        _ => ICE_LAKE,
    };
    tuning.name = "derived from the features and the caches";
    // A hypervisor may report anything.
    if (16 << 10..=256 << 10).contains(&cpu.l1) {
        let lines = cpu.l1 / 64;
        tuning.avx2.int8.kc_lines = (lines - 128).min(384);
        tuning.avx2.float.kc_lines = (lines / 2).min(256);
        tuning.avx512.int8.kc_lines = (lines - 96).min(480);
        tuning.fast.blocking.kc_lines = tuning.avx512.int8.kc_lines;
        tuning.amx.blocking.kc_lines = (lines * 5 / 12).min(320);
        tuning.avx512_bw.kc_lines = (lines - 96).min(416);
    }
    if cpu.l2 >= 128 << 10 {
        // A row of a task takes up to 4 KiB of L2.
        let mc = cpu.l2 >> 12;
        for vectors in [&mut tuning.avx2, &mut tuning.avx512] {
            (vectors.int8.mc, vectors.float.mc) = (mc.min(128), 2 * mc.min(128));
        }
        (tuning.avx2.compact[0], tuning.avx512.compact[0]) = (2 * mc.min(128), 2 * mc.min(256));
        tuning.fast.blocking.mc = 4 * mc.min(128);
        tuning.amx.blocking.mc = mc.min(512).next_multiple_of(32);
        tuning.amx.resident_bytes = cpu.l2.min(2 << 20) / 4;
    }
    tuning
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tuning(vendor: &str, [family, model]: [u8; 2], [l1, l2]: [usize; 2]) -> Tuning {
        look_up(Identity { vendor, family, model, l1: l1 << 10, l2: l2 << 10 }, Features::NONE)
    }

    #[test]
    fn known_cpus_get_their_rows() {
        for (vendor, number, name) in [
            (INTEL, [6, 85], "Skylake"),
            (INTEL, [6, 106], "Ice Lake"),
            (INTEL, [6, 143], "Emerald Rapids"),
            (AMD, [23, 49], "Zen 2"),
            (AMD, [25, 1], "Zen 3"),
            (AMD, [25, 33], "Zen 3"),
            (AMD, [25, 17], "Zen 4"),
            (AMD, [25, 97], "Zen 4"),
            (AMD, [26, 2], "Zen 5"),
        ] {
            assert_eq!(tuning(vendor, number, [32, 256]).name, name);
        }
    }

    #[test]
    fn an_unknown_cpu_gets_blocks_that_fit_its_caches() {
        let blocks = |caches| {
            let Tuning { avx2, avx512, amx, .. } = tuning(INTEL, [19, 1], caches);
            [avx2.int8, avx512.int8, amx.blocking].map(|blocking| (blocking.mc, blocking.kc_lines))
        };
        assert_eq!(blocks([32, 256]), [(64, 384), (64, 416), (64, 213)]);
        assert_eq!(blocks([48, 2048]), [(128, 384), (128, 480), (512, 320)]);
        assert_eq!(blocks([0, 0]), [(128, 384), (128, 480), (512, 320)]);
        assert!(tuning(AMD, [27, 0], [48, 1024]).avx512_bf16.is_some());
        assert!(tuning("HygonGenuine", [25, 0], [32, 512]).avx512_bf16.is_none());
    }
}
