//! Ranges nest, however they are opened and closed.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use fastrand::Rng;
use qgemm::profile::{self, Attachment, RangeGuard, mark, pop, push, range};
use qgemm::{Activations, MatMut, MatRef};

use crate::common::{Case, Cpu, Kind, assert_same_bits, on_every_cpu, serial};
use crate::journal::{Journal, make_all_work};
use crate::{alone, run_labelled, small, wide};

#[test]
fn the_library_marks_packing_and_each_phase_inside_a_users_range() {
    let _alone = alone();
    let (journal, _attachment) = Journal::attached();
    let layer = range("layer");
    let case = small();
    mark("packed");
    run_labelled(&case, &serial(), "up");
    case.run(&serial());
    drop(layer);
    let steps = "quantize[]compute[]";
    assert_eq!(journal.mine(), format!("layer[pack[]packed!up[{steps}]product[{steps}]]"));
}

#[test]
fn every_worker_marks_its_compute_and_the_caller_its_wait() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let (case, gemm, _barrier) = (wide(), cpu.on_threads(3), make_all_work(3));
        let (journal, _attachment) = Journal::attached();
        case.run(&gemm);
        assert_eq!(journal.mine(), "product[quantize[]compute[]wait[]]");
        assert_eq!(journal.balanced(), ["compute[]"; 2]);
    });
}

#[test]
fn static_quantization_runs_no_hidden_product() {
    let _alone = alone();
    let (case, gemm) = (small(), serial());
    let (journal, _attachment) = Journal::attached();
    for _ in 0..2 {
        let x = Activations::quantized(MatRef::new(&[3_u8; 64], 1, 64).unwrap(), 0.5, 100).unwrap();
        gemm.matmul(x, &case.weights, MatMut::new(&mut [0.0; 16], 1, 16).unwrap()).unwrap();
    }
    let steps = "[quantize[]compute[]]";
    assert_eq!(journal.mine(), format!("product{steps}product{steps}"));
}

#[test]
fn results_keep_their_bits() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let gemm = cpu.on_threads(3);
        for (kind, m) in Kind::all().into_iter().zip([1, 5, 40].into_iter().cycle()) {
            let case = Case::random(kind, [m, 300, 512], 0);
            let expected = case.run(&gemm);
            let (journal, _attachment) = Journal::attached();
            assert_same_bits(&case.run(&gemm), &expected, &case);
            assert!(journal.balanced().concat().contains("compute[]"));
        }
    });
}

#[test]
fn an_unmatched_pop_closes_nothing() {
    let _alone = alone();
    let (journal, _attachment) = Journal::attached();
    pop();
    let guard = range("guard");
    pop();
    push("pushed");
    pop();
    pop();
    mark("still inside");
    drop(guard);
    pop();
    assert_eq!(journal.mine(), "guard[pushed[]still inside!]");
}

#[test]
fn closing_a_range_closes_those_inside_it() {
    let _alone = alone();
    let (journal, _attachment) = Journal::attached();
    let (outer, inner) = (range("a"), range("b"));
    push("c");
    drop(outer);
    let next = range("d");
    drop(inner);
    pop();
    mark("in d");
    drop(next);
    push("e");
    std::mem::forget(range("f"));
    pop();
    assert_eq!(journal.mine(), "a[b[c[]]]d[in d!]e[f[]]");
}

#[test]
fn pops_match_pushes_that_nobody_heard() {
    let _alone = alone();
    push("before");
    let (journal, attachment) = Journal::attached();
    push("heard");
    drop(attachment);
    push("after");
    pop();
    assert_eq!(journal.mine(), "heard[");
    pop();
    pop();
    assert_eq!(journal.mine(), "]");
}

#[test]
fn an_executors_own_ranges_nest_with_the_products() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let case = wide();
        let (journal, _attachment) = Journal::attached();

        case.run(&cpu.custom(|_, job| {
            let _pool = range("pool");
            job(0);
        }));
        assert_eq!(journal.mine(), "product[quantize[]pool[compute[]wait[]]]");

        case.run(&cpu.custom(|_, job| {
            push("early");
            job(0);
            push("late");
        }));
        assert_eq!(journal.mine(), "product[quantize[]early[compute[]wait[late[]]]]");

        push("outside");
        case.run(&cpu.custom(|_, job| {
            pop();
            job(0);
        }));
        mark("after");
        assert_eq!(journal.mine(), "outside[product[quantize[]compute[]wait[]]]after!");
    });
}

#[test]
fn a_panicking_executor_leaves_no_range_open() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let case = wide();
        let (journal, _attachment) = Journal::attached();
        let gemm = cpu.custom(|_, job| {
            job(0);
            resume_unwind(Box::new(()));
        });
        assert!(catch_unwind(AssertUnwindSafe(|| case.run(&gemm))).is_err());
        assert_eq!(journal.mine(), "product[quantize[]compute[]wait[]]");
    });
}

#[test]
fn a_guard_may_outlive_the_other_locals_of_its_thread() {
    thread_local!(static KEPT: RefCell<Option<Late>> = const { RefCell::new(None) });
    struct Late(#[expect(dead_code)] RangeGuard);
    impl Drop for Late {
        fn drop(&mut self) {
            push("exiting");
            small().run(&serial());
            pop();
        }
    }

    let _alone = alone();
    let (journal, attachment) = Journal::attached();
    // Touched first, so that it is dropped last.
    thread::spawn(|| KEPT.with(|kept| *kept.borrow_mut() = Some(Late(range("kept")))))
        .join()
        .unwrap();
    assert!(!attachment.has_panicked());
    drop(range("next"));
    assert_eq!(journal.mine(), "next[]");
}

#[test]
fn any_sequence_of_calls_is_balanced_for_every_observer() {
    let cpu = Cpu::fixed();
    #[derive(Default)]
    struct Held(Vec<RangeGuard>, Vec<Attachment>, Vec<std::sync::Arc<Journal>>);
    thread_local!(static HELD: RefCell<Held> = RefCell::default());
    fn act(rng: &mut Rng) {
        HELD.with_borrow_mut(|Held(guards, attachments, journals)| match rng.u8(..8) {
            0 => push("pushed"),
            1 | 2 => pop(),
            3 => guards.push(range("guard")),
            4 | 5 if !guards.is_empty() => drop(guards.remove(rng.usize(..guards.len()))),
            6 if !attachments.is_empty() => {
                drop(attachments.remove(rng.usize(..attachments.len())))
            }
            _ if attachments.len() < 3 => {
                journals.push(Default::default());
                attachments.push(profile::attach(journals.last().unwrap().clone()));
            }
            _ => mark("mark"),
        });
    }

    let _alone = alone();
    let case = wide();
    for seed in 0..50 {
        let gemm = cpu.custom(|workers, job| {
            let rng = &mut Rng::with_seed(fastrand::u64(..));
            for worker in 0..workers {
                (0..rng.u8(..4)).for_each(|_| act(rng));
                job(worker);
            }
        });
        fastrand::seed(seed);
        for _ in 0..5 {
            (0..8).for_each(|_| act(&mut Rng::with_seed(fastrand::u64(..))));
            case.run(&gemm);
        }
        let Held(guards, _attachments, journals) = HELD.take();
        drop(guards);
        (0..120).for_each(|_| pop());
        for text in journals.iter().flat_map(|journal| journal.balanced()) {
            let [products, computes] =
                ["product[quantize[]", "compute[]"].map(|part| text.matches(part).count());
            assert_eq!(products, computes, "seed {seed}: {text}");
        }
    }
}
