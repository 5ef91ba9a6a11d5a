//! Executors, good and bad, never change a result.

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use qgemm::{Backend, Error, Executor, Format, Gemm, PackedWeights, RayonExecutor};
use rayon::prelude::*;

use common::{Case, assert_same_bits, on_every_cpu, random_blocks, serial};

/// Large enough for X to be prepared in parallel too, and wide enough for a large team on any kernel.
fn large() -> Case {
    Case::random(Format::Q4_0, [70, 520, 1024], 0)
}

#[test]
fn any_number_of_threads_gives_the_same_bits() {
    on_every_cpu(|cpu| {
        let case = large();
        let expected = case.run(&serial());
        for threads in [1, 2, 3, 8] {
            let gemm = cpu.on_threads(threads);
            assert_eq!(gemm.plan(case.m, &case.weights).unwrap().threads() > 1, threads > 1);
            assert_same_bits(&case.run(&gemm), &expected, threads);
        }
        assert!(matches!(RayonExecutor::with_threads(0), Err(Error::Threads { threads: 0, .. })));
    });
}

#[test]
fn a_stack_is_packed_as_each_of_its_matrices_would_be_on_any_executor() {
    struct Idle;
    impl Executor for Idle {
        fn workers(&self) -> usize {
            5
        }

        fn run(&self, _: usize, _: &(dyn Fn(usize) + Sync)) {}
    }
    let threads =
        Gemm::builder().executor(RayonExecutor::with_threads(3).unwrap()).build().unwrap();
    let (idle, mut rng) =
        (Gemm::builder().executor(Idle).build().unwrap(), fastrand::Rng::with_seed(0));
    let bytes = |weights: &PackedWeights| {
        // SAFETY: the range is that of live weights, which never change.
        unsafe { std::slice::from_raw_parts(weights.as_ptr_range().start, weights.packed_bytes()) }
            .to_vec()
    };
    for &format in Format::ALL {
        for ([count, n, k], gemm) in [
            ([5, 300, 1024], &threads),
            ([1, 1100, 1024], &idle),
            ([3, 0, 256], &threads),
            ([0, 7, 256], &threads),
        ] {
            let (blocks, each) =
                (random_blocks(format, count * n, k, &mut rng), format.byte_len(n, k).unwrap());
            let pack = |blocks| gemm.pack_stacked_blocks(format, blocks, count, n, k);
            let stack = pack(&blocks).unwrap();
            assert_eq!(stack.len(), count);
            for (index, matrix) in stack.iter().enumerate() {
                let alone =
                    PackedWeights::from_blocks(format, &blocks[index * each..][..each], n, k)
                        .unwrap();
                assert!(
                    bytes(matrix) == bytes(&alone) && matrix.n() == n,
                    "{format}, matrix {index} of {count}"
                );
            }
            assert!(matches!(pack(&[0]), Err(Error::Length { .. })));
        }
    }
}

#[test]
fn a_large_team_gives_the_same_bits_on_every_back_end() {
    let executor = RayonExecutor::with_threads(9).unwrap();
    for format in [Format::Q4_0, Format::Q6K, Format::F16] {
        for shape in [[1, 1500, 2048], [5, 777, 2048], [70, 700, 1024], [270, 500, 512]] {
            let case = Case::random(format, shape, 0);
            let expected = case.run(&serial());
            on_every_cpu(|cpu| {
                let gemm = cpu.on(executor.clone());
                assert!(gemm.plan(case.m, &case.weights).unwrap().threads() >= 8, "{case}");
                assert_same_bits(&case.run(&gemm), &expected, &case);
            });
        }
    }
}

#[test]
fn rows_in_later_chunks_equal_the_same_rows_alone() {
    // Prepared, these rows take 10 MB or more, which is more than one chunk.
    let [m, n, k] = [301, 17, 32768];
    let case = Case::random(Format::Q4_0, [m, n, k], 1);
    let y = case.run(&Gemm::new());
    let mut alone = Case::of_blocks(Format::Q4_0, [1, n, k], Vec::new(), case.blocks());
    for (row, (x, y)) in case.x.chunks(k).zip(y.chunks(n)).enumerate() {
        alone.x = x.to_vec();
        assert_same_bits(y, &alone.run(&serial()), row);
    }
}

#[test]
fn small_products_stay_on_the_caller() {
    on_every_cpu(|cpu| {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let gemm = cpu.custom(move |_, _| _ = counter.fetch_add(1, Ordering::Relaxed));
        Case::random(Format::Q4_0, [1, 192, 576], 0).run(&gemm);
        assert_eq!(calls.load(Ordering::Relaxed), 0);
        large().run(&gemm);
        assert!(calls.load(Ordering::Relaxed) > 0);
    });
}

