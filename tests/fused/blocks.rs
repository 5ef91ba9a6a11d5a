//! A mixture's whole feed-forward layer in one call, and experts that lie apart or are absent.

use fastrand::Rng;
use qgemm::{
    Activations, Expert, Format, Gemm, MatMut, MatRef, MatmulOptions, Nonlinearity, PackedWeights,
    Precision, RayonExecutor, Routing, Weights,
};

use crate::common::{random_blocks, random_floats, serial};
use crate::{any_kind, assert_same, gemms, product, random_weights};

struct Layer {
    /// Gates, ups and downs.
    matrices: [Vec<PackedWeights>; 3],
    /// For the ups and the downs.
    biases: [Vec<f32>; 2],
    tokens: usize,
    ids: Vec<u32>,
    shares: Vec<f32>,
    x: Vec<f32>,
}

impl Layer {
    fn random(
        [count, tokens, slots]: [usize; 3],
        [k, inner, n]: [usize; 3],
        rng: &mut Rng,
    ) -> Self {
        let matrices = [[inner, k], [inner, k], [n, inner]].map(|[n, k]| {
            let kinds = [any_kind(rng), Format::Q4_0.into()];
            (0..count).map(|_| random_weights(kinds[rng.usize(..2)], n, k, rng)).collect()
        });
        let ids = (0..tokens * slots).map(|_| (rng.f32().powi(2) * count as f32) as u32).collect();
        let [up, down, shares, x] = [count * inner, count * n, tokens * slots, tokens * k]
            .map(|len| random_floats(len, rng));
        Self { matrices, biases: [up, down], tokens, ids, shares, x }
    }

    fn run<E: Expert>(
        &self,
        gemm: &Gemm,
        [gates, ups, downs]: [&[E]; 3],
    ) -> qgemm::Result<Vec<f32>> {
        let (tokens, [k, n]) = (self.tokens, [self.matrices[0][0].k(), self.matrices[2][0].n()]);
        let (slots, mut y) = (self.ids.len() / tokens, vec![1.0; tokens * n]);
        let routing = Routing::weighted(
            MatRef::new(&self.ids, tokens, slots)?,
            MatRef::new(&self.shares, tokens, slots)?,
        );
        let options =
            MatmulOptions::new().bias(&self.biases[0]).gates(gates).apply(Nonlinearity::Silu);
        let options = options.downs(downs).down_bias(&self.biases[1]).add_to_y();
        let result = gemm.matmul_experts(
            MatRef::new(&self.x, tokens, k)?,
            ups,
            routing,
            MatMut::new(&mut y, tokens, n)?,
            options,
        );
        assert!(result.is_ok() || y.iter().all(|&value| value == 1.0));
        result.map(|_| y)
    }

    /// Two plain products for each slot whose expert is present.
    fn expected(&self, is_present: impl Fn(usize) -> bool) -> Vec<f32> {
        let ([gates, ups, downs], gemm) = (&self.matrices, serial());
        let (k, inner, n, slots) =
            (ups[0].k(), ups[0].n(), downs[0].n(), self.ids.len() / self.tokens);
        let mut y = vec![0.0; self.tokens * n];
        for (slot, id) in
            self.ids.iter().map(|&id| id as usize).enumerate().filter(|&(_, id)| is_present(id))
        {
            let options = MatmulOptions::new().gate(&gates[id]).apply(Nonlinearity::Silu);
            let options = options.bias(&self.biases[0][id * inner..][..inner]);
            let values = product(&gemm, &self.x[slot / slots * k..][..k], 1, &ups[id], options);
            let options = MatmulOptions::new().bias(&self.biases[1][id * n..][..n]);
            for (y, value) in y[slot / slots * n..]
                .iter_mut()
                .zip(product(&gemm, &values, 1, &downs[id], options))
            {
                *y = value.mul_add(self.shares[slot], *y);
            }
        }
        y.iter().map(|y| y + 1.0).collect()
    }

    fn only(&self, is_present: impl Fn(usize) -> bool) -> [Vec<Option<&PackedWeights>>; 3] {
        let some = |(id, weights)| is_present(id).then_some(weights);
        self.matrices.each_ref().map(|all| all.iter().enumerate().map(some).collect())
    }
}

fn slices<T>(all: &[Vec<T>; 3]) -> [&[T]; 3] {
    all.each_ref().map(Vec::as_slice)
}

