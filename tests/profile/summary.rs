//! The summary of products whose course the test dictates. Sleeps give lower bounds only.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use qgemm::profile::{self, Phase, Recorder, Summary};
use qgemm::{AttentionOptions, Backend, Format, Heads, MatMut, Precision};

use crate::common::{Case, on_every_cpu, reference, serial};
use crate::journal::make_all_work;
use crate::recorder::start;
use crate::{alone, run_labelled, small, wide};

const NAP: Duration = Duration::from_millis(20);

/// What the two clocks may differ by.
const ALMOST: f64 = 0.98;

fn summary_of(work: impl FnOnce()) -> Summary {
    let (recorder, _attachment) = start(1 << 16);
    work();
    recorder.take().summary()
}

#[test]
fn a_worker_that_does_everything_has_taken_over_from_the_rest() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let case = wide();
        let gemm = cpu.custom(|_, job| {
            sleep(NAP);
            job(0);
            sleep(2 * NAP);
        });
        let summary = summary_of(|| _ = case.run(&gemm));
        let [caller] = summary.threads() else { panic!("{summary}") };
        let tasks = caller.tasks();
        assert!(tasks >= 8);
        assert_eq!(caller.share_taken_over(), (tasks - tasks.div_ceil(4)) as f64 / tasks as f64);
        approx::assert_relative_eq!(summary.imbalance().unwrap(), 3.0, epsilon = 1e-9);

        let [scheduling, wait, compute] =
            [Phase::Product, Phase::Wait, Phase::Compute].map(|phase| caller.time(phase));
        assert!(
            scheduling >= NAP.mul_f64(ALMOST) && wait >= NAP.mul_f64(2.0 * ALMOST),
            "{summary}"
        );
        assert_eq!(scheduling + wait + compute + caller.time(Phase::Quantize), summary.span());
        assert_eq!(caller.idle(), Duration::ZERO);
        assert_eq!(caller.share(Phase::Wait), wait.as_secs_f64() / summary.span().as_secs_f64());
        assert!(summary.scheduling_per_task().abs_diff(scheduling / tasks as u32).as_nanos() <= 1);
        approx::assert_relative_eq!(
            summary.scheduling_ratio(),
            scheduling.div_duration_f64(compute),
            max_relative = 1e-9
        );
    });
}

#[test]
fn a_caller_that_is_given_no_job_is_waiting() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let case = wide();
        let gemm = cpu.custom(|_, job| {
            sleep(NAP);
            thread::scope(|scope| _ = scope.spawn(|| job(1)));
        });
        let summary = summary_of(|| _ = case.run(&gemm));
        let [caller, helper] = summary.threads() else { panic!("{summary}") };
        assert!(caller.tasks() == 0 && helper.tasks() > 0);
        assert!(caller.time(Phase::Wait).min(helper.idle()) >= NAP.mul_f64(ALMOST), "{summary}");
        assert!(helper.time(Phase::Product) > Duration::ZERO);
    });
}

#[test]
fn tasks_add_up_whoever_runs_them() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let case = wide();
        let by_one = summary_of(|| _ = case.run(&cpu.custom(|_, _| {})));
        let (gemm, _barrier) = (cpu.on_threads(4), make_all_work(4));
        let by_four = summary_of(|| _ = case.run(&gemm));
        let tasks: Vec<u64> = by_four.threads().iter().map(|thread| thread.tasks()).collect();
        assert!(tasks.len() == 4 && !tasks.contains(&0));
        assert_eq!(tasks.iter().sum::<u64>(), by_one.threads()[0].tasks());
        assert!(by_four.imbalance().unwrap() < 3.0);
    });
}

#[test]
fn time_goes_to_the_innermost_range() {
    let _alone = alone();
    let start = Instant::now();
    let summary = summary_of(|| {
        let layer = profile::range("layer");
        small();
        sleep(NAP);
        drop(layer);
        sleep(NAP);
        profile::mark("end");
    });
    let thread = &summary.threads()[0];
    let [user, pack] = [Phase::User, Phase::Pack].map(|phase| thread.time(phase));
    assert!(user.min(thread.idle()) >= NAP.mul_f64(ALMOST) && !pack.is_zero());
    assert_eq!(user + pack + thread.idle(), summary.span());
    assert!(summary.span().mul_f64(ALMOST) <= start.elapsed());
}

