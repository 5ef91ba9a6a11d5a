//! Observers come and go, panic, and call back.

use std::panic::resume_unwind;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;

use qgemm::profile::{self, Observer, Phase, RangeEnd, RangeInfo, Recorder};
use qgemm::woq::Scheme;
use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, Routing, Target};

use crate::common::{Case, Cpu, Kind, assert_same_bits, on_every_cpu, serial};
use crate::journal::{Journal, make_all_work, on_begin};
use crate::{alone, run_labelled, small, wide};

#[test]
fn a_range_describes_its_product() {
    let _alone = alone();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let _attachment = on_begin({
        let seen = seen.clone();
        move |range| {
            let facts = range.product().map(|product| {
                let names = [product.label().unwrap(), product.format()].map(String::from);
                (product.id(), names, [product.m(), product.n(), product.k()])
            });
            seen.lock().unwrap().push((range.phase(), range.to_string(), facts));
        }
    });
    let (case, gemm) = (Case::random(Format::Q8_0, [3, 20, 96], 0), serial());
    let kernel = gemm.plan(3, &case.weights).unwrap().kernel();
    run_labelled(&case, &gemm, "up");
    run_labelled(&case, &gemm, "up");

    let seen = std::mem::take(&mut *seen.lock().unwrap());
    let id = seen[1].2.as_ref().unwrap().0;
    let facts = Some((id, ["up", "q8_0"].map(String::from), [3, 20, 96]));
    let product = format!("up q8_0 3×20×96 {kernel}");
    let expected = [
        (Phase::Pack, "pack q8_0 20×96".into(), None),
        (Phase::Product, product.clone(), facts.clone()),
        (Phase::Quantize, format!("quantize: {product}"), facts.clone()),
        (Phase::Compute, format!("compute: {product}"), facts),
    ];
    assert_eq!(seen[..4], expected);
    assert_ne!(seen[4].2.as_ref().unwrap().0, id);
}

#[test]
fn a_fused_call_is_one_product_that_counts_all_its_matrices() {
    let _alone = alone();
    let (experts, gemm) = ([0, 1, 2].map(|_| small().weights), serial());
    let (recorder, _attachment) = crate::recorder::start(4096);
    let (x, mut ys) = (MatRef::new(&[1.0_f32; 64], 1, 64).unwrap(), [[0.0_f32; 16]; 2]);
    let [first, second] =
        ys.each_mut().map(|y| Target::new(&experts[0], MatMut::new(y, 1, 16).unwrap()));
    gemm.matmul_many(x, &mut [first, second.with(MatmulOptions::new().gate(&experts[1]))]).unwrap();
    let routing = Routing::new(MatRef::new(&[2, 2], 1, 2).unwrap());
    let y = MatMut::new(ys.as_flattened_mut(), 2, 16).unwrap();
    gemm.matmul_experts(x, &experts, routing, y, MatmulOptions::new()).unwrap();

    let summary = recorder.take().summary();
    let mut sizes: Vec<_> = (summary.products().iter())
        .map(|kind| {
            let bytes = kind.speed().gb_per_s() * kind.speed().time().as_nanos() as f64;
            [
                kind.product().m(),
                kind.product().n(),
                bytes.round() as usize / experts[0].packed_bytes(),
            ]
        })
        .collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [[1, 48, 3], [2, 16, 1]]);
}

#[test]
fn every_kind_of_weights_is_named_as_it_prints() {
    let _alone = alone();
    let last = Arc::new(Mutex::new(String::new()));
    let _attachment = on_begin({
        let last = last.clone();
        move |range| *last.lock().unwrap() = range.to_string()
    });
    for kind in Kind::all() {
        let weights = Case::random(kind, [0, 16, 256], 0).weights;
        let name = weights
            .format()
            .map_or_else(|| weights.scheme().unwrap().to_string(), |format| format.to_string());
        assert_eq!(*last.lock().unwrap(), format!("pack {name} 16×{}", weights.k()));
    }
    let longest = Scheme::table([1.0; 16]).unwrap().with_group_size(usize::MAX).unwrap();
    assert_eq!(longest.to_string(), format!("table-g{}", usize::MAX));
}

#[test]
fn each_observer_hears_only_its_own_time_and_is_then_released() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let (case, gemm) = (wide(), cpu.on_threads(2));
        let (first, first_attachment) = Journal::attached();
        profile::mark("a");
        let (second, second_attachment) = Journal::attached();
        profile::mark("b");
        drop(first_attachment);
        profile::mark("c");
        assert_eq!([first.mine(), second.mine()], ["a!b!", "b!c!"]);
        let _barrier = make_all_work(2);
        case.run(&gemm);
        drop(second_attachment);
        assert_eq!([&first, &second].map(Arc::strong_count), [1, 1]);
    });
}

