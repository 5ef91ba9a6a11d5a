//! Mixtures against a loop of plain products.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use qgemm::{
    Activations, Error, Executor, Format, Gemm, MatMut, MatRef, MatmulOptions, Nonlinearity,
    PackedWeights, Precision, Routing,
};

use crate::common::{Kind, on_every_cpu, random_floats, serial};
use crate::{any_kind, assert_same, gemms, product, random_weights};

#[derive(Default)]
struct Mixture {
    experts: Vec<PackedWeights>,
    gates: Option<Vec<PackedWeights>>,
    bias: Option<Vec<f32>>,
    tokens: usize,
    slots: usize,
    ids: Vec<u32>,
    weights: Option<Vec<f32>>,
    x: Vec<f32>,
    x_rows: usize,
    adds: bool,
}

impl Mixture {
    fn new(experts: Vec<PackedWeights>, ids: Vec<u32>, slots: usize, rng: &mut Rng) -> Self {
        let (tokens, k) = (ids.len() / slots, experts[0].k());
        Self {
            experts,
            tokens,
            slots,
            ids,
            x: random_floats(tokens * k, rng),
            x_rows: tokens,
            ..Self::default()
        }
    }

    fn y_rows(&self) -> usize {
        if self.weights.is_some() { self.tokens } else { self.ids.len() }
    }

    fn run(&self, gemm: &Gemm, y: &mut [f32]) -> qgemm::Result<qgemm::Report> {
        let ids = MatRef::new(&self.ids, self.tokens, self.slots)?;
        let routing = match &self.weights {
            Some(weights) => Routing::weighted(ids, MatRef::new(weights, self.tokens, self.slots)?),
            None => Routing::new(ids),
        };
        let options = self.options(0..self.experts.len());
        let x = MatRef::new(&self.x, self.x_rows, self.experts[0].k())?;
        let y = MatMut::new(y, self.y_rows(), self.experts[0].n())?;
        gemm.matmul_experts(
            x,
            &self.experts,
            routing,
            y,
            if self.adds { options.add_to_y() } else { options },
        )
    }

    fn options(&self, experts: std::ops::Range<usize>) -> MatmulOptions<'_> {
        let (mut options, n) = (MatmulOptions::new(), self.experts[0].n());
        let bias = self.bias.as_ref().map(|bias| &bias[experts.start * n..experts.end * n]);
        if let Some(gates) = &self.gates {
            options = options.gates(&gates[experts]).apply(Nonlinearity::Silu);
            options = bias.map_or(options, |bias| options.gate_bias(bias));
        }
        bias.map_or(options, |bias| options.bias(bias))
    }

    /// One product for each slot.
    fn expected(&self, before: &[f32]) -> Vec<f32> {
        let (n, k, gemm) = (self.experts[0].n(), self.experts[0].k(), serial());
        let mut y = vec![0.0; before.len()];
        for (slot, &id) in self.ids.iter().enumerate() {
            let (token, id) = (slot / self.slots, id as usize);
            let x = &self.x[if self.x_rows == self.tokens { token } else { slot } * k..][..k];
            let values = product(&gemm, x, 1, &self.experts[id], self.options(id..id + 1));
            let (row, weight) =
                self.weights.as_ref().map_or((slot, 1.0), |weights| (token, weights[slot]));
            y[row * n..]
                .iter_mut()
                .zip(values)
                .for_each(|(y, value)| *y = value.mul_add(weight, *y));
        }
        y.iter_mut().zip(before).filter(|_| self.adds).for_each(|(y, before)| *y += before);
        y
    }

    #[track_caller]
    fn check(&self, gemms: &[Gemm], context: &str) {
        let before = random_floats(self.y_rows() * self.experts[0].n(), &mut Rng::with_seed(0));
        let expected = self.expected(&before);
        for gemm in gemms {
            let mut y = before.clone();
            let report = self.run(gemm, &mut y).unwrap();
            assert_same(&y, &expected, format_args!("{context}, {report:?}"));
        }
    }
}

fn some(
    count: usize,
    kind: impl Into<Kind> + Copy,
    [n, k]: [usize; 2],
    rng: &mut Rng,
) -> Vec<PackedWeights> {
    (0..count).map(|_| random_weights(kind, n, k, rng)).collect()
}

#[test]
fn experts_with_no_row_one_and_five_equal_a_loop() {
    let (rng, gemms) = (&mut Rng::with_seed(0), gemms(Precision::Int8));
    for kind in Kind::all() {
        let mut mixture =
            Mixture::new(some(3, kind, [33, 256], rng), vec![2, 2, 1, 2, 2, 2], 2, rng);
        mixture.check(&gemms, &kind.to_string());
        mixture.weights = Some(random_floats(6, rng));
        mixture.check(&gemms, &kind.to_string());
    }
}

#[test]
fn any_mixture_equals_a_loop() {
    let gemms = gemms(Precision::Int8);
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let (count, slots, tokens) =
            (rng.usize(1..7), rng.usize(..4), [0, 1, 5, 30, 120][rng.usize(..5)]);
        let (n, k, kinds) =
            (rng.usize(..30) * 11, 256 * rng.usize(..3), [any_kind(rng), any_kind(rng)]);
        let mut all =
            || (0..count).map(|_| random_weights(kinds[rng.usize(..2)], n, k, rng)).collect();
        let (experts, gates) = (all(), all());
        let x_rows = if rng.bool() { tokens } else { tokens * slots };
        let mixture = Mixture {
            experts,
            gates: rng.bool().then_some(gates),
            bias: rng.bool().then(|| random_floats(count * n, rng)),
            // The first experts are the busiest.
            ids: (0..tokens * slots).map(|_| (rng.f32().powi(3) * count as f32) as u32).collect(),
            weights: rng.bool().then(|| random_floats(tokens * slots, rng)),
            x: random_floats(x_rows * k, rng),
            adds: rng.bool(),
            tokens,
            slots,
            x_rows,
        };
        mixture.check(&gemms[usize::from(tokens > 5)..], &format!("seed {seed}"));
    }
}

