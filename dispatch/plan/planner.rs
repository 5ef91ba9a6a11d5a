//! The one planner. A plain product, several products and a mixture all become a list of
//! [`Product`]s, each with its tasks.
//!
//! A call is planned a *chunk* of rows at a time, which bounds its scratch however large M is.

use std::cell::OnceCell;
use std::ops::Range;

use super::blocking::{self, Load, Team};
use super::prepared::LINE_WORDS;
use super::{Grids, LARGE_TEAM, MOST_NODES, Operand, PreparedX, Routes, Selector, Target};
use crate::quant::{Experts, Home, Layout, PANEL_COLUMNS, Panels, Weights};
use crate::types::memory::clear_for;
use crate::types::{Report, Result, Routing};

/// Values of Y in a task that sums a mixture's results.
const MIXING_TASK_VALUES: usize = 16384;

/// What planning needs of a call, besides its targets.
pub(crate) struct Problem<'a> {
    pub x_rows: usize,
    /// If it is set, the first target holds the experts, and any second multiplies their results.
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
    /// The scratch for all of `prepared`. Either all workers share it, or each has its own.
    pub x_lines: usize,
    pub own_x_lines: usize,
    /// What each worker needs for its kernels, and for each result that waits for its post-ops.
    pub kernel_lines: usize,
    pub staging_lines: usize,
    /// Only a mixture has these. Its last pass goes from the experts' results to Y.
    pub routes: Routes,
    /// Those that have rows. Each target has a product for each.
    pub experts: usize,
    pub mixing_tasks: Grids,
    pub mixing_workers: usize,
}

/// Some rows of X times one target's weights, or one expert's, and their gate.
pub(crate) struct Product {
    pub weights: Operand,
    /// The places in [`Plan::prepared`] of the X for the weights, and for the gate.
    pub x: usize,
    pub gate_x: Option<usize>,
    /// In a mixture's first target: the tasks in all the stages of its expert.
    pub pipeline_tasks: usize,
    load: Load,
}

/// Tasks of one expert that may run at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Of this place in [`Plan::prepared`].
    Prepare(usize),
    /// Of this place in [`Plan::products`].
    Multiply(usize),
}

