//! The post-ops: activation functions, gates, sums over experts, and adding to Y.
//!
//! They are plain code, compiled once for any CPU and once for AVX2, which every vector back end has.

use super::nonlinear::{gelu, gelu_tanh, silu};
use super::{Cpu, Destination};
use crate::types::element::FloatsMut;
use crate::types::halves::widen_f16;
use crate::types::{Backend, Nonlinearity};

/// Values that are summed at a time, on the stack.
const STRIP: usize = 256;

/// What is done to one task's sums after its kernel.
#[derive(Clone, Copy)]
pub(crate) struct PostOps {
    pub cpu: Cpu,
    pub backend: Backend,
    /// Whether results are added to Y.
    pub adds: bool,
}

impl PostOps {
    /// `values`, and `gate` if there is one, have the shape of `y`.
    pub fn apply(
        self,
        values: &mut [f32],
        gate: Option<&mut [f32]>,
        function: Option<Nonlinearity>,
        mut y: Destination<'_>,
    ) {
        self.enter(
            #[inline(always)]
            move || {
                let mut gate_rows = gate.map(|gate| gate.chunks_exact_mut(y.columns()));
                for (row, values) in values.chunks_exact_mut(y.columns()).enumerate() {
                    let mut gate = gate_rows.as_mut().and_then(Iterator::next);
                    activate(function, gate.as_deref_mut().unwrap_or(values));
                    for (value, gate) in values.iter_mut().zip(gate.unwrap_or_default()) {
                        *value *= *gate;
                    }
                    self.store(values, y.row(row), 0);
                }
            },
        );
    }

    /// Gives each row of `y` the sum of its `addends`: weights, and values as wide as `y`.
    pub fn mix<'a, T: Iterator<Item = (f32, &'a [f32])>>(
        self,
        addends: impl Fn(usize) -> T,
        mut y: Destination<'_>,
    ) {
        self.enter(
            #[inline(always)]
            move || {
                for row in 0..y.rows() {
                    for start in (0..y.columns()).step_by(STRIP) {
                        // The one value whose addition changes nothing.
                        let sums = &mut [-0.0; STRIP][..STRIP.min(y.columns() - start)];
                        for (weight, values) in addends(row) {
                            for (sum, value) in sums.iter_mut().zip(&values[start..]) {
                                *sum = value.mul_add(weight, *sum);
                            }
                        }
                        self.store(sums, y.row(row), start);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn store(self, values: &mut [f32], mut y: FloatsMut<'_>, start: usize) {
        #[inline(always)]
        fn add<T: Copy>(values: &mut [f32], y: &[T], widen: impl Fn(T) -> f32) {
            values.iter_mut().zip(y).for_each(|(value, &y)| *value += widen(y));
        }
        match &y {
            _ if !self.adds => {}
            FloatsMut::F32(y) => add(values, &y[start..], f32::from),
            FloatsMut::F16(y) => add(values, &y[start..], widen_f16),
            FloatsMut::Bf16(y) => add(values, &y[start..], f32::from),
        }
        y.narrow(start, values);
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[cfg(target_arch = "x86_64")]
        if self.backend > Backend::Scalar
            && self.cpu.features().contains(crate::types::Features::AVX2_BACKEND)
        {
            use super::vector::Lanes;
            return <super::avx2::Avx2>::new(self.cpu).enter(body);
        }
        body();
    }
}

#[inline(always)]
fn activate(function: Option<Nonlinearity>, values: &mut [f32]) {
    match function {
        None => {}
        Some(Nonlinearity::Silu) => {
            for value in values {
                *value = silu(*value);
            }
        }
        Some(Nonlinearity::Gelu) => {
            for value in values {
                *value = gelu(*value);
            }
        }
        Some(Nonlinearity::GeluTanh) => {
            for value in values {
                *value = gelu_tanh(*value);
            }
        }
    }
}
