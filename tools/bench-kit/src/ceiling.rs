//! The most that this machine can do: multiply-adds in registers, and reading memory.

use std::hint::black_box;

use anyhow::{Context, Result};
use bytemuck::Pod;
use memmap2::MmapMut;
use qgemm::unstable::Kernel;
use qgemm::{Backend, Precision, Report};

use crate::timing::{Contender, time};

/// How much memory a cold benchmark rotates through: far more than any cache.
pub const COLD_BYTES: usize = 512 << 20;

/// Runs `work(thread)` on so many threads at once, and returns the seconds that each one's share
/// would take if they split the work as their speeds allow.
fn on_threads(threads: usize, work: impl Fn(usize) -> f64 + Sync) -> f64 {
    std::thread::scope(|scope| {
        let work = &work;
        let others: Vec<_> = (1..threads).map(|t| scope.spawn(move || work(t))).collect();
        let own = work(0);
        let others = others.into_iter().map(|thread| thread.join().expect("ceilings do not panic"));
        threads as f64 / others.chain([own]).map(f64::recip).sum::<f64>()
    })
}

/// Multiply-adds with no loads and no dependencies, as a back end does them in one precision.
pub struct ArithmeticCeiling {
    spin: fn(usize),
    operations_per_turn: usize,
    threads: usize,
}

impl ArithmeticCeiling {
    /// For the instructions of the kernel that a product ran on. `None` for a scalar one.
    pub fn new(report: Report, threads: usize) -> Option<Self> {
        let has_vnni =
            Kernel::of(report).needs().names().iter().any(|name| name.ends_with("_vnni"));
        let (spin, operations_per_turn) =
            native::arithmetic_loop(report.backend(), report.precision(), has_vnni)?;
        Some(Self { spin, operations_per_turn, threads })
    }

    /// A contender whose calls each do one operation, so its rate is operations a second.
    pub fn contender(self) -> Contender<'static> {
        // A few milliseconds. A turn of tile products takes ten times as long as any other.
        let turns = if self.operations_per_turn > 10_000 { 100_000 } else { 1_000_000 };
        let operations = (turns * self.operations_per_turn * self.threads) as f64;
        Box::new(move || on_threads(self.threads, |_| time(|| (self.spin)(turns))) / operations)
    }
}

/// Reading [`COLD_BYTES`] of memory, on huge pages where the system has them.
pub struct ReadCeiling {
    memory: MmapMut,
    threads: usize,
    walk: Walk,
}

type Line = [u64; 8];
type Walk = fn(&[Line]);

impl ReadCeiling {
    /// Maps and fills the memory, and finds the fastest way to read it.
    pub fn new(threads: usize) -> Result<Self> {
        let mut memory = MmapMut::map_anon(COLD_BYTES).context("cannot map memory to read")?;
        // Without huge pages the ceiling is lower, but so is everything measured against it.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        // Distinct words, so that no hypervisor can merge the pages.
        bytemuck::cast_slice_mut(&mut memory)
            .iter_mut()
            .zip(0_u64..)
            .for_each(|(word, i)| *word = i);
        let mut ceiling = Self { memory, threads, walk: native::read::<1> };
        // How many places are best read at once depends on the CPU.
        let walks = [native::read::<1>, native::read::<4>, native::read::<8>, native::read::<12>];
        let mut best = f64::INFINITY;
        for walk in walks.repeat(3) {
            let seconds = ceiling.read(walk);
            if seconds < best {
                (best, ceiling.walk) = (seconds, walk);
            }
        }
        Ok(ceiling)
    }

    /// A contender whose calls each read one byte, so its rate is bytes a second.
    pub fn contender(&self) -> Contender<'_> {
        Box::new(|| self.read(self.walk))
    }

    fn read(&self, walk: Walk) -> f64 {
        let lines: &[Line] = bytemuck::cast_slice(&self.memory);
        let share = lines.len() / self.threads;
        let seconds =
            on_threads(self.threads, |thread| time(|| walk(&lines[thread * share..][..share])));
        seconds / (share * self.threads * size_of::<Line>()) as f64
    }
}

