//! What a row of the [tuning table](super::tuning) holds, and how it is read for one kernel.

use std::fmt;
use std::ops::RangeInclusive;

use crate::kernels::{Class, Kernel, Params, Prefetch};
use crate::quant::{Codes, Layout, RUN_LEN, ScaleType, Shift};
use crate::types::{Backend, Features, Precision};

/// All that differs from one microarchitecture to the next. None of it changes a result in `Int8` or
/// `F32`. A CPU has settings for each back end, since a cap can choose a lower one.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub(crate) name: &'static str,
    pub(super) avx2: Vectors,
    pub(super) avx512: Vectors,
    pub(super) amx: Tiles,
    /// The most rows that AVX-VNNI's kernels decode.
    pub(super) avx_vnni_decode_rows: usize,
    /// Without VNNI, AVX-512 has no integer decode kernels, and fewer rows than these go to AVX2's:
    /// for groups of 4 or 8 bits, for other codes of 4, 6 or 8 bits, and for the rest.
    pub(super) avx512_bw_rows: [usize; 3],
    /// `None` where `vdpbf16ps` is slower than f32.
    pub(super) avx512_bf16: Option<Bf16Rows>,
}

/// Block sizes for the caches. A task is `mc` rows by `nc` panels, or wider if it is shorter.
#[derive(Clone, Copy)]
pub(crate) struct Blocking {
    pub mc: usize,
    pub nc: usize,
    /// KC, as the cache lines of unpacked weights that stay in L1.
    pub kc_lines: usize,
}

/// The settings of AVX2 or AVX-512. Each array has a column for each [`Class`] of weights.
#[derive(Clone, Copy)]
pub(super) struct Vectors {
    pub int8: Blocking,
    pub float: Blocking,
    /// The most rows for the decode kernel. Above that, unpacking once into L1 costs less than
    /// unpacking again for each tile.
    pub decode_rows: [usize; Class::COUNT],
    /// Lower heights that go to the prefill kernel all the same, because they fill its tiles better.
    pub skipped_rows: [&'static [usize]; Class::COUNT],
    /// The panels that decoding reads at once: 4 or 8.
    pub streams: [usize; Class::COUNT],
    pub prefetch: [Prefetch; Class::COUNT],
    /// Up to so many rows, it reads no more than so many panels at once: 2, 4 or 8.
    pub few_rows_streams: (usize, usize),
}

#[derive(Clone, Copy)]
pub(super) struct Bf16Rows {
    /// The least and the most at which BF16 weights are decoded.
    pub decode: [usize; 2],
    /// The least for the prefill kernel, on quantized weights and on dense ones.
    pub prefill: [usize; 2],
}

/// The settings of AMX. Its kernels are chosen from so many rows on.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub blocking: Blocking,
    /// The most of X that stays in L2 without prefetching, while weights and Y stream through.
    pub resident_bytes: usize,
    /// `Int8`: for blocks of 16; of 32 with powers of two; of 32 with zero points or unusual codes;
    /// of 128; and for the rest.
    pub int8_rows: [usize; 5],
    /// `Int8Fast`: for blocks of 64; of 32 bytes; and for the rest.
    pub int8_fast_rows: [usize; 3],
    /// `Bf16`: for integers and bf16, and for the rest.
    pub bf16_rows: [usize; 2],
}

