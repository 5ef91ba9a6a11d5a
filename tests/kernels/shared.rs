//! The oracles are far slower than the kernels, and every kernel meets the same cases. So each
//! answer is worked out once.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use bytemuck::cast_slice;
use qgemm::Precision;

use crate::common::{Case, Source, reference};

/// What `work` gives, or gave for the same `question` about the same operands.
pub fn once(question: impl Hash, case: &Case, work: impl FnOnce() -> Vec<f32>) -> Vec<f32> {
    type Answers = HashMap<u64, Arc<OnceLock<Vec<f32>>>>;
    static ANSWERS: LazyLock<(RandomState, Mutex<Answers>)> = LazyLock::new(Default::default);
    let weights: [&[u8]; 4] = match &case.source {
        Source::Blocks(_, blocks) => [blocks, &[], &[], &[]],
        Source::Groups(all) => {
            [&all.codes, cast_slice(&all.scales), cast_slice(&all.zeros), cast_slice(&all.g_idx)]
        }
    };
    let kind = match &case.source {
        Source::Blocks(..) => None,
        Source::Groups(all) => Some(format!("{:?}", all.kind)),
    };
    let key = ANSWERS.0.hash_one((question, case.to_string(), kind, weights, bits(&case.x)));
    let answer = Arc::clone(ANSWERS.1.lock().unwrap().entry(key).or_default());
    answer.get_or_init(work).clone()
}

fn bits(values: &[f32]) -> &[u8] {
    cast_slice(values)
}

/// The scalar reference's Y.
pub fn reference_product(case: &Case, precision: Precision) -> Vec<f32> {
    once(precision, case, || case.run(&reference(precision)))
}

/// Runs the check of this name, unless the same `y` has already passed it for the same operands.
pub fn check_once(name: impl Hash, case: &Case, y: &[f32], check: impl FnOnce()) {
    once((name, bits(y)), case, || {
        check();
        Vec::new()
    });
}

#[track_caller]
pub fn assert_within_bound(case: &Case, y: &[f32], precision: Precision) {
    check_once(("bound", precision), case, y, || case.assert_within_bound(y, precision));
}