#[test]
fn one_call_equals_a_loop_wherever_the_experts_lie_and_whichever_are_present() {
    let gemms = gemms(Precision::Int8);
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let counts = [rng.usize(1..7), [1, 5, 40][rng.usize(..3)], rng.usize(1..4)];
        let layer = Layer::random(
            counts,
            [256 * rng.usize(..3), 256 * rng.usize(..3), rng.usize(..200)],
            rng,
        );
        let (all, is_odd) = (layer.expected(|_| true), |id: usize| id % 2 != counts[0] % 2);
        let (apart, odd) = (layer.matrices.each_ref().map(Vec::from_iter), layer.expected(is_odd));
        for gemm in &gemms[usize::from(counts[1] > 5)..] {
            assert_same(&layer.run(gemm, slices(&layer.matrices)).unwrap(), &all, seed);
            assert_same(&layer.run(gemm, slices(&layer.only(is_odd))).unwrap(), &odd, seed);
        }
        assert_same(&layer.run(&serial(), slices(&apart)).unwrap(), &all, seed);
    }
}

#[test]
fn many_workers_that_share_few_experts_wait_for_each_stage() {
    let gemm = Gemm::builder().executor(RayonExecutor::with_threads(19).unwrap()).build().unwrap();
    for counts in [[1, 1, 1], [3, 1, 3], [2, 70, 2], [30, 20, 4]] {
        let layer = Layer::random(counts, [512, 1024, 600], &mut Rng::with_seed(0));
        let expected = layer.expected(|_| true);
        for _ in 0..10 {
            assert_same(&layer.run(&gemm, slices(&layer.matrices)).unwrap(), &expected, counts[0]);
        }
    }
}

#[test]
fn borrowed_experts_equal_packed_ones_and_only_x_is_calibrated() {
    let (rng, format, gemm) = (&mut Rng::with_seed(0), Format::Q4_1, Gemm::new());
    let blocks = [(); 3].map(|()| random_blocks(format, 64, 64, rng));
    let packed =
        blocks.each_ref().map(|blocks| PackedWeights::from_blocks(format, blocks, 64, 64).unwrap());
    let borrowed =
        blocks.each_ref().map(|blocks| Weights::borrow_blocks(format, blocks, 64, 64).unwrap());
    let codes = [(); 64].map(|()| rng.u8(..));
    let x = Activations::quantized(MatRef::new(&codes, 1, 64).unwrap(), 0.01, 77).unwrap();
    let (routing, plain) =
        (Routing::new(MatRef::new(&[2, 0], 1, 2).unwrap()), MatmulOptions::new());
    let [mut inner, mut y, mut expected] = [[0.0_f32; 128]; 3];
    let out = |y| MatMut::new(y, 2, 64).unwrap();
    gemm.matmul_experts(x, &borrowed, routing, out(&mut y), plain.downs(&borrowed)).unwrap();
    gemm.matmul_experts(x, &packed, routing, MatMut::new(&mut inner, 2, 64).unwrap(), plain)
        .unwrap();
    gemm.matmul_experts(
        MatRef::new(&inner, 2, 64).unwrap(),
        &packed,
        routing,
        out(&mut expected),
        plain,
    )
    .unwrap();
    assert_eq!(y, expected);
}

#[test]
fn a_bad_layer_is_refused_and_leaves_y_untouched() {
    let rng = &mut Rng::with_seed(0);
    let layer = Layer::random([3, 2, 2], [256, 512, 20], rng);
    let narrow = random_weights(Format::Q8_0, 20, 256, rng);
    for (matrix, expert, weights, message) in [
        (0, 1, None, "`gates` has none for expert 1, which is present"),
        (2, 2, None, "`downs` has none for expert 2, which is present"),
        (2, 0, Some(&narrow), "`downs` has 256 columns, but needs 512"),
        (2, 1, Some(&narrow), "`downs` has 256 columns, but needs 512"),
    ] {
        let mut all = layer.only(|_| true);
        all[matrix][expert] = weights;
        assert_eq!(layer.run(&serial(), slices(&all)).unwrap_err().to_string(), message);
    }
    let refusal = layer.run(&serial(), slices(&layer.only(|_| false))).unwrap_err();
    assert_eq!(refusal.to_string(), "`experts` has none that is present");

    let (x, y) = (MatRef::new(&layer.x, 2, 256).unwrap(), &mut [0.0_f32; 40]);
    for (options, message) in [
        (
            MatmulOptions::new().downs(&layer.matrices[2]),
            "`downs` is given, but this is not a mixture",
        ),
        (MatmulOptions::new().down_bias(&[]), "`down_bias` is given, but there are no downs"),
    ] {
        let refusal = serial().matmul_with(x, &narrow, MatMut::new(y, 2, 20).unwrap(), options);
        assert_eq!(refusal.unwrap_err().to_string(), message);
    }
}
