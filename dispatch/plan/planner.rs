//! The one planner. A plain product, several products and a mixture all become a list of
//! [`Product`]s, whose tasks go into one queue.
//!
//! A call is planned a *chunk* of rows at a time, which bounds its scratch however large M is.

use std::cell::OnceCell;
use std::ops::Range;

use super::blocking::{self, Load, Team};
use super::routes::Routes;
use super::{Grids, Selector, Target};
use crate::kernels::Kernel;
use crate::quant::{LINE_BYTES, Layout, PANEL_COLUMNS, PackedWeights, Panels};
use crate::types::memory::clear_for;
use crate::types::{Report, Result, Routing};

const LINE_WORDS: usize = LINE_BYTES / size_of::<u32>();

/// Values of Y in a task that sums a mixture's results.
const MIXING_TASK_VALUES: usize = 16384;

/// What planning needs of a call, besides its targets.
pub(crate) struct Problem<'a> {
    pub x_rows: usize,
    /// If it is set, the only target holds the experts.
    pub routing: Option<Routing<'a>>,
    pub selector: Selector,
    pub most_workers: &'a dyn Fn() -> usize,
    /// That is asked at most once, so that a chunk is cut in the same way each time.
    pub known_workers: OnceCell<usize>,
}

/// What there is to do in one chunk. It borrows nothing, so its memory is kept between calls.
#[derive(Default)]
pub(crate) struct Plan {
    /// Rows of X, or a mixture's tokens.
    pub chunk: Range<usize>,
    pub products: Vec<Product>,
    pub prepared: Vec<PreparedX>,
    pub team: Team,
    /// A grid for each product.
    pub tasks: Grids,
    /// The scratch for all of `prepared`.
    pub x_lines: usize,
    /// What each worker needs for its kernels, and for each result that waits for its post-ops.
    pub kernel_lines: usize,
    pub staging_lines: usize,
    /// Only a mixture has these. Its last pass goes from the experts' results to Y.
    pub routes: Routes,
    pub mixing_tasks: Grids,
    pub mixing_workers: usize,
}

/// Some rows of X times one target's weights, or one expert's, and their gate.
pub(crate) struct Product {
    pub weights: Operand,
    /// The places in [`Plan::prepared`] of the X for the weights, and for the gate.
    pub x: usize,
    pub gate_x: Option<usize>,
    load: Load,
}

/// Finds one matrix among the targets.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub target: usize,
    pub expert: usize,
    pub is_gate: bool,
}

/// Rows of X in the order and the precision that one kernel reads. Weights that read X alike share it.
pub(crate) struct PreparedX {
    pub kernel: &'static Kernel,
    /// The first matrix that reads it.
    pub reader: Operand,
    pub rows: Range<usize>,
    pub row_words: usize,
    /// For the outliers of a row. The lists follow the last row.
    pub list_words: usize,
    /// Where it starts in the scratch, in words.
    pub start: usize,
}

impl Problem<'_> {
    /// The rows that are cut into chunks.
    pub fn rows(&self) -> usize {
        self.routing.map_or(self.x_rows, |routing| routing.ids.rows())
    }
}

