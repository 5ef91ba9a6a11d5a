//! Which values of X are outliers, and their products.

use super::powers::read;
use crate::kernels::outliers::{Outliers, RATIO, most_in};
use crate::quant::MAX_BLOCK_LEN;

/// Any greater magnitude in this block is an outlier.
pub(super) fn outlier_limit(values: &[f32]) -> f32 {
    if values.iter().any(|value| !value.is_finite()) {
        return f32::INFINITY;
    }
    let magnitudes = &mut [0.0; MAX_BLOCK_LEN][..values.len()];
    magnitudes.iter_mut().zip(values).for_each(|(out, value)| *out = value.abs());
    RATIO * *magnitudes.select_nth_unstable_by(most_in(values.len()), |a, b| b.total_cmp(a)).1
}

/// Adds the products of a column and each row's outliers to that row's sum.
pub(super) fn add_outliers(outliers: &Outliers<'_>, column: usize, sums: &mut [f32]) {
    let weights = &outliers.weights;
    for index in 0..weights.blocks {
        let mut decoded = None;
        for (row, sum) in sums.iter_mut().enumerate() {
            let list = outliers.of_row(row);
            let start = list.partition_point(|outlier| (outlier.spot.block as usize) < index);
            for outlier in
                list[start..].iter().take_while(|outlier| outlier.spot.block as usize == index)
            {
                let (values, gain) = decoded.get_or_insert_with(|| {
                    let (block, gain) = read(weights, column, index);
                    (weights.values(&block), gain)
                });
                *sum = (outlier.value * *gain).mul_add(values[outlier.spot.place as usize], *sum);
            }
        }
    }
}
