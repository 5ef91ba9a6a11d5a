//! From floats to packed weights, on all threads.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use qgemm::woq::{Dtype, Layer, Quantizer, Scheme, Tensor};
use qgemm::{Element, Executor, Format, MatRef, PackedWeights};

use crate::error::{Result, value_error, with_capacity};

/// Rows that a worker rounds at a time.
const TASK_ROWS: usize = 64;

#[derive(Clone, Copy)]
pub enum Recipe {
    Blocks(Format),
    Groups { scheme: Scheme, is_asymmetric: bool },
}

impl Recipe {
    /// A `group_size` of −1 is all of K.
    pub fn new(format: &str, group_size: Option<isize>, is_asymmetric: bool) -> Result<Self> {
        let format = format.to_ascii_lowercase();
        let (scheme, usual_size) =
            match (format.strip_prefix("int").map(str::parse), format.as_str()) {
                (Some(Ok(bits)), _) => (Scheme::int(bits)?, 128),
                (_, "nf4") => (Scheme::NF4, 64),
                (_, "fp8") => (Scheme::FP8, 128),
                _ if group_size.is_some() || is_asymmetric => {
                    return Err(value_error(format!(
                        "{format} takes no `group_size` or `asymmetric`"
                    )));
                }
                _ => {
                    let blocks = format.parse().map(Self::Blocks);
                    return blocks.map_err(|error| {
                        value_error(format!("{error}, int2 to int6, int8, nf4, fp8"))
                    });
                }
            };
        let scheme = match group_size.unwrap_or(usual_size) {
            -1 => scheme,
            size => scheme.with_group_size(size.max(0) as usize)?,
        };
        Ok(Self::Groups { scheme, is_asymmetric })
    }

    /// The blocks, or the codes, scales and zero points.
    fn round<T: Element>(self, rows: MatRef<'_, T>) -> qgemm::Result<[Vec<u8>; 3]> {
        match self {
            Self::Blocks(format) => Ok([format.quantize(rows)?, Vec::new(), Vec::new()]),
            Self::Groups { scheme, is_asymmetric } => {
                let all = Quantizer::new(scheme).asymmetric(is_asymmetric).quantize(rows)?;
                Ok([all.codes(), all.scales(), all.zero_points().unwrap_or_default()]
                    .map(Vec::from))
            }
        }
    }

    pub fn pack<T: Element>(
        self,
        gemm: &qgemm::Gemm,
        executor: &dyn Executor,
        values: &[T],
        [n, k]: [usize; 2],
    ) -> Result<PackedWeights> {
        let whole = || MatRef::new(values, n, k).and_then(|rows| self.round(rows));
        let tasks: Vec<_> =
            values.chunks((TASK_ROWS * k).max(1)).map(|task| (task, Mutex::new(None))).collect();
        let (next, workers) = (AtomicUsize::new(0), executor.workers().min(tasks.len()));
        let job = |_| {
            while let Some((task, out)) = tasks.get(next.fetch_add(1, Relaxed)) {
                let rounded =
                    MatRef::new(task, task.len() / k, k).and_then(|rows| self.round(rows));
                *out.lock().expect("each task has its own") = rounded.ok();
            }
        };
        if workers > 1 {
            executor.run(workers, &job);
        }
        job(0);
        let parts: Option<Vec<_>> =
            tasks.into_iter().map(|(_, out)| out.into_inner().ok()?).collect();
        let [codes, scales, zero_points] = match parts.filter(|parts| !parts.is_empty()) {
            Some(parts) => [join(&parts, 0)?, join(&parts, 1)?, join(&parts, 2)?],
            // An error names its row in the whole matrix.
            None => whole()?,
        };
        Ok(match self {
            Self::Blocks(format) => gemm.pack_blocks(format, &codes, n, k, None),
            Self::Groups { scheme, is_asymmetric } => {
                let bytes = |bytes| Tensor::new(Dtype::U8, &[<[u8]>::len(bytes)], bytes);
                let scales = Tensor::new(Dtype::F16, &[scales.len() / 2], &scales);
                let zero_points = is_asymmetric.then(|| bytes(&zero_points));
                gemm.pack_woq(&Layer::new(scheme, n, k, bytes(&codes), scales, zero_points)?, None)
            }
        }?)
    }
}

fn join(parts: &[[Vec<u8>; 3]], which: usize) -> Result<Vec<u8>> {
    let mut all = with_capacity(parts.iter().map(|part| part[which].len()).sum())?;
    parts.iter().for_each(|part| all.extend(&part[which]));
    Ok(all)
}
