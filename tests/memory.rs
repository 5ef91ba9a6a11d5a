//! What the library allocates, and what it does when it cannot.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use qgemm::profile::{self, Recorder};
use qgemm::{
    AttentionOptions, Error, Executor, Format, Gemm, Heads, MatMut, MatRef, MatmulOptions,
    PackedWeights, RayonExecutor, Routing, Target,
};

use common::{Case, Cpu, Kind, Source, assert_same_bits, in_own_process, on_every_cpu, serial};

thread_local! {
    /// Bytes that this thread has asked for.
    static REQUESTED: Cell<usize> = const { Cell::new(0) };
    /// Allocations to grant before one is refused.
    static REFUSE_AFTER: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Watching;

#[global_allocator]
static ALLOCATOR: Watching = Watching;

// SAFETY: every block comes from the system allocator and goes back to it.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        REQUESTED.set(REQUESTED.get() + layout.size());
        let left = REFUSE_AFTER.get();
        REFUSE_AFTER.set(left.and_then(|left| left.checked_sub(1)));
        // SAFETY: the caller's contract is the same.
        if left == Some(0) { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn requested_by(work: impl FnOnce()) -> usize {
    let before = REQUESTED.get();
    work();
    REQUESTED.get() - before
}

/// A process's first range does that, which allocates.
fn look_for_observers() {
    profile::mark("");
}

/// Takes the threaded path on one thread, where the allocator can watch it.
struct InTurn;

impl Executor for InTurn {
    fn workers(&self) -> usize {
        3
    }

    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        (0..workers).for_each(job);
    }
}

#[test]
fn warm_products_allocate_nothing() {
    on_every_cpu(|cpu| {
        let heights = [1, 70, 5].into_iter().cycle();
        let kinds = Kind::all().into_iter().zip(heights);
        let cases: Vec<Case> =
            kinds.map(|(kind, m)| Case::random(kind, [m, 300, 512], 0)).collect();
        let mut y = vec![0.0; 70 * 300];
        for gemm in [serial(), cpu.on(InTurn)] {
            let mut run_all = || {
                for case in &cases {
                    case.run_into(&gemm, &mut y[..case.m * 300]).unwrap();
                }
            };
            assert!(requested_by(&mut run_all) > 0);
            assert_eq!(requested_by(&mut run_all), 0);
        }
    });
}

/// A gated mixture of four experts, for 40 tokens of two slots.
fn mix(gemm: &Gemm, experts: &[PackedWeights], y: &mut [f32]) -> qgemm::Result<qgemm::Report> {
    let ids: [u32; 80] = std::array::from_fn(|slot| (slot * slot / 7 % 4) as u32);
    let routing = Routing::weighted(MatRef::new(&ids, 40, 2)?, MatRef::new(&[0.5; 80], 40, 2)?);
    let (x, y) = (MatRef::new(&[1.0_f32; 40 * 256], 40, 256)?, MatMut::new(y, 40, 100)?);
    gemm.matmul_experts(x, experts, routing, y, MatmulOptions::new().gates(experts).add_to_y())
}

fn four_experts() -> [PackedWeights; 4] {
    [0, 1, 2, 3].map(|seed| Case::random(Format::Q4_0, [0, 100, 256], seed).weights)
}

#[test]
fn warm_fused_calls_allocate_nothing() {
    on_every_cpu(|cpu| {
        let (gemm, experts, mut y) = (cpu.on(InTurn), four_experts(), vec![0.0; 4000]);
        let mut run = || {
            mix(&gemm, &experts, &mut y).unwrap();
            let mut ys = y.chunks_mut(1000).map(|y| MatMut::new(y, 10, 100).unwrap());
            let mut targets =
                experts.each_ref().map(|weights| Target::new(weights, ys.next().unwrap()));
            gemm.matmul_many(MatRef::new(&[1.0_f32; 2560], 10, 256).unwrap(), &mut targets)
                .unwrap();
        };
        assert!(requested_by(&mut run) > 0);
        assert_eq!(requested_by(&mut run), 0);
    });
}

#[test]
fn a_warm_layer_of_borrowed_experts_allocates_nothing() {
    let blocks = Case::random(Format::Q4K, [0, 256, 256], 0).blocks();
    let expert = qgemm::Weights::borrow_blocks(Format::Q4K, &blocks, 256, 256).unwrap();
    let experts = [Some(&expert), None, Some(&expert)];
    on_every_cpu(|cpu| {
        let (gemm, mut y) = (cpu.on(InTurn), [0.0_f32; 3 * 256]);
        let mut run = || {
            let routing = Routing::new(MatRef::new(&[2, 1, 0], 1, 3).unwrap());
            let (x, y) = (MatRef::new(&[1.0_f32; 256], 1, 256), MatMut::new(&mut y, 3, 256));
            let options = MatmulOptions::new().gates(&experts).downs(&experts);
            gemm.matmul_experts(x.unwrap(), &experts, routing, y.unwrap(), options).unwrap();
        };
        assert!(requested_by(&mut run) > 0);
        assert_eq!(requested_by(&mut run), 0);
    });
}

#[test]
fn attention_allocates_nothing_as_its_cache_grows() {
    look_for_observers();
    let (gemm, row) = (serial(), [0.5; 16]);
    for queries in [1, 5, 9] {
        let (q, mut y) = (
            Heads::with_strides(&row, [1, queries, 2, 16], [0; 3]).unwrap(),
            vec![0.0; queries * 32],
        );
        let mut attend = |keys| {
            let cache = Heads::with_strides(&row, [1, keys, 1, 16], [0; 3]).unwrap();
            let (out, options) =
                (MatMut::new(&mut y, queries, 32).unwrap(), AttentionOptions::new().window(300));
            gemm.attention(q, cache, cache, out, options).unwrap();
        };
        attend(1);
        assert_eq!(requested_by(|| [257, 3000, 131_072].into_iter().for_each(&mut attend)), 0);
    }
}

#[test]
fn a_mixture_survives_each_refused_allocation() {
    on_every_cpu(|cpu| {
        let (experts, mut expected) = (four_experts(), vec![7.0; 4000]);
        mix(&serial(), &experts, &mut expected).unwrap();
        for granted in 0.. {
            let (gemm, mut y) = (cpu.on(InTurn), vec![7.0; 4000]);
            REFUSE_AFTER.set(Some(granted));
            let result = mix(&gemm, &experts, &mut y);
            if REFUSE_AFTER.take().is_some() {
                return assert!(result.is_ok() && granted >= 8);
            }
            assert!(matches!(result, Err(Error::OutOfMemory { .. })) && y == [7.0; 4000]);
            mix(&gemm, &experts, &mut y).unwrap();
            assert_same_bits(&y, &expected, granted);
        }
    });
}

#[test]
fn waking_the_default_executors_threads_allocates_nothing() {
    let executor = RayonExecutor::with_threads(3).unwrap();
    for _ in 0..3 {
        std::thread::sleep(std::time::Duration::from_millis(5));
        assert_eq!(requested_by(|| executor.run(3, &|_| ())), 0);
    }
}

#[test]
fn a_recording_survives_each_refused_allocation() {
    if !in_own_process("a_recording_survives_each_refused_allocation", &[]) {
        return;
    }
    let (case, gemm) = (Case::random(Format::Q4_0, [2, 16, 64], 0), serial());
    let recorder = Arc::new(Recorder::with_capacity(1, 1 << 16).unwrap());
    let _attachment = profile::attach(recorder.clone());
    for granted in 0.. {
        for _ in 0..10 {
            let _range = profile::range("layer");
            profile::mark("mark");
            case.run(&gemm);
        }
        REFUSE_AFTER.set(Some(granted));
        let recording = recorder.take();
        let was_refused = REFUSE_AFTER.take().is_none();
        let mut trace = Vec::new();
        recording.write_chrome_trace(&mut trace).unwrap();
        let trace = String::from_utf8(trace).unwrap();
        let count = |phase: &str| trace.matches(&format!(r#""ph":"{phase}""#)).count();
        assert_eq!(count("B"), count("E"));
        assert_eq!(count("B") + count("i") + recording.dropped() as usize, 50, "{granted}");
        if !was_refused {
            REFUSE_AFTER.set(Some(0));
            assert_eq!((recording.dropped(), recording.summary().dropped()), (0, 50));
            return assert!(granted > 30);
        }
    }
}

#[test]
fn warm_recording_allocates_nothing() {
    if !in_own_process("warm_recording_allocates_nothing", &[]) {
        return;
    }
    let cpu = Cpu::fixed();
    let (case, gemm) = (Case::random(Format::Q4_0, [70, 300, 512], 0), cpu.on(InTurn));
    let recorder = Arc::new(Recorder::with_capacity(1, 4096).unwrap());
    let (_attachment, mut y) = (profile::attach(recorder.clone()), vec![0.0; 70 * 300]);
    let mut run = || {
        let _range = profile::range("layer");
        case.run_into(&gemm, &mut y).unwrap();
    };
    run();
    assert_eq!(requested_by(|| (0..50).for_each(|_| run())), 0);
    assert!(recorder.take().dropped() > 0);
}

/// The addresses that `work` leaves the process with, beyond those that it had.
#[cfg(target_os = "linux")]
fn addresses_kept_by(work: impl FnOnce()) -> usize {
    let addresses = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    };
    let before = addresses();
    work();
    addresses().saturating_sub(before)
}

#[cfg(target_os = "linux")]
#[test]
fn scratch_does_not_grow_with_m() {
    if in_own_process("scratch_does_not_grow_with_m", &[]) {
        let (case, mut y) = (Case::random(Format::Q8_0, [4000, 2, 4096], 0), vec![0.0; 8000]);
        let gemm = serial();
        let bytes = addresses_kept_by(|| _ = case.run_into(&gemm, &mut y).unwrap());
        assert!((2 << 20..9 << 20).contains(&bytes), "{bytes}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn weights_on_huge_pages_take_no_more_addresses_than_their_size() {
    if in_own_process("weights_on_huge_pages_take_no_more_addresses_than_their_size", &[]) {
        let (blocks, mut all) = (vec![0; 1024 * 2304], Vec::new());
        let pack = || PackedWeights::from_blocks(Format::Q4_0, &blocks, 1024, 4096).unwrap();
        let bytes = addresses_kept_by(|| all.extend((0..40).map(|_| pack())));
        assert!((100..=101).contains(&(100 * bytes / (40 * blocks.len()))), "{bytes}");
    }
}

#[test]
fn packing_allocates_one_copy_and_a_row_of_x() {
    look_for_observers();
    // The first large matrix finds the memory nodes.
    Case::random(Format::F32, [0, 1024, 1024], 0);
    for &format in Format::ALL {
        // A format's list of moves is made once for the process.
        Case::random(format, [0, 1, 1], 0);
        for (n, k) in [(192, 576), (576, 1536), (4096, 96), (1000, 4096)] {
            let k = Kind::from(format).k(k);
            let blocks = vec![0; format.byte_len(n, k).unwrap()];
            let mut packed = 0;
            let requested = requested_by(|| {
                packed = PackedWeights::from_blocks(format, &blocks, n, k).unwrap().packed_bytes();
            });
            // On Linux, one that fills a huge page is mapped.
            let is_mapped = cfg!(target_os = "linux") && packed >= 2 << 20;
            // It also asks whether there are 64 KiB to spare, and sums the rows with a prepared row of ones.
            let others = requested - if is_mapped { 0 } else { packed } - (64 << 10);
            let is_integer = Kind::from(format).is_integer();
            // Compact panels are expanded for that, two at a time.
            let expanded =
                if format.can_quantize() && format != Format::Tq1_0 { 0 } else { 19 * k };
            assert!(
                others <= if is_integer { 4 * k + 64 + expanded } else { 0 },
                "{format}, {n} × {k}: {others}"
            );
            let packed = packed - if is_integer { 4 * n.next_multiple_of(16) } else { 0 };
            let percent = match format {
                Format::Q2K | Format::Q1_0 => 115,
                _ if !format.can_quantize() => 115,
                Format::Q3K | Format::Mxfp4 => 110,
                _ => 105,
            };
            assert!(packed * 100 <= blocks.len() * percent, "{format}, {n} × {k}: {packed}");
        }
    }
}

#[test]
fn a_refused_allocation_is_an_error_that_leaves_y_untouched() {
    on_every_cpu(|cpu| {
        let case = Case::random(Format::Q4_0, [70, 300, 512], 1);
        let expected = case.run(&serial());
        for granted in 0.. {
            let (gemm, mut y) = (cpu.on(InTurn), vec![7.0; expected.len()]);
            REFUSE_AFTER.set(Some(granted));
            let result = case.run_into(&gemm, &mut y);
            REFUSE_AFTER.set(None);
            if result.is_ok() {
                assert!(granted >= 2);
                return assert_same_bits(&y, &expected, granted);
            }
            assert!(matches!(result, Err(Error::OutOfMemory { .. })));
            assert!(y.iter().all(|&value| value == 7.0));
            assert_same_bits(&case.run(&gemm), &expected, "afterwards");
        }
    });
}

#[test]
fn packing_and_quantizing_survive_a_refused_allocation() {
    look_for_observers();
    REFUSE_AFTER.set(Some(0));
    let packed = PackedWeights::from_blocks(Format::Q4_0, &[0; 18], 1, 32);
    assert!(matches!(packed, Err(Error::OutOfMemory { .. })));
    REFUSE_AFTER.set(Some(0));
    let quantized = Format::Q4_0.quantize(MatRef::new(&[0.0; 32], 1, 32).unwrap());
    assert!(matches!(quantized, Err(Error::OutOfMemory { bytes: 18, .. })));
}

#[test]
fn packing_groups_survives_each_refused_allocation() {
    for kind in Kind::all() {
        let Source::Groups(groups) = Case::random(kind, [0, 20, 160], 0).source else { continue };
        groups.with_layer(20, 160, |layer| {
            for granted in 0.. {
                REFUSE_AFTER.set(Some(granted));
                let packed = PackedWeights::from_woq(&layer);
                if REFUSE_AFTER.take().is_some() {
                    return assert!(packed.is_ok());
                }
                assert!(matches!(packed, Err(Error::OutOfMemory { .. })), "{kind}");
            }
        });
    }
}
