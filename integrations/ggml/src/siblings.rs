//! Runs the products of one X as one call, though ggml hands them over one by one.
//!
//! In decoding, K's and V's matrices are too small to share among threads by themselves. We do not see
//! the graph, and may not write a result before its turn. So we learn which weights *follow* which,
//! compute their results early into scratch, and hand one over only if its X still has the same bits.
//! A wrong guess costs time, and is forgotten.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anyhow::Result;
use qgemm::{Gemm, MatMut, MatRef, MatmulOptions, PackedWeights, Target};

use crate::store::Matrices;

/// With more rows, copying the results costs what joining saves.
pub const MOST_ROWS: usize = 4;

const MOST_FOLLOWERS: usize = 3;

/// The matrices of many models. Beyond that, most entries are of models that are gone.
const MOST_LEADERS: usize = 4096;

/// While it is held, no other weights can get its address.
type Known = Weak<Vec<PackedWeights>>;

#[derive(Default)]
struct Siblings {
    /// By the address of the weights that come first.
    followers: HashMap<usize, (Known, Vec<Known>)>,
    /// The last of those, and its X.
    leader: usize,
    x: Vec<f32>,
    /// Results that are waiting, with their starts in `results`.
    waiting: Vec<(Known, usize)>,
    results: Vec<f32>,
}

thread_local! {
    /// Each context runs its graphs from one thread at a time.
    static SIBLINGS: RefCell<Siblings> = RefCell::default();
}

/// Writes `x · weightsᵀ` to `y`. The `weights` are one matrix, and the options have only a label.
pub fn multiply(
    gemm: &Gemm,
    x: &[f32],
    weights: &Matrices,
    y: &mut [f32],
    options: MatmulOptions<'_>,
) -> Result<()> {
    SIBLINGS.with_borrow_mut(|siblings| siblings.multiply(gemm, x, weights, y, options))
}

impl Siblings {
    fn multiply(
        &mut self,
        gemm: &Gemm,
        x: &[f32],
        weights: &Matrices,
        y: &mut [f32],
        options: MatmulOptions<'_>,
    ) -> Result<()> {
        let (address, k) = (Arc::as_ptr(weights), weights[0].k());
        let (m, bits) = (x.len() / k, bytemuck::must_cast_slice::<f32, u8>);
        let has_same_x = bits(x) == bits(&self.x);
        if has_same_x
            && let Some(index) =
                self.waiting.iter().position(|(known, _)| known.as_ptr() == address)
        {
            y.copy_from_slice(&self.results[self.waiting.swap_remove(index).1..][..y.len()]);
            return Ok(());
        }
        let target = Target::new(&weights[0], MatMut::new(y, m, weights[0].n())?).with(options);
        if let Some((leader, followers)) = self.followers.get_mut(&self.leader) {
            let is_sibling = has_same_x
                && self.leader != address.addr()
                && leader.upgrade().is_some_and(|leader| leader[0].k() == k);
            if is_sibling {
                if followers.len() < MOST_FOLLOWERS
                    && followers.iter().all(|known| known.as_ptr() != address)
                {
                    followers.push(Arc::downgrade(weights));
                }
                gemm.matmul_many(MatRef::new(x, m, k)?, &mut [target])?;
                return Ok(());
            }
            followers.retain(|known| self.waiting.iter().all(|(unused, _)| !unused.ptr_eq(known)));
        }

        self.waiting.clear();
        self.x.clear();
        self.x.try_reserve(x.len())?;
        self.x.extend(x);
        if self.followers.len() >= MOST_LEADERS {
            self.followers.clear();
        }
        self.leader = address.addr();
        let (_, known) = self
            .followers
            .entry(self.leader)
            .or_insert_with(|| (Arc::downgrade(weights), Vec::new()));
        let followers: Vec<Matrices> = known.iter().filter_map(Weak::upgrade).collect();
        let len = followers.iter().map(|follower| m * follower[0].n()).sum();
        if self.results.len() < len {
            self.results.try_reserve(len)?;
            self.results.resize(len, 0.0);
        }
        let (mut targets, mut rest) = (vec![target], &mut self.results[..]);
        for follower in &followers {
            let (own, later) = rest.split_at_mut(m * follower[0].n());
            targets.push(Target::new(&follower[0], MatMut::new(own, m, follower[0].n())?));
            rest = later;
        }
        gemm.matmul_many(MatRef::new(x, m, k)?, &mut targets)?;

        let mut start = 0;
        for follower in &followers {
            self.waiting.push((Arc::downgrade(follower), start));
            start += m * follower[0].n();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use qgemm::{Format, SerialExecutor};

    use super::*;

    #[test]
    fn siblings_are_learnt_and_any_order_of_products_gives_each_its_own_result() {
        let (mut rng, gemm) = (
            fastrand::Rng::with_seed(0),
            Gemm::builder().executor(SerialExecutor).build().unwrap(),
        );
        let mut floats = |len: usize| (0..len).map(|_| rng.f32()).collect::<Vec<_>>();
        let mut pack = |(n, k)| {
            let blocks = Format::Q8_0.quantize(MatRef::new(&floats(n * k), n, k).unwrap()).unwrap();
            Arc::new(vec![PackedWeights::from_blocks(Format::Q8_0, &blocks, n, k).unwrap()])
        };
        let all = [(20, 64), (3, 64), (5, 64), (7, 64), (9, 64), (4, 32)].map(&mut pack);
        let (inputs, mut siblings) = ([64, 64, 128].map(floats), Siblings::default());
        let mut check = |weights: usize, input: usize| {
            let (weights, x) = (&all[weights], &inputs[input]);
            let (m, n) = (x.len() / weights[0].k(), weights[0].n());
            let (mut y, mut expected) = (vec![0.0; m * n], vec![0.0; m * n]);
            siblings.multiply(&gemm, x, weights, &mut y, MatmulOptions::new()).unwrap();
            let (x, out) = (
                MatRef::new(x, m, weights[0].k()).unwrap(),
                MatMut::new(&mut expected, m, n).unwrap(),
            );
            gemm.matmul(x, &weights[0], out).unwrap();
            assert_eq!(y, expected);
            siblings.waiting.len()
        };
        // Q, K and V twice, and then Q and K alone twice.
        let steps =
            [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1), (0, 0), (1, 0), (0, 1), (1, 1)];
        assert_eq!(
            steps.map(|(weights, input)| check(weights, input)),
            [0, 0, 0, 2, 1, 0, 2, 1, 1, 0]
        );
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            check(rng.usize(..all.len()), rng.usize(..8).saturating_sub(5));
        }
    }
}
