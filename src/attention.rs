//! Attention, and its two products by themselves.

use crate::kernels::Destination;
use crate::types::error::{check_dimension, check_length, invalid, unsupported};
use crate::types::{Attention, HeadProduct, Output};
use crate::{
    AttentionOptions, Element, Error, Gemm, Heads, MatMut, Precision, Report, Result,
    in_default_float_mode,
};

impl Gemm {
    /// Overwrites `y` with `softmax(scale · Q · Kᵀ + mask) · V`, for each sequence and each head of `q`.
    ///
    /// `k` and `v` are read where they lie, and scratch has a bound that their length does not change. They have the
    /// same sequences, tokens and heads, and may differ in format and size. Each of their heads serves
    /// as many consecutive heads of `q`. `y` has a row for each token of each sequence, which holds
    /// the results of all its heads.
    ///
    /// [`Precision::F32`] computes in f32 on the stored values. So does [`Precision::Int8`], except that
    /// it rounds many queries to int8 if `k` is in Q8_0, Q4_0, Q5_0 or IQ4_NL. Each has the same bits on
    /// every back end and at every thread count. The other two precisions may round all operands to bf16.
    ///
    /// What counts as many, and the order of some sums, follow the shapes,
    /// so a query's result may differ slightly in another batch, or in a cache of another capacity.
    /// A result that is not finite may be NaN or infinite.
    ///
    /// ```
    /// use qgemm::{AttentionOptions, Gemm, Heads, MatMut, f16};
    ///
    /// // Two new tokens, with four heads each, and a cache that has ten tokens of its hundred.
    /// let (q, mut y) = (vec![0.25_f32; 2 * 4 * 64], vec![0.0_f32; 2 * 4 * 64]);
    /// let (keys, values) = (vec![f16::ONE; 100 * 2 * 64], vec![f16::from_f32(3.0); 100 * 2 * 64]);
    /// let used = ..10 * 2 * 64;
    /// Gemm::new().attention(
    ///     Heads::new(&q, [1, 2, 4, 64])?,
    ///     Heads::new(&keys[used], [1, 10, 2, 64])?,
    ///     Heads::new(&values[used], [1, 10, 2, 64])?,
    ///     MatMut::new(&mut y, 2, 4 * 64)?,
    ///     AttentionOptions::new().causal(),
    /// )?;
    /// assert!((y[0] - 3.0).abs() < 1e-6);
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the shapes or the options disagree, a key is empty, scratch cannot be allocated, or an
    /// environment variable is bad (see [`Gemm::new`]). `y` is then unchanged.
    pub fn attention<Y: Element>(
        &self,
        q: Heads<'_>,
        k: Heads<'_>,
        v: Heads<'_>,
        y: MatMut<'_, Y>,
        options: AttentionOptions<'_>,
    ) -> Result<Report> {
        self.attend(&Attention { q, k, v, options }, y.erase())
    }

    /// Overwrites `y` with `factor · A · Bᵀ`, for each sequence and each head of `a`. This is
    /// `Q · Kᵀ`, for an engine that does attention by hand.
    ///
    /// A head's matrix has a row for each token. Nothing is packed or rounded. Heads are shared as in
    /// [`attention`](Self::attention), and `y` is laid out as there: each head has a value for each
    /// token of `b`.
    ///
    /// # Errors
    ///
    /// As [`attention`](Self::attention).
    pub fn matmul_heads_transposed<Y: Element>(
        &self,
        a: Heads<'_>,
        b: Heads<'_>,
        factor: f32,
        y: MatMut<'_, Y>,
    ) -> Result<Report> {
        self.multiply_heads(&HeadProduct { a, b, transposes_b: true, factor }, y.erase())
    }

    /// As [`matmul_heads_transposed`](Self::matmul_heads_transposed), but `factor · A · B`, which is the
    /// weights times V. A row of `a` has a float for each token of `b`.
    ///
    /// # Errors
    ///
    /// As [`attention`](Self::attention).
    pub fn matmul_heads<Y: Element>(
        &self,
        a: Heads<'_>,
        b: Heads<'_>,
        factor: f32,
        y: MatMut<'_, Y>,
    ) -> Result<Report> {
        self.multiply_heads(&HeadProduct { a, b, transposes_b: false, factor }, y.erase())
    }

    fn attend(&self, attention: &Attention<'_>, y: Output<'_>) -> Result<Report> {
        let Attention { q, k, v, options } = attention;
        check_sharing(["q", "k"], q, k)?;
        check_dimension("k", "values in a head", q.size, k.size)?;
        check_dimension("v", "sequences", k.sequences, v.sequences)?;
        check_dimension("v", "tokens", k.tokens, v.tokens)?;
        check_dimension("v", "heads", k.heads, v.heads)?;
        let is_empty = check_results(q, v.size, &y)?;
        in_default_float_mode(|| {
            check_options(attention)?;
            let call = self.head_call(options.precision)?;
            if is_empty {
                Ok(call.idle_report())
            } else {
                call.attend(attention, Destination::new(y))
            }
        })
    }