impl Plan {
    /// Plans the chunk that starts at row `first`. It allocates only for a larger problem than before.
    pub fn make(
        &mut self,
        problem: &Problem<'_>,
        targets: &[Target<'_>],
        first: usize,
    ) -> Result<()> {
        self.choose(problem, targets, first)?;
        self.cut(problem, targets)
    }

    /// The first half of [`make`](Self::make): the chunk, its products, their kernels and the team.
    pub fn choose(
        &mut self,
        problem: &Problem<'_>,
        targets: &[Target<'_>],
        first: usize,
    ) -> Result<()> {
        let most = if problem.routing.is_some() { targets[0].weights.len() } else { targets.len() };
        self.tasks.clear_for(most)?;
        clear_for(&mut self.products, most)?;
        clear_for(&mut self.prepared, most.saturating_mul(2))?;
        match &problem.routing {
            None => self.add_targets(problem, targets, first),
            Some(routing) => self.add_experts(problem, routing, targets, first)?,
        }
        let mut load = Load::default();
        for x in &self.prepared {
            load = load + Load::preparing(x.rows.len(), x.reader.of(targets).k());
        }
        for product in &mut self.products {
            let load_of = |x: usize, operand: Operand| {
                let PreparedX { kernel, rows, .. } = &self.prepared[x];
                let weights = operand.of(targets).panels();
                Load::multiplying(
                    kernel,
                    problem.selector.tuning.blocking(kernel, &weights),
                    rows.len(),
                    weights,
                )
            };
            let gate = product.gate_x.map(|x| load_of(x, product.weights.gate()));
            product.load = load_of(product.x, product.weights) + gate.unwrap_or_default();
            load = load + product.load;
        }
        self.team = Team::new(load, &|| *problem.known_workers.get_or_init(problem.most_workers));
        Ok(())
    }

    /// It has the kernel of the first target, or of the first of the busiest experts.
    pub fn report(&self, problem: &Problem<'_>, targets: &[Target<'_>]) -> Report {
        let busiest = self.prepared.iter().rev().max_by_key(|x| x.rows.len());
        let idle = || problem.selector.select(targets[0].weights[0].panels().layout, 0);
        Report { kernel: &busiest.map_or_else(idle, |x| x.kernel).info, threads: self.team.workers }
    }

    /// Every target gets every row. The kernels suit all of M, so that each chunk has the same.
    fn add_targets(&mut self, problem: &Problem<'_>, targets: &[Target<'_>], first: usize) {
        let m = problem.x_rows;
        for target in 0..targets.len() {
            self.add(problem, targets, Operand { target, expert: 0, is_gate: false }, 0..m);
        }
        let words =
            self.prepared.iter().map(|x| x.row_words + x.list_words).fold(0, usize::saturating_add);
        let rows = blocking::chunk_rows(m, words, self.prepared[0].kernel);
        self.chunk = first..m.min(first.saturating_add(rows));
        self.prepared.iter_mut().for_each(|x| x.rows = self.chunk.clone());
    }

