//! Every kernel against the reference and against f64.

use std::collections::BTreeSet;

use fastrand::Rng;
use qgemm::{AttentionOptions, Format, Heads, MatMut, Precision, bf16, f16, unstable};

use crate::case::{Case, Exact, Tensor, assert_within_bound};
use crate::common::{Cpu, assert_same_bits, on_every_cpu, reference, serial};

/// Runs `case` on every CPU, and returns the kernels that ran. `expected` gives the results of `F32`
/// and of `Int8`. A result may be NaN in place of infinite.
fn check_against(
    case: &Case,
    expected: &[Vec<f32>; 2],
    exact: &[Exact],
    threads: usize,
) -> BTreeSet<&'static str> {
    let settled = |y: &[f32]| {
        y.iter().map(|&value| if value.is_finite() { value } else { f32::NAN }).collect::<Vec<_>>()
    };
    let mut kernels = BTreeSet::new();
    for cpu in Cpu::all() {
        for precision in [Precision::F32, Precision::Int8, Precision::Bf16] {
            // Many CPUs have the same kernels.
            let gemm = cpu.custom_team(threads, |workers, job| (0..workers).rev().for_each(job));
            if !kernels.insert(kernel_for(case, &gemm, precision)) {
                continue;
            }
            let (y, report) = case.run(&gemm, precision);
            let context = format!("{} on {threads} threads, {case:?}", report.kernel());
            let expected = &expected[usize::from(precision == Precision::Int8)];
            if report.precision() != Precision::Bf16 {
                assert_same_bits(&settled(&y), &settled(expected), context);
                continue;
            }
            let finite = |index: &usize| expected[*index].is_finite();
            assert!((0..y.len()).all(|index| y[index].is_finite() == finite(&index)), "{context}");
            let (y, exact): (Vec<_>, Vec<_>) =
                (0..y.len()).filter(finite).map(|index| (y[index], exact[index])).unzip();
            assert_within_bound(&y, &exact, report.precision(), context);
        }
    }
    kernels
}

/// From the same shapes with every key hidden, which is quick.
fn kernel_for(case: &Case, gemm: &qgemm::Gemm, precision: Precision) -> &'static str {
    let ([_, queries, heads, _], [_, keys, shared, _]) = (case.q.shape, case.k.shape);
    let q = Heads::with_strides(&[0.0; 32], [1, queries, heads, 32], [0; 3]).unwrap();
    let (cache, mut y) = (
        Heads::from_blocks_with_strides(case.k.format, &[0; 128], [1, keys, shared, 32], [0; 3])
            .unwrap(),
        vec![1.0; queries * heads * 32],
    );
    let (out, options) = (
        MatMut::new(&mut y, queries, heads * 32).unwrap(),
        AttentionOptions::new().lengths(&[0]).precision(precision),
    );
    let report = gemm.attention(q, cache, cache, out, options).unwrap();
    assert!(y.iter().all(|&value| value == 0.0));
    report.kernel()
}

const RECIPES: [Precision; 2] = [Precision::F32, Precision::Int8];

fn check(case: &Case, threads: usize) -> BTreeSet<&'static str> {
    let exact = case.exact();
    let expected = RECIPES.map(|precision| {
        let (y, report) = case.run(&reference(precision), precision);
        assert_within_bound(
            &y,
            &exact,
            report.precision(),
            format_args!("{}, {case:?}", report.kernel()),
        );
        y
    });
    check_against(case, &expected, &exact, threads)
}

#[test]
fn every_kernel_gives_the_references_bits_within_the_bound_of_f64() {
    let ran: BTreeSet<_> = (0..72)
        .flat_map(|seed| check(&Case::random(seed), [1, 3, 40][seed as usize % 3]))
        .collect();
    let without_suffix = |name: &'static str| name.trim_end_matches("-model");
    let (ran, all) =
        (ran.into_iter().map(without_suffix), unstable::attention_kernels().map(without_suffix));
    // Simulating the others takes AVX2, and tiles take Linux.
    if cfg!(target_os = "linux") && !crate::common::lacks("avx2") {
        assert_eq!(ran.collect::<BTreeSet<_>>(), all.collect());
    }
}

#[test]
fn long_caches_and_large_groups_give_the_same_bits_however_they_are_shared_out() {
    let (rng, rows) = (&mut Rng::with_seed(0), [(Format::F16, 16), (Format::Q8_0, 32)]);
    for shape in [
        [2, 1, 6, 2, 2200],
        [1, 1, 2, 1, 17_000],
        [2, 9, 2, 2, 2100],
        [1, 2, 140, 1, 70],
        [1, 11, 13, 1, 70],
    ] {
        let case = Case { window: Some(usize::MAX), ..Case::plain(shape, rows, rng) };
        check(&case, 64);
        let expected = case.run(&serial(), Precision::F32).0;
        for threads in [2, 5] {
            let (y, report) = case.run(&Cpu::fixed().on_threads(threads), Precision::F32);
            assert_same_bits(&y, &expected, format_args!("{case:?}"));
            assert!(report.threads() > 1, "{case:?}");
        }
    }
}

