//! How a summary prints.

use std::fmt::{self, Display};
use std::time::Duration;

use super::{Phase, Speed, Summary};

/// A model has hundreds of labels, and the slowest few tell the story.
const MOST_PRODUCTS: usize = 20;

const LEGEND: &str = "\
tasks       The rectangles of Y that a thread computed.
taken over  Those beyond its even share, which came from slower or later threads.
quantize    Putting X in the order and the precision that the kernel reads.
scheduling  Planning, waking workers and taking tasks.
wait        The caller had finished, and other workers had not.
idle        Asleep, spinning, or in code that has no range.
GOPS, GB/s  2·M·N·K, and the bytes of the weights, in billions a second.
ceiling     The most that these threads can multiply in registers, or read from memory.
            Weights that are still in a cache can be read at over 100% of it.
imbalance   How much longer a product's busiest worker computed than its average one.";

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.threads.is_empty() {
            write!(f, "Nothing was recorded.")?;
        } else {
            write_table(f, self.thread_rows())?;
            if !self.products.is_empty() {
                writeln!(f)?;
                write_table(f, self.product_rows())?;
            }
            write!(
                f,
                "\nOver {:.1?}. Scheduling: {:.0?} a task, {:.2}% of compute.",
                self.span,
                self.scheduling_per_task(),
                100.0 * self.scheduling_ratio()
            )?;
        }
        if let Some(imbalance) = self.imbalance {
            write!(f, " Imbalance: {}.", percent(imbalance))?;
        }
        if !self.threads.is_empty() {
            write!(f, "\n\n{LEGEND}")?;
        }
        if self.dropped > 0 {
            write!(f, "\nINCOMPLETE: {} ranges and marks did not fit the recorder.", self.dropped)?;
        }
        Ok(())
    }
}

impl Summary {
    fn thread_rows(&self) -> Vec<Vec<String>> {
        use Phase::{Compute, Pack, Product, Quantize, User, Wait};
        let is_used = |&phase: &_| self.threads.iter().any(|thread| !thread.time(phase).is_zero());
        let phases = [Compute, Quantize, Product, Wait, Pack, User].into_iter().filter(is_used);
        let names =
            phases.clone().map(|phase| if phase == Product { "scheduling" } else { phase.name() });
        let headings = ["thread", "tasks", "taken over"].into_iter().chain(names).chain(["idle"]);
        let mut rows = vec![headings.map(String::from).collect()];
        for thread in &self.threads {
            let mut row = vec![
                thread.name.clone(),
                thread.tasks.to_string(),
                percent(thread.share_taken_over()),
            ];
            let times = phases.clone().map(|phase| thread.time(phase)).chain([thread.idle()]);
            row.extend(times.map(|time| time_and_share(time, thread.share_of(time))));
            rows.push(row);
        }
        rows
    }

    fn product_rows(&self) -> Vec<Vec<String>> {
        let total = self.speed();
        let row = |name: String, threads: String, speed: Speed| {
            let share = speed.time.div_duration_f64(total.time.max(Duration::from_nanos(1)));
            vec![
                name,
                threads,
                speed.calls.to_string(),
                time_and_share(speed.time, share),
                format!("{:.1}", speed.gops()),
                of_ceiling(speed.gops(), speed.ceiling_gops()),
                format!("{:.1}", speed.gb_per_s()),
                of_ceiling(speed.gb_per_s(), speed.ceiling_gb_per_s()),
            ]
        };
        let headings =
            ["product", "threads", "calls", "time", "GOPS", "of ceiling", "GB/s", "of ceiling"];
        let mut rows = vec![headings.map(String::from).into()];
        let (shown, others) = self.products.split_at(self.products.len().min(MOST_PRODUCTS));
        for kind in shown {
            let threads = kind.first.report().threads().to_string();
            rows.push(row(kind.first.to_string(), threads, kind.speed));
        }
        if let Some(speed) = others.iter().map(|kind| kind.speed).reduce(Speed::plus) {
            rows.push(row(format!("{} others", others.len()), String::new(), speed));
        }
        if shown.len() > 1 {
            rows.push(row("all".into(), String::new(), total));
        }
        rows
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn time_and_share(time: Duration, share: f64) -> String {
    if time.is_zero() { "-".into() } else { format!("{time:.1?} {:>4}", percent(share)) }
}

fn of_ceiling(speed: f64, ceiling: Option<f64>) -> String {
    let ceiling = ceiling.filter(|&ceiling| ceiling > 0.0);
    ceiling.map_or("-".into(), |ceiling| format!("{} of {ceiling:.0}", percent(speed / ceiling)))
}

/// The first column has names, which must not break the line or drive the terminal.
fn write_table(f: &mut fmt::Formatter<'_>, rows: Vec<Vec<String>>) -> fmt::Result {
    // The most that a format string can pad to is 65,535.
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count().min(200)).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    for row in &rows {
        write!(f, "{:<1$}", row[0].replace(char::is_control, " "), widths[0])?;
        for (cell, &width) in row.iter().zip(&widths).skip(1) {
            write!(f, "  {cell:>width$}")?;
        }
        writeln!(f)?;
    }
    Ok(())
}
