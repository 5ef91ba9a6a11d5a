//! How fast a whole model would run, from the times of its products.

use std::fmt;

use bench_kit::table::Table;
use serde_json::{Value, json};

/// The products of one pass through a model.
#[derive(Clone, Copy, Default)]
pub struct Pass {
    pub tokens: usize,
    pub seconds: f64,
    /// What reading their weights from memory takes, at least.
    pub reading_seconds: f64,
}

#[derive(Default)]
pub struct Forecast {
    /// In the file: the bytes of the matrices that qgemm runs, and of the others.
    pub run_bytes: usize,
    pub other_bytes: usize,
    pub packed_bytes: usize,
    /// In a mixture: how many a token goes to, and how many there are.
    pub experts: Option<[usize; 2]>,
    pub passes: Vec<Pass>,
}

impl Forecast {
    fn share(&self) -> f64 {
        self.run_bytes as f64 / (self.run_bytes + self.other_bytes) as f64
    }

    fn memory_bytes(&self) -> usize {
        self.packed_bytes + self.other_bytes
    }

    /// Tokens a second, and the most that memory allows.
    fn rates(&self) -> impl Iterator<Item = (usize, [f64; 2])> {
        self.passes.iter().filter(|pass| pass.seconds > 0.0).map(|pass| {
            (
                pass.tokens,
                [pass.seconds, pass.reading_seconds].map(|time| pass.tokens as f64 / time),
            )
        })
    }

    pub fn json(&self) -> Value {
        let pass = |(m, [rate, limit]): (usize, [f64; 2])| json!({ "m": m, "tokens_per_s": rate, "memory_limit_tokens_per_s": limit });
        json!({
            "share": self.share(),
            "memory_bytes": self.memory_bytes(),
            "active_experts": self.experts.map(|[active, _]| active),
            "passes": self.rates().map(pass).collect::<Vec<_>>(),
        })
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Only all of them may read as 100%.
        let (share, megabytes) =
            ((100.0 * self.share()).floor(), self.memory_bytes().div_ceil(1 << 20));
        writeln!(f, "qgemm runs {share}% of the weights.")?;
        writeln!(f, "They need {megabytes} MiB of memory, besides the cache of keys and values.")?;
        if let Some([active, all]) = self.experts {
            writeln!(f, "Each token goes to {active} of {all} experts.")?;
        }
        let mut table = Table::new(&["", ">tokens a second", ">limit that memory sets"]);
        for (tokens, rates) in self.rates() {
            let phase =
                if tokens == 1 { "generating".into() } else { format!("prompt of {tokens}") };
            let [rate, limit] = rates.map(|rate| format!("{rate:.*}", usize::from(rate < 100.0)));
            table.push(&[&phase, &rate, &limit]);
        }
        if self.rates().next().is_none() {
            return Ok(());
        }
        writeln!(f, "\n{table}\n")?;
        write!(
            f,
            "That is the products alone. Attention and the rest of an engine add to their time."
        )
    }
}