#[test]
fn products_are_grouped_and_the_slowest_comes_first() {
    let _alone = alone();
    let (small, wide, gemm) = (small(), wide(), serial());
    let summary = summary_of(|| {
        for (case, label) in
            [(&small, "a"), (&wide, "a"), (&small, "b"), (&wide, "a"), (&wide, "a")]
        {
            run_labelled(case, &gemm, label);
        }
    });
    let kinds = summary.products();
    assert!(kinds.len() == 3 && kinds.is_sorted_by(|a, b| a.speed().time() >= b.speed().time()));
    let speed = kinds.iter().find(|kind| kind.product().n() == 4096).unwrap().speed();
    assert_eq!([speed.calls(), summary.speed().calls()], [3, 5]);
    let nanoseconds = speed.time().as_nanos() as f64;
    let expected = [2 * 2 * 4096 * 1024, wide.weights.packed_bytes()]
        .map(|each| 3.0 * each as f64 / nanoseconds);
    approx::assert_relative_eq!(
        &[speed.gops(), speed.gb_per_s()][..],
        &expected[..],
        max_relative = 1e-9
    );
    assert_eq!((speed.ceiling_gops(), summary.imbalance()), (None, None));

    let many = summary_of(|| (0..25).for_each(|n| _ = run_labelled(&small, &gemm, &n.to_string())));
    assert!(many.to_string().contains("\n5 others "));
}

#[test]
fn attention_counts_the_keys_that_its_queries_see() {
    let _alone = alone();
    let (row, mut y) = ([0.5; 16], [0.0; 5 * 4 * 16]);
    let q = Heads::with_strides(&row, [1, 5, 4, 16], [0; 3]).unwrap();
    let cache = Heads::with_strides(&row, [1, 100, 2, 16], [0; 3]).unwrap();
    let summary = summary_of(|| {
        let (y, options) = (MatMut::new(&mut y, 5, 64).unwrap(), AttentionOptions::new().causal());
        serial().attention(q, cache, cache, y, options).unwrap();
    });
    let [kind] = summary.products() else { panic!("{summary}") };
    let product = kind.product();
    assert_eq!((product.label(), product.format()), (Some("attention"), "f32"));
    assert_eq!([product.m(), product.n(), product.k()], [5 * 4, 98, 16 + 16]);
    assert!(summary.threads()[0].tasks() > 0);
}

#[test]
fn ceilings_are_measured_on_request() {
    let _alone = alone();
    let (case, gemm) = (wide(), serial());
    let mut summary = summary_of(|| {
        run_labelled(&case, &gemm, "fastest");
        run_labelled(&case, &reference(Precision::Int8), "scalar");
    });
    summary.measure_ceilings().unwrap();
    for kind in summary.products() {
        let is_scalar = kind.product().report().backend() == Backend::Scalar;
        assert_eq!(kind.speed().ceiling_gops().map(f64::is_normal), (!is_scalar).then_some(true));
        assert!(kind.speed().ceiling_gb_per_s().unwrap().is_normal());
    }
    assert_eq!(summary.speed().ceiling_gops(), None);
}

#[test]
fn nothing_and_empty_products_give_finite_figures() {
    let _alone = alone();
    let mut nothing = Recorder::with_capacity(0, 0).unwrap().take().summary();
    nothing.measure_ceilings().unwrap();
    assert_eq!(nothing.to_string(), "Nothing was recorded.");
    let empty = summary_of(|| _ = Case::random(Format::Q4_0, [0, 16, 32], 0).run(&serial()));
    for summary in [nothing, empty] {
        let speed = summary.speed();
        assert_eq!([speed.gops(), speed.gb_per_s(), summary.scheduling_ratio()], [0.0; 3]);
        assert_eq!(summary.scheduling_per_task(), Duration::ZERO);
    }
}