    /// Each expert gets the slots that name it, and the kernel that suits so many.
    fn add_experts(
        &mut self,
        problem: &Problem<'_>,
        routing: &Routing<'_>,
        targets: &[Target<'_>],
        first: usize,
    ) -> Result<()> {
        let Target { weights: experts, options, .. } = &targets[0];
        // No prepared row is much larger than one of floats.
        let copies = 1 + usize::from(options.gates.is_some());
        let slot_words = experts[0].k().saturating_mul(copies).saturating_add(experts[0].n());
        let tokens =
            blocking::chunk_tokens(problem.rows(), routing.ids.cols().saturating_mul(slot_words));
        self.chunk = first..problem.rows().min(first.saturating_add(tokens));
        self.routes.sort(routing, self.chunk.clone(), experts.len(), problem.x_rows)?;
        let mut start = 0;
        for expert in 0..experts.len() {
            let end = self.routes.ends[expert];
            if end > start {
                self.add(
                    problem,
                    targets,
                    Operand { target: 0, expert, is_gate: false },
                    start..end,
                );
            }
            start = end;
        }
        Ok(())
    }

    /// Products must be added by target and then by row.
    fn add(
        &mut self,
        problem: &Problem<'_>,
        targets: &[Target<'_>],
        weights: Operand,
        rows: Range<usize>,
    ) {
        let mut x_for = |reader: Operand| {
            let panels = reader.of(targets).panels();
            let shared = (self.prepared.iter().enumerate().rev())
                .take_while(|(_, x)| x.rows == rows)
                .find(|(_, x)| read_alike(x.reader.of(targets).panels(), panels));
            shared.map(|(place, _)| place).unwrap_or_else(|| {
                let kernel = problem.selector.select(panels.layout, rows.len());
                // Without any blocks no kernel runs, and tile kernels would still ask for padding.
                let [row_words, list_words] = if panels.blocks == 0 {
                    [0, 0]
                } else {
                    [(kernel.row_words)(panels.layout, panels.blocks), kernel.list_words(&panels)]
                };
                self.prepared.push(PreparedX {
                    kernel,
                    reader,
                    rows: rows.clone(),
                    row_words,
                    list_words,
                    start: 0,
                });
                self.prepared.len() - 1
            })
        };
        let x = x_for(weights);
        let gate_x = targets[weights.target].options.gates.map(|_| x_for(weights.gate()));
        self.products.push(Product { weights, x, gate_x, load: Load::default() });
    }

    /// The second half of [`make`](Self::make): the tasks, and the scratch that they need.
    fn cut(&mut self, problem: &Problem<'_>, targets: &[Target<'_>]) -> Result<()> {
        let (tuning, mut words) = (problem.selector.tuning, 0);
        for x in &mut self.prepared {
            x.start = words;
            words = x.end();
        }
        (self.x_lines, self.kernel_lines, self.staging_lines) = (words / LINE_WORDS, 0, 0);

        for (index, product) in self.products.iter().enumerate() {
            let (x, gate_x) =
                (&self.prepared[product.x], &self.prepared[product.gate_x.unwrap_or(product.x)]);
            let (target, n) = (product.weights.target, product.weights.of(targets).n());
            // A task must start at the edge of a span for both kernels.
            let row_unit = common_multiple(x.kernel.span, gate_x.kernel.span);
            let whole = [x.rows.len().max(1), n.div_ceil(PANEL_COLUMNS)];
            let size @ [rows, panels] = self.team.task_size(
                product.load,
                x.kernel,
                tuning.blocking(x.kernel, &product.weights.of(targets).panels()),
                row_unit,
                whole,
            );
            let is_last = index + 1 == self.products.len();
            let tail = is_last.then(|| self.team.tail_split(size, x.kernel, row_unit)).flatten();
            self.tasks.push(target, x.rows.clone(), n, [rows, panels * PANEL_COLUMNS], tail);
            for PreparedX { kernel, reader, .. } in [x, gate_x] {
                let (weights, params) = (reader.of(targets).panels(), tuning.params(kernel, rows));
                self.kernel_lines =
                    self.kernel_lines.max(kernel.scratch_for(&weights, params, rows, panels));
            }
            if targets[target].options.has_post_ops() {
                self.staging_lines = self.staging_lines.max(rows * panels);
            }
        }
        problem.routing.map_or(Ok(()), |routing| self.cut_mixing(routing, targets[0].y.columns()))
    }

    fn cut_mixing(&mut self, routing: Routing<'_>, n: usize) -> Result<()> {
        let each = if routing.weights.is_some() { 1 } else { routing.ids.cols() };
        let (rows, width) = (self.chunk.start * each..self.chunk.end * each, n.max(1));
        self.mixing_tasks.clear_for(1)?;
        self.mixing_tasks.push(0, rows, n, [MIXING_TASK_VALUES.div_ceil(width), width], None);
        let workers = blocking::workers_for_values(
            self.routes.places.len().saturating_mul(n),
            self.team.workers,
        );
        self.mixing_workers = workers.min(self.mixing_tasks.tasks()).max(1);
        Ok(())
    }
}

impl Operand {
    pub fn of<'a>(self, targets: &[Target<'a>]) -> &'a PackedWeights {
        let target = &targets[self.target];
        &target.options.gates.filter(|_| self.is_gate).unwrap_or(target.weights)[self.expert]
    }

    pub fn gate(self) -> Self {
        Self { is_gate: true, ..self }
    }
}

impl PreparedX {
    /// The words of so many of its rows.
    pub fn words(&self, rows: usize) -> usize {
        rows.next_multiple_of(self.kernel.row_unit) * self.row_words
    }

    /// Where the list of one of its rows starts.
    pub fn list(&self, row: usize) -> usize {
        self.start + self.words(self.rows.len()) + (row - self.rows.start) * self.list_words
    }

    /// Where the next one starts.
    pub fn end(&self) -> usize {
        self.list(self.rows.end).next_multiple_of(LINE_WORDS)
    }
}

fn read_alike(a: Panels<'_>, b: Panels<'_>) -> bool {
    (Layout { factor: b.layout.factor, ..a.layout }, a.blocks, a.order)
        == (b.layout, b.blocks, b.order)
}

fn common_multiple(a: usize, b: usize) -> usize {
    (1..b)
        .map(|times| times * a)
        .find(|multiple| a == b || multiple.is_multiple_of(b))
        .unwrap_or(a * b)
}