    fn multiply_heads(&self, product: &HeadProduct<'_>, y: Output<'_>) -> Result<Report> {
        let HeadProduct { a, b, transposes_b, .. } = product;
        check_sharing(["a", "b"], a, b)?;
        check_dimension(
            "a",
            "values in a head",
            if *transposes_b { b.size } else { b.tokens },
            a.size,
        )?;
        if !transposes_b {
            check_floats("a", a)?;
        }
        let is_empty = check_results(a, product.columns(), &y)?;
        in_default_float_mode(|| {
            let call = self.head_call(Some(Precision::F32))?;
            if is_empty {
                Ok(call.idle_report())
            } else {
                call.multiply(product, Destination::new(y))
            }
        })
    }
}

fn check_sharing(
    [name, shared_name]: [&'static str; 2],
    heads: &Heads<'_>,
    shared: &Heads<'_>,
) -> Result<()> {
    check_dimension(shared_name, "sequences", heads.sequences, shared.sequences)?;
    if shared.heads == 0 || !heads.heads.is_multiple_of(shared.heads) {
        let (own, all) = (shared.heads, heads.heads);
        return Err(invalid(
            shared_name,
            format_args!("has {own} heads, which do not divide the {all} of `{name}`"),
        ));
    }
    if shared.size == 0 {
        return Err(invalid(shared_name, format_args!("has no values in a head")));
    }
    Ok(())
}

/// Returns whether there are none.
fn check_results(q: &Heads<'_>, size: usize, y: &Output<'_>) -> Result<bool> {
    let product = |rows: usize, cols| rows.checked_mul(cols).ok_or(Error::TooLarge { rows, cols });
    check_dimension("y", "rows", product(q.sequences, q.tokens)?, y.shape.rows)?;
    check_dimension("y", "columns", product(q.heads, size)?, y.shape.cols)?;
    Ok(y.shape.rows == 0 || y.shape.cols == 0)
}

fn check_floats(argument: &'static str, heads: &Heads<'_>) -> Result<()> {
    match heads.format {
        format if format.block_len() > 1 => {
            Err(unsupported(argument, format_args!("is {format}, not floats")))
        }
        _ => Ok(()),
    }
}

fn check_options(Attention { q, k, options, .. }: &Attention<'_>) -> Result<()> {
    if let Some(scale) = options.scale.filter(|scale| !scale.is_finite()) {
        return Err(invalid("scale", format_args!("is {scale}")));
    }
    if let Some(cap) = options.soft_cap.filter(|cap| !(1e-3..=1e3).contains(cap)) {
        return Err(invalid("soft_cap", format_args!("is {cap}, not from 0.001 to 1000")));
    }
    if options.window == Some(0) {
        return Err(invalid("window", format_args!("is 0, but a query sees its own key")));
    }
    if let Some(sink) = options
        .sinks
        .into_iter()
        .flatten()
        .find(|&sink| sink.is_nan() || sink * 2.0 == f32::INFINITY)
    {
        return Err(invalid("sinks", format_args!("has {sink}")));
    }
    for (argument, values) in [("slopes", options.slopes), ("sinks", options.sinks)] {
        values.map_or(Ok(()), |values| check_length(argument, q.heads, values.len()))?;
    }
    if let Some(slope) =
        options.slopes.into_iter().flatten().find(|slope| !(*slope * 2.0).is_finite())
    {
        return Err(invalid("slopes", format_args!("has {slope}")));
    }
    if let Some(lengths) = options.lengths {
        check_length("lengths", q.sequences, lengths.len())?;
        if let Some(length) = lengths.iter().find(|&&length| length > k.tokens) {
            return Err(invalid(
                "lengths",
                format_args!("has {length}, but `k` has {} tokens", k.tokens),
            ));
        }
    }
    let Some(mask) = &options.mask else { return Ok(()) };
    check_floats("mask", mask)?;
    check_dimension("mask", "tokens", q.tokens, mask.tokens)?;
    check_dimension("mask", "values in a head", k.tokens, mask.size)?;
    for (what, own, all) in
        [("sequences", mask.sequences, q.sequences), ("heads", mask.heads, q.heads)]
    {
        if !all.is_multiple_of(own) {
            return Err(invalid(
                "mask",
                format_args!("has {own} {what}, which do not divide the {all} of `q`"),
            ));
        }
    }
    Ok(())
}