#[inline(always)]
fn read_lines<const STREAMS: usize, V: Pod>(lines: &[Line], xor: impl Fn(V, V) -> V) {
    // A prime: streams a power of two apart fight for cache sets and memory banks.
    const STREAM_LINES: usize = 10_007;
    let (streams, rest) = lines.as_chunks::<STREAM_LINES>();
    let (groups, single) = streams.as_chunks::<STREAMS>();
    let mut folded = V::zeroed();
    // A line is explicit vectors: left to itself, the compiler gathers words across lines.
    let mut fold = |line: &Line| folded = xor(folded, bytemuck::cast(*line));
    for group in groups {
        for step in 0..STREAM_LINES {
            group.iter().for_each(|stream| fold(&stream[step]));
        }
    }
    single.as_flattened().iter().chain(rest).for_each(fold);
    black_box(folded);
}

fn read_words<const STREAMS: usize>(lines: &[Line]) {
    read_lines::<STREAMS, Line>(lines, |a, b| std::array::from_fn(|i| a[i] ^ b[i]));
}

#[cfg(not(target_arch = "x86_64"))]
mod native {
    use super::{Backend, Line, Precision, read_words};

    pub fn arithmetic_loop(_: Backend, _: Precision, _: bool) -> Option<(fn(usize), usize)> {
        None
    }

    pub fn read<const STREAMS: usize>(lines: &[Line]) {
        read_words::<STREAMS>(lines);
    }
}

#[cfg(target_arch = "x86_64")]
mod native {
    use std::arch::asm;
    use std::arch::x86_64::{__m256i, _mm256_xor_si256, _mm512_xor_si512};

    use super::{Backend, Line, Precision, read_lines, read_words};

    /// The loop, and the operations in one turn of it: two for each multiply-add.
    pub fn arithmetic_loop(
        backend: Backend,
        precision: Precision,
        has_vnni: bool,
    ) -> Option<(fn(usize), usize)> {
        backend.check().ok()?;
        match (backend, precision) {
            (Backend::Avx2, Precision::Int8) if has_vnni && has("avx_vnni") => {
                Some((spin_avx_vnni, 12 * 32 * 2))
            }
            (Backend::Avx2, Precision::Int8) => Some((spin_avx2, 12 * 32 * 2)),
            (Backend::Avx512, Precision::Int8) if has_vnni && has("avx512_vnni") => {
                Some((spin_avx512, 12 * 64 * 2))
            }
            (Backend::Avx512, Precision::Int8) => Some((spin_avx512_bw, 12 * 64 * 2)),
            (Backend::Avx2, Precision::F32) => Some((spin_avx2_f32, 12 * 8 * 2)),
            (Backend::Avx512, Precision::F32) => Some((spin_avx512_f32, 12 * 16 * 2)),
            (Backend::Avx512, Precision::Bf16) if has("avx512_bf16") => {
                Some((spin_avx512_bf16, 20 * 32 * 2))
            }
            (Backend::Amx, Precision::Int8 | Precision::Int8Fast) => {
                Some((spin_amx, 4 * 16 * 16 * 64 * 2))
            }
            (Backend::Amx, Precision::Bf16) if has("amx_bf16") => {
                Some((spin_amx_bf16, 4 * 16 * 16 * 32 * 2))
            }
            _ => None,
        }
    }

    /// Defines a function that repeats these lines of assembly, on registers that start as zero.
    macro_rules! spin {
        ($name:ident: $($line:literal),*) => {
            fn $name(turns: usize) {
                // SAFETY: `arithmetic_loop` hands this out only where the CPU has its instructions. The
                // loop touches no memory, and every register that it writes is declared.
                unsafe {
                    asm!(
                        "vzeroall", "2:", $($line,)* "dec rax", "jnz 2b", "vzeroupper",
                        inout("rax") turns => _,
                        clobber_abi("sysv64"),
                        options(nomem, nostack),
                    );
                }
            }
        };
    }