#[test]
fn others_take_a_late_workers_share() {
    on_every_cpu(|cpu| {
        let case = large();
        let expected = case.run(&serial());
        let mut y = vec![f32::NAN; expected.len()];
        // This executor leaves by panicking, so that the caller cannot finish the work itself. What Y
        // then holds was done by worker 1 alone, before any other had started.
        let regions = AtomicUsize::new(0);
        let gemm = cpu.custom(move |_, job| {
            job(1);
            if regions.fetch_add(1, Ordering::Relaxed) == 1 {
                resume_unwind(Box::new(()));
            }
        });
        let attempt = AssertUnwindSafe(|| case.run_into(&gemm, &mut y));
        assert!(catch_unwind(attempt).is_err());
        assert_same_bits(&y, &expected, "one worker");
        assert_same_bits(&case.run(&gemm), &expected, "after the panic");
    });
}

#[test]
fn an_executor_that_breaks_its_contract_does_no_harm() {
    on_every_cpu(|cpu| {
        let case = large();
        let expected = case.run(&serial());
        // The larger team holds its last tasks back.
        for workers in [4, 12] {
            let idle = cpu.custom_team(workers, |_, _| ());
            let muddled = cpu.custom_team(workers, |_, job| {
                std::thread::scope(|scope| {
                    for worker in [0, 0, 1, 99, usize::MAX] {
                        scope.spawn(move || job(worker));
                    }
                });
            });
            assert!(idle.plan(case.m, &case.weights).unwrap().threads() >= workers.min(8));
            assert_same_bits(&case.run(&idle), &expected, "idle");
            assert_same_bits(&case.run(&muddled), &expected, "muddled");
        }
    });
}

#[test]
fn threads_and_rayon_tasks_share_one_gemm_and_one_set_of_weights() {
    for &format in Format::ALL {
        share_weights(format, Backend::Scalar, 2);
        for backend in common::native_backends() {
            share_weights(format, backend, 250);
        }
    }
}

fn share_weights(format: Format, backend: Backend, calls: usize) {
    let [n, k] = [128, 1024];
    let Case { x, weights, .. } = Case::random(format, [32, n, k], 2);
    let product = |gemm: &Gemm, weights: &PackedWeights, m: usize| {
        let mut y = vec![f32::NAN; m * n];
        let x = qgemm::MatRef::new(&x[..m * k], m, k).unwrap();
        gemm.matmul(x, weights, qgemm::MatMut::new(&mut y, m, n).unwrap()).unwrap();
        y
    };
    let gemm = Gemm::builder().backend(backend).build().unwrap();
    let expected = product(&serial(), &weights, 32);
    let check = |call: usize| {
        let m = [5, 32][call % 2];
        assert_same_bits(&product(&gemm, &weights, m), &expected[..m * n], call);
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..calls).for_each(check));
        }
    });
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    pool.install(|| {
        assert_eq!(RayonExecutor::new().workers(), 3);
        (0..2 * calls).into_par_iter().for_each(check);
    });
}

#[test]
fn the_rayon_executor_calls_each_worker_once_whoever_else_is_calling() {
    let executor = RayonExecutor::with_threads(4).unwrap();
    let hammer = || {
        for round in 0..3000 {
            let workers = round % 7;
            let calls: Vec<AtomicUsize> = (0..workers).map(|_| AtomicUsize::new(0)).collect();
            executor.run(workers, &|worker| _ = calls[worker].fetch_add(1, Ordering::Relaxed));
            assert!(calls.into_iter().all(|calls| calls.into_inner() == 1));
        }
    };
    hammer();
    std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(hammer)));
}

#[test]
fn the_rayon_executor_really_runs_in_parallel_whether_awake_or_asleep() {
    let executor = RayonExecutor::with_threads(3).unwrap();
    for pause in (0..60).map(|round| Duration::from_micros(round * 10)) {
        let arrived = AtomicUsize::new(0);
        executor.run(3, &|_| {
            arrived.fetch_add(1, Ordering::Relaxed);
            let start = Instant::now();
            while arrived.load(Ordering::Relaxed) < 3 {
                assert!(start.elapsed() < Duration::from_secs(30), "a helper never came");
                std::thread::yield_now();
            }
        });
        std::thread::sleep(pause);
    }
}

#[test]
fn a_caller_that_never_rests_holds_no_other_up() {
    let executor = RayonExecutor::with_threads(2).unwrap();
    let (done, start) = (AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                assert!(start.elapsed() < Duration::from_secs(60), "the other caller is stuck");
                executor.run(2, &|_| ());
            }
        });
        for _ in 0..200 {
            executor.run(2, &|_| std::thread::sleep(Duration::from_micros(300)));
        }
        done.store(true, Ordering::Relaxed);
    });
}

#[test]
fn a_panicking_job_reaches_the_caller_after_the_others_have_finished() {
    let executor = RayonExecutor::with_threads(3).unwrap();
    for culprit in [0, 1, 2, 0] {
        let finished = AtomicUsize::new(0);
        let job = |worker: usize| {
            if worker == culprit {
                resume_unwind(Box::new(worker));
            }
            std::thread::sleep(Duration::from_millis(2));
            finished.fetch_add(1, Ordering::Relaxed);
        };
        let panic = catch_unwind(AssertUnwindSafe(|| executor.run(3, &job))).unwrap_err();
        assert_eq!((panic.downcast_ref(), finished.into_inner()), (Some(&culprit), 2));
    }
}