impl Product {
    /// Its places in [`Plan::prepared`], each once.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        [Some(self.x), self.gate_x.filter(|&x| x != self.x)].into_iter().flatten()
    }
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
        let most = targets.len().saturating_mul(targets[0].weights.len());
        self.experts = 0;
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
                let weights = operand.of(targets);
                let blocking = problem.selector.tuning.blocking(kernel, weights);
                Load::multiplying(kernel, blocking, rows.len(), weights.panels())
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
        let idle = || problem.selector.select(targets[0].weights.first().description.layout, 0);
        Report { kernel: &busiest.map_or_else(idle, |x| x.kernel).info, threads: self.team.workers }
    }

    /// The stages of one of a mixture's [`experts`](Self::experts), each with its number of tasks.
    pub fn stages(&self, expert: usize) -> impl Iterator<Item = (Stage, usize)> {
        (expert..self.products.len()).step_by(self.experts).flat_map(move |product| {
            let preparing = |x: usize| (Stage::Prepare(x), self.prepared[x].tasks());
            let multiplying = (Stage::Multiply(product), self.tasks.numbers(product).len());
            self.products[product].inputs().map(preparing).chain([multiplying])
        })
    }

    /// Whether it meets the caller's X, and not results.
    pub fn reads_x(&self, operand: Operand) -> bool {
        self.experts == 0 || operand.target == 0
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
        let (mut slot_words, mut bytes) = (0_usize, 0_usize);
        for Target { weights, options, .. } in targets {
            let (first, gate) = (weights.first(), options.gates.map(Experts::first));
            // The first expert stands for all.
            let own_gate = gate.filter(|gate| !read_alike(gate.panels(), first.panels()));
            for panels in [Some(first), own_gate].into_iter().flatten().map(Weights::panels) {
                let kernel = problem.selector.select(panels.layout, problem.rows());
                let words =
                    (kernel.row_words)(panels.layout, panels.blocks) + kernel.list_words(&panels);
                slot_words = slot_words.saturating_add(words);
            }
            slot_words = slot_words.saturating_add(first.n());
            let each = first.packed_bytes() + gate.map_or(0, Weights::packed_bytes);
            bytes = bytes.saturating_add(each.saturating_mul(weights.len()));
        }
        let token_words = slot_words.saturating_mul(routing.ids.cols());
        let tokens = blocking::chunk_tokens(problem.rows(), token_words, bytes);
        self.chunk = first..problem.rows().min(first.saturating_add(tokens));
        self.routes.sort(routing, self.chunk.clone(), targets[0].weights, problem.x_rows)?;
        for target in 0..targets.len() {
            let mut start = 0;
            for expert in 0..self.routes.ends.len() {
                let rows = start..self.routes.ends[expert];
                start = rows.end;
                if !rows.is_empty() {
                    self.add(problem, targets, Operand { target, expert, is_gate: false }, rows);
                }
            }
        }
        self.experts = self.products.len() / targets.len();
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
            let has_same_rows = |x: &PreparedX| {
                x.rows == rows && (problem.routing.is_none() || x.reader.target == reader.target)
            };
            let shared = (self.prepared.iter().enumerate().rev())
                .take_while(|(_, x)| has_same_rows(x))
                .find(|(_, x)| read_alike(x.reader.of(targets).panels(), panels));
            shared.map(|(place, _)| place).unwrap_or_else(|| {
                let kernel = problem.selector.select(panels.layout, rows.len());
                self.prepared.push(PreparedX::new(kernel, reader, &panels, rows.clone()));
                self.prepared.len() - 1
            })
        };
        let x = x_for(weights);
        let gate_x = targets[weights.target].options.gates.map(|_| x_for(weights.gate()));
        self.products.push(Product {
            weights,
            x,
            gate_x,
            pipeline_tasks: 0,
            load: Load::default(),
        });
    }

    /// The second half of [`make`](Self::make): the tasks, and the scratch that they need.
    fn cut(&mut self, problem: &Problem<'_>, targets: &[Target<'_>]) -> Result<()> {
        let (tuning, mut words) = (problem.selector.tuning, 0);
        for x in &mut self.prepared {
            x.start = words;
            words = x.end();
        }
        // Rather than wait for one worker to prepare a small X, a large team all do.
        let Team { workers, preparers, .. } = self.team;
        let is_own = workers >= LARGE_TEAM && preparers == 1 && problem.routing.is_none();
        (self.x_lines, self.own_x_lines) =
            if is_own { (0, words / LINE_WORDS) } else { (words / LINE_WORDS, 0) };
        (self.kernel_lines, self.staging_lines) = (0, 0);
        let nodes = targets.iter().find_map(|target| match target.weights.first().home {
            Home::Spread(nodes @ ..=MOST_NODES) if workers > 1 && self.experts == 0 => Some(nodes),
            _ => None,
        });
        let nodes = nodes.unwrap_or(1);
        self.tasks.clear_for(self.products.len(), nodes)?;

        for (index, product) in self.products.iter().enumerate() {
            let (x, gate_x) =
                (&self.prepared[product.x], &self.prepared[product.gate_x.unwrap_or(product.x)]);
            let (target, weights) = (product.weights.target, product.weights.of(targets));
            // A task must start at the edge of a span for both kernels.
            let row_unit = common_multiple(x.kernel.span, gate_x.kernel.span);
            let whole = [x.rows.len().max(1), weights.n().div_ceil(PANEL_COLUMNS).div_ceil(nodes)];
            let wanted = self.team.tasks_for(product.load, self.experts).div_ceil(nodes);
            let blocking = tuning.blocking(x.kernel, weights);
            let size @ [rows, panels] =
                self.team.task_size(wanted, x.kernel, blocking, row_unit, whole);
            let is_last = index + 1 == self.products.len() && self.experts == 0;
            let tail = is_last.then(|| self.team.tail_split(size, x.kernel, row_unit, nodes));
            let task = [rows, panels * PANEL_COLUMNS];
            self.tasks.push(target, x.rows.clone(), weights.n(), task, tail.flatten());
            for (kernel, operand) in
                [(x.kernel, product.weights), (gate_x.kernel, product.weights.gate())]
            {
                let (weights, params) = (operand.of(targets), tuning.params(kernel, rows));
                let (all, is_borrowed) = (weights.panels(), weights.borrowed().is_some());
                let packed =
                    if is_borrowed { kernel.panels_at_once(&all, rows).min(panels) } else { 0 };
                let lines =
                    kernel.scratch_for(&all, params, rows, panels) + packed * all.panel_lines();
                self.kernel_lines = self.kernel_lines.max(lines);
            }
            if targets[target].options.has_post_ops() {
                self.staging_lines = self.staging_lines.max(rows * panels);
            }
        }
        for expert in 0..self.experts {
            self.products[expert].pipeline_tasks =
                self.stages(expert).map(|(_, tasks)| tasks).sum();
        }
        let n = targets[targets.len() - 1].y.columns();
        problem.routing.map_or(Ok(()), |routing| self.cut_mixing(routing, n))
    }

    fn cut_mixing(&mut self, routing: Routing<'_>, n: usize) -> Result<()> {
        let each = if routing.weights.is_some() { 1 } else { routing.ids.cols() };
        let (rows, width) = (self.chunk.start * each..self.chunk.end * each, n.max(1));
        self.mixing_tasks.clear_for(1, 1)?;
        self.mixing_tasks.push(0, rows, n, [MIXING_TASK_VALUES.div_ceil(width), width], None);
        let workers = blocking::workers_for_values(
            self.routes.places.len().saturating_mul(n),
            self.team.workers,
        );
        self.mixing_workers = workers.min(self.mixing_tasks.tasks()).max(1);
        Ok(())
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