    // Products first, then sums: Zen 3 runs this 6% faster than pair by pair.
    spin!(spin_avx2:
        ".rept 2",
        ".irp i, 0,1,2,3,4,5", "vpmaddubsw ymm1\\i, ymm8, ymm9", ".endr",
        ".irp i, 0,1,2,3,4,5", "vpaddw ymm\\i, ymm\\i, ymm1\\i", ".endr",
        ".endr"
    );
    spin!(spin_avx_vnni:
        ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", "{{vex}} vpdpbusd ymm\\sum, ymm14, ymm15", ".endr"
    );
    spin!(spin_avx512_bw:
        ".rept 2",
        ".irp i, 0,1,2,3,4,5", "vpmaddubsw zmm1\\i, zmm8, zmm9", ".endr",
        ".irp i, 0,1,2,3,4,5", "vpaddw zmm\\i, zmm\\i, zmm1\\i", ".endr",
        ".endr"
    );
    spin!(spin_avx512:
        ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", "vpdpbusd zmm\\sum, zmm14, zmm15", ".endr"
    );
    spin!(spin_avx2_f32:
        ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", "vfmadd231ps ymm\\sum, ymm14, ymm15", ".endr"
    );
    spin!(spin_avx512_f32:
        ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", "vfmadd231ps zmm\\sum, zmm14, zmm15", ".endr"
    );
    // Twelve sums do not quite hide its latency on Zen 5. Its speed depends on no value.
    spin!(spin_avx512_bf16:
        ".irp sum, 0,1,2,3,4,5,6,7,8,9,20,21,22,23,24,25,26,27,28,29",
        "vdpbf16ps zmm\\sum, zmm14, zmm15", ".endr"
    );

    fn has(feature: &str) -> bool {
        qgemm::unstable::features().names().contains(&feature)
    }

    /// Defines a function that repeats a product on four tiles of sums.
    macro_rules! spin_tiles {
        ($name:ident: $product:literal) => {
            fn $name(turns: usize) {
                // Palette 1, with eight whole tiles. Then room for the thread's own configuration.
                let mut configs = [[0_u8; 64]; 2];
                configs[0][0] = 1;
                configs[0][16..32].copy_from_slice(&[64, 0].repeat(8));
                configs[0][48..56].fill(16);
                // SAFETY: `arithmetic_loop` hands this out only where AMX has been started. It
                // touches only `configs`, and every register that it writes is declared.
                unsafe {
                    asm!(
                        "sttilecfg [rsi + 64]", "ldtilecfg [rsi]",
                        "2:", ".irp sum, 0,1,2,3", concat!($product, " tmm\\sum, tmm4, tmm5"), ".endr",
                        "dec rax", "jnz 2b", "ldtilecfg [rsi + 64]",
                        in("rsi") &raw mut configs,
                        inout("rax") turns => _,
                        clobber_abi("sysv64"),
                        options(nostack),
                    );
                }
            }
        };
    }

    spin_tiles!(spin_amx: "tdpbssd");
    spin_tiles!(spin_amx_bf16: "tdpbf16ps");

    pub fn read<const STREAMS: usize>(lines: &[Line]) {
        #[target_feature(enable = "avx512f")]
        fn avx512<const STREAMS: usize>(lines: &[Line]) {
            read_lines::<STREAMS, _>(lines, |a, b| _mm512_xor_si512(a, b));
        }
        #[target_feature(enable = "avx2")]
        fn avx2<const STREAMS: usize>(lines: &[Line]) {
            let xor =
                |a: [__m256i; 2], b: [__m256i; 2]| [0, 1].map(|i| _mm256_xor_si256(a[i], b[i]));
            read_lines::<STREAMS, _>(lines, xor);
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the feature was just detected.
            unsafe { avx512::<STREAMS>(lines) }
        } else if is_x86_feature_detected!("avx2") {
            // SAFETY: the feature was just detected.
            unsafe { avx2::<STREAMS>(lines) }
        } else {
            read_words::<STREAMS>(lines);
        }
    }
}

#[cfg(all(test, target_arch = "x86_64", target_os = "linux"))]
#[test]
fn the_tile_ceilings_do_the_work_that_they_count() {
    if !amx_emu::runs_avx512() {
        return;
    }
    let machine = &mut amx_emu::Machine::default();
    for (precision, depth) in [(Precision::Int8, 64), (Precision::Bf16, 32)] {
        let ceiling =
            amx_emu::run(machine, || native::arithmetic_loop(Backend::Amx, precision, true));
        let (spin, operations_per_turn) = ceiling.unwrap();
        let before = amx_emu::tile_products();
        amx_emu::run(machine, || spin(10));
        let products = (amx_emu::tile_products() - before) as usize;
        assert_eq!(products * 2 * 16 * 16 * depth, 10 * operations_per_turn);
    }
}
