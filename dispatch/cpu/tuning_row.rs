//! What a row of the [tuning table](super::tuning) holds, and how it is read for one kernel.

use std::fmt;
use std::ops::RangeInclusive;

use crate::kernels::{Class, Kernel, Params, Prefetch};
use crate::quant::{Codes, Layout, RUN_LEN, ScaleType, Shift, Weights};
use crate::types::{Backend, Features, Precision};

/// All that differs from one microarchitecture to the next. None of it changes a result in `Int8` or
/// `F32`. A CPU has settings for each back end, since a cap can choose a lower one.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub(crate) name: &'static str,
    pub(super) avx2: Vectors,
    pub(super) avx512: Vectors,
    pub(super) amx: Amx,
    /// The most rows that AVX-VNNI's kernels decode.
    pub(super) avx_vnni_max_decode_rows: usize,
    pub(super) avx512_bw: WithoutVnni,
    pub(super) fast: Fast,
    /// `None` where `vdpbf16ps` is slower than f32.
    pub(super) avx512_bf16: Option<Bf16>,
}

/// Block sizes for the caches. A task has up to `mc` rows, and up to the area of `mc` rows by `nc` panels.
#[derive(Clone, Copy)]
pub(crate) struct Blocking {
    pub mc: usize,
    pub nc: usize,
    /// The cache lines of unpacked weights that stay in L1. KC is the depth of NR panels that fills them.
    pub kc_lines: usize,
}

/// The settings of AVX2 or AVX-512. Each array has a column for each [`Class`] of weights.
#[derive(Clone, Copy)]
pub(super) struct Vectors {
    pub int8: Blocking,
    pub float: Blocking,
    /// MC and NC for compact or borrowed weights, which each task expands or packs anew.
    pub compact: [usize; 2],
    /// The most rows for the decode kernel. Above that, unpacking once into L1 costs less than
    /// unpacking again for each tile.
    pub max_decode_rows: [usize; Class::COUNT],
    /// Lower values of M that go to the prefill kernel all the same, because they fill its tiles better.
    pub skipped_rows: [&'static [usize]; Class::COUNT],
    /// The panels that decoding reads at once: 4 or 8.
    pub streams: [usize; Class::COUNT],
    pub prefetch: [Prefetch; Class::COUNT],
    /// With up to `few_rows` rows it reads at most `few_streams`, which may also be 2.
    pub few_rows: usize,
    pub few_streams: usize,
}

/// AVX-512 without VNNI has no integer decode kernels. Fewer rows than these go to AVX2's.
#[derive(Clone, Copy)]
pub(super) struct WithoutVnni {
    pub min_rows_for_groups: usize,
    /// Other codes of 4, 6 or 8 bits.
    pub min_rows_for_usual_codes: usize,
    pub min_rows_for_others: usize,
    pub kc_lines: usize,
}

/// `Int8Fast` with VNNI of either width.
#[derive(Clone, Copy)]
pub(super) struct Fast {
    pub blocking: Blocking,
    pub min_rows: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Bf16 {
    /// Only BF16 weights are decoded.
    pub min_decode_rows: usize,
    pub max_decode_rows: usize,
    pub min_rows_for_quantized: usize,
    pub min_rows_for_dense: usize,
}

/// The settings of AMX.
#[derive(Clone, Copy)]
pub(super) struct Amx {
    pub blocking: Blocking,
    /// The most of X that stays in L2 without prefetching, while weights and Y stream through.
    pub resident_bytes: usize,
    pub min_rows: AmxRows,
}

/// The least M at which AMX is chosen, by precision and by the length of a block.
#[derive(Clone, Copy)]
pub(super) struct AmxRows {
    pub int8_16: usize,
    /// Q4_0, Q4_1 and Q8_0.
    pub int8_32: usize,
    /// Q5_0, Q5_1, IQ4_NL, and zero points that are not four-bit codes.
    pub int8_32_costly: usize,
    pub int8_mxfp4: usize,
    pub int8_128: usize,
    /// The K-quants, and other sizes of group.
    pub int8_others: usize,
    /// In blocks of 16 or 32.
    pub fast_nibbles: usize,
    pub fast_32_bytes: usize,
    pub fast_128: usize,
    pub fast_others: usize,
    /// Integers and BF16.
    pub bf16: usize,
    pub bf16_others: usize,
}

impl Tuning {
    pub(crate) fn has_fast_bf16(&self) -> bool {
        self.avx512_bf16.is_some()
    }

