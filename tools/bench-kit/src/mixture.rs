//! Tokens that a router spreads over experts at random.

use anyhow::Result;
use qgemm::{Expert, Gemm, MatMut, MatRef, MatmulOptions, Report, Routing};

use crate::data;

/// Choices of a router, and an X and a Y to go with them.
pub struct Tokens {
    count: usize,
    active: usize,
    /// Several sets of `count` × `active`, which take turns.
    ids: Vec<u32>,
    turn: usize,
    weights: Vec<f32>,
    x: Vec<f32>,
    y: Vec<f32>,
}

impl Tokens {
    /// So many tokens, each for `active` different ones of so many `experts`, from K values to N.
    ///
    /// Single tokens go through all experts before they come back to any, so none is in the cache.
    pub fn new(count: usize, [active, experts]: [usize; 2], [n, k]: [usize; 2]) -> Result<Self> {
        let (mut rng, mut all) = (fastrand::Rng::with_seed(0), Vec::from_iter(0..experts as u32));
        let mut ids = Vec::new();
        for _ in 0..count {
            rng.shuffle(&mut all);
            ids.extend(&all[..if count == 1 { experts / active * active } else { active }]);
        }
        let (x, y) = (data::floats(count, k, 2)?, data::zeros(count, n)?);
        Ok(Self {
            count,
            active,
            ids,
            turn: 0,
            weights: vec![1.0 / active as f32; count * active],
            x,
            y,
        })
    }

    /// How many experts a call reads.
    pub fn busy_experts(&self) -> usize {
        self.ids[..self.weights.len()].iter().collect::<std::collections::HashSet<_>>().len()
    }

    /// Multiplies them by the `experts`, and sums each one's results.
    pub fn run(
        &mut self,
        gemm: &Gemm,
        experts: &[impl Expert],
        options: MatmulOptions<'_>,
    ) -> qgemm::Result<Report> {
        let Self { count, active, .. } = *self;
        self.turn = (self.turn + count * active) % self.ids.len();
        let ids = MatRef::new(&self.ids[self.turn..][..count * active], count, active)?;
        let routing = Routing::weighted(ids, MatRef::new(&self.weights, count, active)?);
        let (x, n) = (MatRef::new(&self.x, count, self.x.len() / count)?, self.y.len() / count);
        gemm.matmul_experts(x, experts, routing, MatMut::new(&mut self.y, count, n)?, options)
    }
}