#[test]
fn an_observer_that_comes_or_goes_in_mid_product_hears_all_of_it_or_none() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let (case, gemm, _barrier) = (wide(), cpu.on_threads(2), make_all_work(2));
        let (leaving, attachment) = Journal::attached();
        let coming = Arc::new(Journal::default());
        let _switch = on_begin({
            let (slot, coming) = (Mutex::new(attachment), coming.clone());
            move |range| {
                if range.phase() == Phase::Quantize {
                    *slot.lock().unwrap() = profile::attach(coming.clone());
                }
            }
        });
        case.run(&gemm);
        assert_eq!(leaving.mine(), "product[quantize[]compute[]wait[]]");
        assert_eq!(leaving.balanced(), ["compute[]"]);
        assert_eq!(Arc::strong_count(&leaving), 1);
        assert!(coming.balanced().is_empty());
    });
}

#[test]
fn observers_come_and_go_while_other_threads_multiply() {
    let _alone = alone();
    let cpu = Cpu::fixed();
    let (case, gemm, is_done) = (wide(), cpu.on_threads(3), AtomicBool::new(false));
    let expected = case.run(&gemm);
    let journals = thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                (0..100).for_each(|_| assert_same_bits(&case.run(&gemm), &expected, "watched"));
                is_done.store(true, SeqCst);
            });
        }
        let mut journals = Vec::new();
        while !is_done.load(SeqCst) && journals.len() < 100_000 {
            let (journal, _attachment) = Journal::attached();
            thread::yield_now();
            journals.push(journal);
        }
        journals
    });
    for journal in journals {
        let text = journal.balanced().concat();
        assert_eq!(text.matches("product[").count(), text.matches("wait[").count());
        assert_eq!(Arc::strong_count(&journal), 1);
    }
}

#[test]
fn a_panicking_observer_is_left_out_and_harms_nothing() {
    on_every_cpu(|cpu| {
        /// Panics in the call that finds it at zero.
        struct Fuse(AtomicUsize);
        impl Observer for Fuse {
            fn begin(&self, _: &RangeInfo<'_>) {
                self.mark("");
            }
            fn end(&self, _: &RangeEnd) {
                self.mark("");
            }
            fn mark(&self, _: &str) {
                if self.0.fetch_sub(1, SeqCst) == 0 {
                    resume_unwind(Box::new(()));
                }
            }
        }

        let _alone = alone();
        let (case, gemm) = (wide(), cpu.on_threads(2));
        let expected = case.run(&gemm);
        let _barrier = make_all_work(2);
        // A product on two workers makes ten calls.
        for calls in 0..10 {
            let fuse = Arc::new(Fuse(calls.into()));
            let attachment = profile::attach(fuse.clone());
            let (journal, _attachment) = Journal::attached();
            assert_same_bits(&case.run(&gemm), &expected, calls);
            assert!(attachment.has_panicked());
            assert_eq!(journal.mine(), "product[quantize[]compute[]wait[]]");
            let left = fuse.0.load(SeqCst);
            case.run(&gemm);
            assert_eq!(fuse.0.load(SeqCst), left);
        }
    });
}

#[test]
fn an_observer_may_call_back_while_it_holds_a_lock() {
    let _alone = alone();
    let cpu = Cpu::fixed();
    let case = Arc::new(wide());
    let expected = case.run(&serial());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    for gemm in [cpu.on_threads(4), cpu.build(Gemm::builder())].map(Arc::new) {
        let recorder = Arc::new(Recorder::with_capacity(4, 4096).unwrap());
        let _recording = profile::attach(recorder.clone());
        let (journal, _attachment) = Journal::attached();
        let meddler = on_begin({
            let (case, gemm, expected) = (case.clone(), gemm.clone(), Mutex::new(expected.clone()));
            move |_| {
                let (expected, _range) = (expected.lock().unwrap(), profile::range("inner"));
                assert_same_bits(&run_labelled(&case, &gemm, "inner"), &expected, "inside");
                small();
                profile::push("inner");
                profile::mark("inner");
                (0..3).for_each(|_| profile::pop());
                drop(Journal::attached());
                recorder.take();
            }
        });
        pool.install(|| {
            profile::push("outer");
            (0..10).for_each(|_| assert_same_bits(&case.run(&gemm), &expected, "outside"));
            profile::mark("last");
            profile::pop();
        });
        assert!(!meddler.has_panicked());
        let text = journal.balanced().concat();
        assert!(
            text.contains("last!]") && !text.contains("inner") && !text.contains("pack"),
            "{text}"
        );
    }
}

#[test]
fn an_observer_may_panic_as_it_is_dropped() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            resume_unwind(Box::new(()));
        }
    }

    let _alone = alone();
    let (journal, _attachment) = Journal::attached();
    let bomb = Bomb;
    let attachment = on_begin(move |_| _ = std::ptr::from_ref(&bomb));
    profile::push("last");
    drop(attachment);
    profile::pop();
    assert_eq!(journal.mine(), "last[]");
}

#[test]
fn an_observer_may_detach_itself() {
    let _alone = alone();
    let slot = Arc::new(Mutex::new(None));
    let attachment = on_begin({
        let slot = slot.clone();
        move |_| drop(slot.lock().unwrap().take())
    });
    *slot.lock().unwrap() = Some(attachment);
    small().run(&serial());
    assert_eq!(Arc::strong_count(&slot), 1);
}