    /// The range of M that selects `kernel` for `layout`, and its exceptions.
    pub(crate) fn rows(
        &self,
        kernel: &Kernel,
        layout: Layout,
    ) -> (RangeInclusive<usize>, &'static [usize]) {
        let (info, never) = (&kernel.info, [usize::MAX, 0]);
        let from = |least: usize| [least, usize::MAX];
        let ([least, most], skipped): (_, &[_]) =
            match (info.backend, info.precision, kernel.decodes) {
                (Backend::Amx, precision, _) => {
                    (from(self.amx.min_rows.of(precision, layout)), &[])
                }
                // Groups of 64 and more leave too little rescaling to save.
                (_, Precision::Int8Fast, _)
                    if layout.sub_len.is_none() && layout.block_len > RUN_LEN =>
                {
                    (never, &[])
                }
                (_, Precision::Int8Fast, _) => (from(self.fast.min_rows), &[]),
                (_, Precision::Bf16, decodes) => {
                    let rows = self.avx512_bf16.map_or(never, |bf16| match decodes {
                        Some(_) => [bf16.min_decode_rows, bf16.max_decode_rows],
                        None if layout.codes.bits() < 16 => from(bf16.min_rows_for_quantized),
                        None => from(bf16.min_rows_for_dense),
                    });
                    (rows, &[])
                }
                _ if lacks_vnni(kernel) => (from(self.avx512_bw.min_rows(layout)), &[]),
                (_, _, Some(_)) if info.needs.contains(Features::AVX_VNNI) => {
                    ([0, self.avx_vnni_max_decode_rows], &[])
                }
                (backend, _, Some(class)) => {
                    let vectors = self.vectors(backend);
                    (
                        [0, vectors.max_decode_rows[class as usize]],
                        vectors.skipped_rows[class as usize],
                    )
                }
                (_, _, None) => (from(0), &[]),
            };
        (least..=most, skipped)
    }

    pub(crate) fn blocking(&self, kernel: &Kernel, weights: &Weights<'_>) -> Blocking {
        let usual = self.usual_blocking(kernel);
        let is_made_anew = weights.description.compact().is_some() || weights.borrowed().is_some();
        match self.vectors(kernel.info.backend).compact {
            [mc, nc] if is_made_anew && mc > usual.mc => Blocking { mc, nc, ..usual },
            _ => usual,
        }
    }

    fn usual_blocking(&self, kernel: &Kernel) -> Blocking {
        match (kernel.info.backend, kernel.info.precision) {
            (Backend::Amx, _) => self.amx.blocking,
            (Backend::Scalar, _) => self.avx2.int8,
            _ if lacks_vnni(kernel) => {
                Blocking { kc_lines: self.avx512_bw.kc_lines, ..self.avx512.int8 }
            }
            (_, Precision::Int8Fast) => self.fast.blocking,
            (backend, Precision::Int8) => self.vectors(backend).int8,
            (backend, _) => self.vectors(backend).float,
        }
    }

    /// What `kernel` is told for a task of so many rows.
    pub(crate) fn params(&self, kernel: &Kernel, rows: usize) -> Params {
        let vectors = self.vectors(kernel.info.backend);
        let column = kernel.decodes.map_or(0, |class| class as usize);
        let most_streams = if rows <= vectors.few_rows { vectors.few_streams } else { usize::MAX };
        Params {
            kc_lines: self.usual_blocking(kernel).kc_lines,
            streams: vectors.streams[column].min(most_streams),
            prefetch: vectors.prefetch[column],
            resident_bytes: self.amx.resident_bytes,
        }
    }

    fn vectors(&self, backend: Backend) -> &Vectors {
        if backend >= Backend::Avx512 { &self.avx512 } else { &self.avx2 }
    }
}

/// Whether it is one of AVX-512's integer kernels for CPUs without VNNI.
fn lacks_vnni(Kernel { info, .. }: &Kernel) -> bool {
    (info.backend, info.precision) == (Backend::Avx512, Precision::Int8)
        && !info.needs.contains(Features::AVX512VNNI)
}

impl WithoutVnni {
    fn min_rows(&self, layout: Layout) -> usize {
        let is_group = layout.sub_len.is_none() && layout.block_len > RUN_LEN;
        match layout.codes {
            Codes::Nibbles | Codes::Bytes if is_group => self.min_rows_for_groups,
            Codes::Nibbles | Codes::Bytes | Codes::SixBits => self.min_rows_for_usual_codes,
            _ => self.min_rows_for_others,
        }
    }
}

impl AmxRows {
    fn of(&self, precision: Precision, layout: Layout) -> usize {
        let Layout { codes, block_len, scale, shift, .. } = layout;
        // Whether `code − zero` takes no work beyond unpacking.
        let is_plain = matches!(
            (codes, shift),
            (Codes::Nibbles, Shift::Zero)
                | (Codes::Nibbles | Codes::Bytes, Shift::None | Shift::Offset)
        );
        match (precision, block_len) {
            (Precision::Bf16, _) if codes.are_integers() || codes == Codes::Bf16 => self.bf16,
            (Precision::Bf16, _) => self.bf16_others,
            (Precision::Int8Fast, 32) if codes == Codes::Bytes => self.fast_32_bytes,
            (Precision::Int8Fast, 16 | 32) if codes == Codes::Nibbles => self.fast_nibbles,
            (Precision::Int8Fast, 128) => self.fast_128,
            (Precision::Int8Fast, _) => self.fast_others,
            (_, 16) => self.int8_16,
            (_, 32) if scale == ScaleType::Power => self.int8_mxfp4,
            (_, 32) if !is_plain => self.int8_32_costly,
            (_, 32) => self.int8_32,
            (_, 128..) if layout.sub_len.is_none() => self.int8_128,
            _ => self.int8_others,
        }
    }
}

impl fmt::Debug for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