#[test]
fn only_int8_rounds_queries_and_any_magnitude_of_them_has_the_references_bits() {
    let rng = &mut Rng::with_seed(0);
    let mut case = Case::plain([1, 7, 4, 1, 70], [(Format::Q8_0, 96), (Format::F16, 16)], rng);
    let factors = [1.0, 0.0, 1e-39, 1e-30, 1e3, f32::NAN, f32::INFINITY];
    case.q = Tensor::new(Format::F32, case.q.shape, rng, |rng, [_, token, _, index]| {
        (rng.f32() - 0.5) * if index / 32 == 1 { factors[token] } else { 1.0 }
    });
    // Random bytes include the code −128, which no quantizer writes.
    for place in case.k.places() {
        case.k.row_mut(place).chunks_mut(34).for_each(|block| rng.fill(&mut block[2..]));
    }
    let runs = RECIPES.map(|precision| case.run(&reference(precision), precision));
    assert_eq!(runs.each_ref().map(|(_, report)| report.precision()), RECIPES);
    let expected = runs.map(|(y, _)| y);
    assert!(expected[1].iter().enumerate().all(|(index, y)| y.is_finite() == (index < 5 * 4 * 16)));
    check_against(&case, &expected, &case.exact(), 1);
}

#[test]
fn keys_that_no_query_reaches_cost_nothing() {
    on_every_cpu(|cpu| {
        let (q, mut y) = (Heads::new(&[1.0; 8], [1, 1, 1, 8]).unwrap(), [0.0; 8]);
        let cache = Heads::with_strides(&[2.0; 8], [1, usize::MAX >> 8, 1, 8], [0; 3]).unwrap();
        for options in [AttentionOptions::new().window(4), AttentionOptions::new().lengths(&[4])] {
            cpu.serial()
                .attention(q, cache, cache, MatMut::new(&mut y, 1, 8).unwrap(), options)
                .unwrap();
            assert_eq!(y, [2.0; 8]);
        }
    });
}

#[test]
fn values_may_be_the_first_part_of_the_keys() {
    for queries in [1, 2] {
        let mut case =
            Case::plain([1, queries, 12, 1, 67], [(Format::F16, 576); 2], &mut Rng::with_seed(0));
        case.v = Tensor { shape: [1, 67, 1, 512], ..case.k.clone() };
        check(&case, 1);
    }
}

#[test]
fn what_a_hidden_slot_holds_does_not_reach_the_result() {
    for seed in 100..130 {
        let (mut case, rng) = (Case::random(seed), &mut Rng::with_seed(seed));
        case.window = Some(case.window.unwrap_or(usize::MAX));
        let (clean, exact) =
            (RECIPES.map(|precision| case.run(&serial(), precision).0), case.exact());
        let keys = case.k.shape[1];
        // The last key is hidden from all queries but one, and another may be from some.
        let (spoilt, mut with_nan) = ([keys - 1, rng.usize(..keys)], case.clone());
        for place in case.k.places().filter(|place| spoilt.contains(&place[1])) {
            let tensor = if seed % 4 < 2 { &mut with_nan.k } else { &mut with_nan.v };
            tensor.row_mut(place).fill(0xff);
        }
        let (bias, size) = (case.biases(), case.v.shape[3]);
        let sees_nan: Vec<_> = case
            .q
            .places()
            .map(|place| spoilt.iter().any(|&key| bias(place, key).is_finite()))
            .collect();
        let expected = clean.map(|clean| {
            let rows = clean.chunks(size).zip(&sees_nan);
            rows.flat_map(|(row, &sees)| row.iter().map(move |&y| if sees { f32::NAN } else { y }))
                .collect()
        });
        check_against(&with_nan, &expected, &exact, 1);
    }
}

#[test]
fn a_query_that_sees_nothing_gives_zeros_and_huge_logits_stay_finite() {
    for queries in [1, 20] {
        let rng = &mut Rng::with_seed(0);
        let mut case = Case::plain([1, queries, 2, 1, 300], [(Format::F32, 8); 2], rng);
        case.q = Tensor::new(Format::F32, case.q.shape, rng, |_, [.., head, _]| [1.0, -1.0][head]);
        case.k = Tensor::new(
            Format::F32,
            case.k.shape,
            rng,
            |_, [_, key, ..]| if key == 280 { 1.0 } else { -1.0 },
        );
        case.scale = Some(1e4 / 8.0);
        check(&case, 1);
        let (y, chosen) = (case.run(&serial(), Precision::F32).0, case.v.values()([0, 280, 0]));
        assert!(y[..8].iter().map(|&value| f64::from(value)).eq(chosen.iter().copied()));

        case.mask =
            Some(Tensor::new(Format::F16, [1, queries, 1, 300], rng, |_, _| f32::NEG_INFINITY));
        case.v.bytes.fill(0xff);
        check_against(
            &case,
            &RECIPES.map(|_| vec![0.0; y.len()]),
            &vec![Exact::default(); y.len()],
            1,
        );
    }
}

#[test]
fn results_are_rounded_once_to_their_type_and_nothing_between_rows_is_touched() {
    on_every_cpu(|cpu| {
        let (case, gemm) = (
            Case::plain([1, 3, 2, 1, 9], [(Format::F16, 24); 2], &mut Rng::with_seed(0)),
            cpu.serial(),
        );
        let (mut halves, mut brains) = ([f16::NAN; 3 * 50], [bf16::NAN; 3 * 48]);
        case.q.with(|q| {
            case.k.with(|k| {
                case.v.with(|v| {
                    let options = AttentionOptions::new();
                    gemm.attention(
                        q,
                        k,
                        v,
                        MatMut::with_stride(&mut halves, 3, 48, 50).unwrap(),
                        options,
                    )
                    .unwrap();
                    gemm.attention(q, k, v, MatMut::new(&mut brains, 3, 48).unwrap(), options)
                        .unwrap();
                })
            })
        });
        for (index, value) in case.run(&gemm, Precision::F32).0.into_iter().enumerate() {
            assert_eq!(
                (halves[index + index / 48 * 2], brains[index]),
                (f16::from_f32(value), bf16::from_f32(value))
            );
        }
        assert_eq!(halves.iter().filter(|half| half.is_nan()).count(), 6);
    });
}