impl Tuning {
    /// The heights at which `kernel` is chosen for `layout`, less some. It is correct at any height.
    pub(crate) fn rows(
        &self,
        kernel: &Kernel,
        layout: Layout,
    ) -> (RangeInclusive<usize>, &'static [usize]) {
        let (info, never) = (&kernel.info, [usize::MAX, 0]);
        let from = |least: usize| [least, usize::MAX];
        let ([least, most], skipped): (_, &[_]) =
            match (info.backend, info.precision, kernel.decodes) {
                (Backend::Amx, precision, _) => (from(self.amx.least_rows(precision, layout)), &[]),
                (_, Precision::Bf16, Some(_)) => {
                    (self.avx512_bf16.map_or(never, |rows| rows.decode), &[])
                }
                (_, Precision::Bf16, None) => {
                    let column = usize::from(layout.codes.bits() >= 16);
                    (self.avx512_bf16.map_or(never, |rows| from(rows.prefill[column])), &[])
                }
                (Backend::Avx512, Precision::Int8, _)
                    if !info.needs.contains(Features::AVX512VNNI) =>
                {
                    (from(self.least_bw_rows(layout)), &[])
                }
                (_, _, Some(_)) if info.needs.contains(Features::AVX_VNNI) => {
                    ([0, self.avx_vnni_decode_rows], &[])
                }
                (backend, _, Some(class)) => {
                    let vectors = self.vectors(backend);
                    ([0, vectors.decode_rows[class as usize]], vectors.skipped_rows[class as usize])
                }
                (_, _, None) => (from(0), &[]),
            };
        (least..=most, skipped)
    }

    pub(crate) fn blocking(&self, kernel: &Kernel) -> Blocking {
        match (kernel.info.backend, kernel.info.precision) {
            (Backend::Amx, _) => self.amx.blocking,
            (Backend::Scalar, _) => self.avx2.int8,
            (backend, Precision::Int8) => self.vectors(backend).int8,
            (backend, _) => self.vectors(backend).float,
        }
    }

    /// What `kernel` is told for a task of so many rows.
    pub(crate) fn params(&self, kernel: &Kernel, rows: usize) -> Params {
        let vectors = self.vectors(kernel.info.backend);
        let column = kernel.decodes.map_or(0, |class| class as usize);
        let (streams, (few_rows, few_streams)) =
            (vectors.streams[column], vectors.few_rows_streams);
        Params {
            kc_lines: self.blocking(kernel).kc_lines,
            streams: if rows <= few_rows { streams.min(few_streams) } else { streams },
            prefetch: vectors.prefetch[column],
            resident_bytes: self.amx.resident_bytes,
        }
    }

    fn vectors(&self, backend: Backend) -> &Vectors {
        if backend >= Backend::Avx512 { &self.avx512 } else { &self.avx2 }
    }

    fn least_bw_rows(&self, layout: Layout) -> usize {
        let [groups, usual, rest] = self.avx512_bw_rows;
        let is_group = layout.sub_len.is_none() && layout.block_len > RUN_LEN;
        match layout.codes {
            Codes::Nibbles | Codes::Bytes if is_group => groups,
            Codes::Nibbles | Codes::Bytes | Codes::SixBits => usual,
            _ => rest,
        }
    }
}

impl Tiles {
    fn least_rows(&self, precision: Precision, layout: Layout) -> usize {
        let Layout { codes, block_len, scale, shift, .. } = layout;
        // Whether `code − zero` takes no work beyond unpacking.
        let is_plain = matches!(
            (codes, shift),
            (Codes::Nibbles, Shift::Zero)
                | (Codes::Nibbles | Codes::Bytes, Shift::None | Shift::Offset)
        );
        match (precision, block_len) {
            (Precision::Bf16, _) if codes.are_integers() || codes == Codes::Bf16 => {
                self.bf16_rows[0]
            }
            (Precision::Bf16, _) => self.bf16_rows[1],
            (Precision::Int8Fast, 64) => self.int8_fast_rows[0],
            (Precision::Int8Fast, 32) if codes == Codes::Bytes => self.int8_fast_rows[1],
            (Precision::Int8Fast, _) => self.int8_fast_rows[2],
            (_, 16) => self.int8_rows[0],
            (_, 32) if scale == ScaleType::Power => self.int8_rows[1],
            (_, 32) if !is_plain => self.int8_rows[2],
            (_, 128) => self.int8_rows[3],
            _ => self.int8_rows[4],
        }
    }
}

impl fmt::Debug for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
