//! What there is to do in one slab. It borrows nothing, so its memory is kept between calls.
//!
//! A *term* is some rows of X times one target's weights, or one expert's, and their gate. A *form*
//! is those rows as one kernel reads them. Weights that read X alike share a form.

use std::ops::Range;

use super::Selector;
use super::parts::Grids;
use super::plan::{self, Load, Team};
use crate::error::clear_for;
use crate::kernels::{Kernel, Tile};
use crate::quant::{LINE_BYTES, PANEL_COLUMNS, Panels};
use crate::{PackedWeights, Result, Target};

const LINE_WORDS: usize = LINE_BYTES / size_of::<u32>();

#[derive(Default)]
pub(super) struct Schedule {
    pub terms: Vec<Term>,
    pub forms: Vec<Form>,
    /// One for each term.
    pub grids: Grids,
    pub team: Team,
    /// What all forms take.
    pub activation_lines: usize,
    /// What each worker needs for its kernels, and for each product that it has yet to finish.
    pub kernel_lines: usize,
    pub staging_lines: usize,
}

/// Finds one matrix among the targets.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub target: usize,
    pub expert: usize,
    pub is_gate: bool,
}

pub(super) struct Term {
    pub weights: Operand,
    /// The form of X for the weights, and for the gate.
    pub form: usize,
    pub gate_form: Option<usize>,
    load: Load,
}

pub(super) struct Form {
    pub kernel: &'static Kernel,
    /// The first matrix that reads it.
    pub reader: Operand,
    pub rows: Range<usize>,
    pub row_words: usize,
    /// Where it is among the prepared words.
    pub start: usize,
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

impl Form {
    /// The words of so many of its rows.
    pub fn words(&self, rows: usize) -> usize {
        rows.next_multiple_of(self.kernel.row_unit) * self.row_words
    }

    /// Where the next form starts.
    pub fn end(&self) -> usize {
        (self.start + self.words(self.rows.len())).next_multiple_of(LINE_WORDS)
    }
}

impl Schedule {
    pub fn clear_for(&mut self, terms: usize) -> Result<()> {
        clear_for(&mut self.terms, terms)?;
        clear_for(&mut self.forms, terms.saturating_mul(2))?;
        self.grids.clear_for(terms)
    }

    /// Adds a term, with the kernels that suit its rows. Terms go by target and then by row.
    pub fn push(
        &mut self,
        targets: &[Target<'_>],
        weights: Operand,
        rows: Range<usize>,
        selector: &Selector,
    ) {
        let mut form_for = |reader: Operand| {
            let panels = reader.of(targets).panels();
            let alike = self
                .forms
                .iter()
                .enumerate()
                .rev()
                .take_while(|(_, form)| form.rows == rows)
                .find(|(_, form)| read_alike(form.reader.of(targets).panels(), panels));
            alike.map(|(index, _)| index).unwrap_or_else(|| {
                let kernel = selector.select(panels.layout, rows.len());
                // Where K is zero no kernel runs, and tile kernels would still ask for padding.
                let row_words = if panels.k == 0 {
                    0
                } else {
                    (kernel.row_words)(panels.layout, panels.blocks)
                };
                self.forms.push(Form { kernel, reader, rows: rows.clone(), row_words, start: 0 });
                self.forms.len() - 1
            })
        };
        let form = form_for(weights);
        let gate_form = targets[weights.target].options.gates.map(|_| form_for(weights.gate()));
        self.terms.push(Term { weights, form, gate_form, load: Load::default() });
    }

    /// For terms that all have the same `m` rows: how many of them a slab holds.
    pub fn slab_rows(&self, m: usize) -> usize {
        let words = self.forms.iter().map(|form| form.row_words).fold(0, usize::saturating_add);
        plan::slab_rows(m, words, self.forms[0].kernel)
    }

    /// Moves every term to these rows.
    pub fn move_to(&mut self, rows: Range<usize>) {
        self.forms.iter_mut().for_each(|form| form.rows = rows.clone());
    }

    /// [`move_to`](Self::move_to), once it is cut, for no more rows than before. The tasks keep
    /// their size, so they need no more memory.
    pub fn shift_to(&mut self, rows: Range<usize>) {
        self.move_to(rows.clone());
        self.place_forms();
        self.grids.move_to(rows);
    }

    fn place_forms(&mut self) {
        let mut words = 0;
        for form in &mut self.forms {
            form.start = words;
            words = form.end();
        }
        self.activation_lines = words / LINE_WORDS;
    }

    /// Places the forms, chooses the team, and cuts each term into tasks.
    pub fn cut(&mut self, targets: &[Target<'_>], most_workers: &dyn Fn() -> usize) {
        self.place_forms();
        let mut load = Load::default();
        for form in &self.forms {
            load = load + Load::preparing(form.rows.len(), form.reader.of(targets).k());
        }
        for term in &mut self.terms {
            let load_of = |form: usize, operand: Operand| {
                let Form { kernel, rows, .. } = &self.forms[form];
                Load::multiplying(kernel, rows.len(), operand.of(targets).panels())
            };
            let gate = term.gate_form.map(|form| load_of(form, term.weights.gate()));
            term.load = load_of(term.form, term.weights) + gate.unwrap_or_default();
            load = load + term.load;
        }
        self.team = Team::new(load, most_workers);
        (self.kernel_lines, self.staging_lines) = (0, 0);
        for (index, term) in self.terms.iter().enumerate() {
            let (Form { kernel, rows, .. }, n) =
                (&self.forms[term.form], term.weights.of(targets).n());
            let gate = self.forms[term.gate_form.unwrap_or(term.form)].kernel;
            // A task must start at the edge of a tile in both forms.
            let row_unit = common_multiple(kernel.tile.rows, gate.tile.rows);
            let whole = Tile { rows: rows.len(), panels: n.div_ceil(PANEL_COLUMNS) };
            let task = self.team.task(term.load, kernel, row_unit, whole);
            let part = [task.rows, task.panels * PANEL_COLUMNS];
            self.grids.push(term.weights.target, rows.clone(), n, part);
            if index + 1 == self.terms.len()
                && let Some(taper) = self.team.taper(task, kernel, row_unit)
            {
                self.grids.taper(taper);
            }
            for kernel in [kernel, gate] {
                self.kernel_lines =
                    self.kernel_lines.max((kernel.scratch_lines)(task.rows, task.panels));
            }
            if targets[term.weights.target].options.needs_finishing() {
                self.staging_lines = self.staging_lines.max(task.rows * task.panels);
            }
        }
    }
}

fn read_alike(a: Panels<'_>, b: Panels<'_>) -> bool {
    (a.layout, a.blocks, a.order) == (b.layout, b.blocks, b.order)
}

fn common_multiple(a: usize, b: usize) -> usize {
    (1..b)
        .map(|times| times * a)
        .find(|multiple| a == b || multiple.is_multiple_of(b))
        .unwrap_or(a * b)
}