/// It has one more worker each time that it is asked.
struct Growing(AtomicUsize);

impl Executor for Growing {
    fn workers(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        (0..workers).rev().for_each(job);
    }
}

#[test]
fn later_chunks_are_right_too() {
    // These slots have 79 MB of results. The last tokens have an expert of their own.
    let rng = &mut Rng::with_seed(0);
    let ids = (0..1200).map(|slot| if slot < 1190 { rng.u32(..2) } else { 2 }).collect();
    let mut mixture = Mixture::new(some(3, Format::Q4_0, [16384, 32], rng), ids, 4, rng);
    mixture.check(&[Gemm::new()], "each slot");
    mixture.weights = Some(random_floats(1200, rng));
    mixture.check(&[Gemm::builder().executor(Growing(1.into())).build().unwrap()], "weighted");
}

#[test]
fn one_busy_expert_is_shared_between_all_workers() {
    on_every_cpu(|cpu| {
        let rng = &mut Rng::with_seed(0);
        let asked = Arc::new(Mutex::new(Vec::new()));
        let gemm = cpu.custom({
            let asked = asked.clone();
            move |workers, _| asked.lock().unwrap().push(workers)
        });
        Mixture::new(some(8, Format::Q4_0, [1024, 512], rng), vec![5; 16], 1, rng)
            .check(&[gemm], "busy");
        assert_eq!(*asked.lock().unwrap(), [4]);
    });
}

#[test]
fn experts_are_corrected_for_the_zero_point_of_x() {
    let rng = &mut Rng::with_seed(0);
    let (experts, codes) = (some(3, Format::Q4_1, [20, 64], rng), [(); 64].map(|()| rng.u8(..)));
    let x = Activations::quantized(MatRef::new(&codes, 1, 64).unwrap(), 0.01, 77).unwrap();
    let (mut y, mut expected) = ([0.0_f32; 40], [0.0_f32; 40]);
    let routing = Routing::new(MatRef::new(&[2, 0], 1, 2).unwrap());
    serial()
        .matmul_experts(
            x,
            &experts,
            routing,
            MatMut::new(&mut y, 2, 20).unwrap(),
            MatmulOptions::new(),
        )
        .unwrap();
    for (id, y) in [2, 0].into_iter().zip(expected.chunks_mut(20)) {
        serial().matmul(x, &experts[id], MatMut::new(y, 1, 20).unwrap()).unwrap();
    }
    assert_eq!(y, expected);
}

#[test]
fn a_bad_mixture_is_refused_and_leaves_y_untouched() {
    type Damage = fn(&mut Mixture, &mut Rng);
    let cases: [(Damage, &str); 6] = [
        (|m, _| m.ids[5] = 3, "`ids` sends token 2 to expert 3, but there are 3 experts"),
        (
            |m, _| m.ids[0] = u32::MAX,
            "`ids` sends token 0 to expert 4294967295, but there are 3 experts",
        ),
        (
            |m, rng| m.experts[2] = random_weights(Format::Q8_0, 5, 32, rng),
            "`experts` has 5 rows, but needs 4",
        ),
        (
            |m, rng| m.experts[1] = random_weights(Format::Q8_0, 4, 64, rng),
            "`experts` has 64 columns, but needs 32",
        ),
        (|m, _| (m.x, m.x_rows) = (vec![0.0; 128], 4), "`x` has 4 rows, but needs 3"),
        (
            |m, rng| m.gates = Some(some(3, Format::Q8_0, [4, 64], rng)),
            "`gate` has 64 columns, but needs 32",
        ),
    ];
    let rng = &mut Rng::with_seed(0);
    for (damage, message) in cases {
        let mut mixture =
            Mixture::new(some(3, Format::Q8_0, [4, 32], rng), vec![0, 1, 2, 0, 1, 2], 2, rng);
        damage(&mut mixture, rng);
        let mut y = [7.0; 24];
        assert_eq!(mixture.run(&serial(), &mut y).unwrap_err().to_string(), message);
        assert_eq!(y, [7.0; 24]);
    }

    let (experts, ids) = (some(2, Format::Q8_0, [4, 32], rng), MatRef::new(&[0, 1], 1, 2).unwrap());
    let refusal = |experts: &[PackedWeights], routing, options| -> Error {
        let (x, y) = (MatRef::new(&[0.0_f32; 32], 1, 32).unwrap(), &mut [0.0_f32; 4]);
        serial()
            .matmul_experts(x, experts, routing, MatMut::new(y, 1, 4).unwrap(), options)
            .unwrap_err()
    };
    let weighted =
        |slots| Routing::weighted(ids, MatRef::new(&[0.5; 2][..slots], 1, slots).unwrap());
    let plain = MatmulOptions::new();
    for (error, message) in [
        (refusal(&[], weighted(2), plain), "`experts` has none that is present"),
        (refusal(&experts, weighted(1), plain), "`routing weights` has 1 columns, but needs 2"),
        (refusal(&experts, Routing::new(ids), plain), "`y` has 1 rows, but needs 2"),
        (
            refusal(&experts, weighted(2), plain.bias(&[0.0; 4])),
            "`bias` has length 4, but its shape needs 8",
        ),
        (
            refusal(&experts, weighted(2), plain.gate(&experts[0])),
            "`gates` has length 1, but its shape needs 2",
        ),
    ] {
        assert_eq!(error.to_string(), message);
    }
}
