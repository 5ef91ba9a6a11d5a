//! An out-of-order core. Each instruction is dispatched in order, starts once its operands and a
//! port are free, and retires in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use amx_emu::{Access, Executed, RegisterSet};
use iced_x86::{Instruction, Register};

use crate::caches::{Caches, Intent, LINE, Memory};
use crate::calendar::{Calendar, Queue};
use crate::costs::*;

const WIDTH: u64 = 6;
const RETIRE_WIDTH: u64 = 8;
const REORDER_ENTRIES: usize = 512;
const SCHEDULER_ENTRIES: usize = 97;
const STORE_ENTRIES: usize = 112;
const SCALAR_LOAD_LATENCY: u64 = 5;
const VECTOR_LOAD_LATENCY: u64 = 8;

/// The cycles of a run, and how many of them each resource was busy for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// From start to end.
    pub cycles: u64,
    /// The tile multiplier.
    pub tiles: u64,
    /// The two vector ports.
    pub vectors: u64,
    /// The two ports that load whole lines.
    pub loads: u64,
    /// Writing to L1.
    pub stores: u64,
    /// Dispatching six operations a cycle.
    pub dispatch: u64,
    /// Moving lines between L1 and L2.
    pub l2: u64,
    /// Moving lines between L2 and L3.
    pub l3: u64,
}

#[derive(Clone, Copy, Default)]
struct TileState {
    ready: u64,
    /// When its last reader has finished with it. Tiles are not renamed.
    read: u64,
}

/// The last store to an address.
#[derive(Clone, Copy, Default)]
struct Stored {
    address: u64,
    /// When a plain load can have its data.
    forwarded: u64,
    /// When it is in L1, which is what tiles wait for and make others wait for.
    written: u64,
}

/// One modelled core. It never allocates after it is made.
pub struct Core {
    caches: Caches,
    /// The next dispatch, counted in slots.
    slot: u64,
    slots_used: u64,
    retire_slot: u64,
    retired: u64,
    reorder: Queue,
    /// When each waiting operation leaves the scheduler.
    scheduler: BinaryHeap<Reverse<u64>>,
    registers: [u64; 64],
    scalar: Calendar,
    vector: [Calendar; 2],
    loads: Calendar,
    wide_loads: Calendar,
    store_buffer: Queue,
    /// When L1 can take the next store, in halves of a cycle, and how many it has spent on them.
    commit: u64,
    commits_used: u64,
    stored: Vec<Stored>,
    tiles: [TileState; 8],
    tile_loads: Calendar,
    next_product: u64,
    next_tile_store: u64,
    products: u64,
    start: Usage,
}

impl Core {
    /// An idle core with empty caches.
    pub fn new(memory: Memory) -> Self {
        Self {
            caches: Caches::new(memory),
            slot: 0,
            slots_used: 0,
            retire_slot: 0,
            retired: 0,
            reorder: Queue::new(REORDER_ENTRIES),
            scheduler: vec![Reverse(0); SCHEDULER_ENTRIES].into(),
            registers: [0; _],
            scalar: Calendar::new(3, 1),
            vector: [(); 2].map(|()| Calendar::new(1, 1)),
            loads: Calendar::new(3, 1),
            wide_loads: Calendar::new(2, 1),
            store_buffer: Queue::new(STORE_ENTRIES),
            commit: 0,
            commits_used: 0,
            stored: vec![Stored::default(); 1 << 14],
            tiles: Default::default(),
            tile_loads: Calendar::new(1, 1),
            next_product: 0,
            next_tile_store: 0,
            products: 0,
            start: Usage::default(),
        }
    }

    /// What has been used since the counts were last restarted.
    pub fn usage(&self) -> Usage {
        let start = self.start;
        Usage {
            cycles: self.retired - start.cycles,
            tiles: self.products * PRODUCT_ISSUE - start.tiles,
            vectors: (self.vector[0].busy() + self.vector[1].busy()) / 2 - start.vectors,
            loads: self.wide_loads.busy() - start.loads,
            stores: self.commits_used / 2 - start.stores,
            dispatch: self.slots_used / WIDTH - start.dispatch,
            l2: self.caches.l2_traffic.busy() - start.l2,
            l3: self.caches.l3_traffic.busy() - start.l3,
        }
    }

    /// Counts from zero again, with the caches as they are.
    pub fn restart_counts(&mut self) {
        self.start = Usage::default();
        self.start = self.usage();
    }

    /// Adds the next instruction of the trace.
    pub fn execute(&mut self, executed: &Executed<'_>) {
        let (instruction, cost) = (executed.instruction, cost(executed.instruction));
        let stores = executed.store.map_or(0, |access| lines(access).count());
        let slots = match cost {
            Cost::Fused => return,
            Cost::Plain { operations, .. } => operations.clamp(1, 4) as usize,
            // An assumption: a tile is moved by one operation for each row.
            Cost::TileLoad { .. } | Cost::TileStore => {
                1 + executed.load.or(executed.store).map_or(0, |access| access.rows as usize)
            }
            _ => 1,
        };
        let mut room =
            self.reorder.room_for(slots).max(self.scheduler.peek().map_or(0, |first| first.0));
        if stores > 0 {
            room = room.max(self.store_buffer.room_for(stores.min(STORE_ENTRIES)));
        }
        self.slot = self.slot.max(room * WIDTH) + slots as u64;
        self.slots_used += slots as u64;
        let dispatched = self.slot / WIDTH;

        let (started, done) = self.schedule(executed, cost, dispatched);
        if !matches!(cost, Cost::Plain { operations: 0, .. }) {
            *self.scheduler.peek_mut().expect("it keeps its size") = Reverse(started);
        }
        // The stack pointer of a push or a call is known at dispatch.
        let stack = RegisterSet::of(Register::RSP).numbers().next();
        for register in executed.writes.numbers() {
            let is_early = Some(register) == stack && instruction.is_stack_instruction();
            self.registers[register] = if is_early { dispatched } else { done };
        }
        self.retire_slot = (self.retire_slot + slots as u64).max(done * RETIRE_WIDTH);
        self.retired = self.retire_slot / RETIRE_WIDTH;
        (0..slots).for_each(|_| self.reorder.push(self.retired));
        if let Some(access) = executed.store {
            self.store(access, (cost != Cost::TileStore).then_some(done));
        }
    }

    /// When the instruction starts, and when it has its result.
    fn schedule(&mut self, executed: &Executed<'_>, cost: Cost, dispatched: u64) -> (u64, u64) {
        let instruction = executed.instruction;
        let latest =
            |set: RegisterSet| set.numbers().map(|n| self.registers[n]).fold(dispatched, u64::max);
        let operands = latest(executed.reads);
        let address = [instruction.memory_base(), instruction.memory_index()].map(RegisterSet::of);
        let address = latest(address[0]).max(latest(address[1]));
        let tile = |operand| instruction.op_register(operand).number();
        match (cost, executed.load) {
            (Cost::Plain { ports, operations, latency }, load) => {
                let loaded = load.map_or(0, |access| self.load(access, address, cost));
                let ready = if is_zeroing(instruction) { dispatched } else { operands.max(loaded) };
                let started = (0..operations).fold(ready, |_, _| self.book(ports, ready));
                (started, started + latency)
            }
            (Cost::Prefetch { is_near }, Some(access)) => {
                let cycle = self.loads.book(address);
                (cycle, self.caches.prefetch(access.address / LINE, cycle, is_near))
            }
            (Cost::TileLoad { has_hint }, Some(access)) => {
                let (issue, latency) = if has_hint {
                    (HINTED_LOAD_ISSUE, HINTED_LOAD_LATENCY)
                } else {
                    (TILE_LOAD_ISSUE, TILE_LOAD_LATENCY)
                };
                // Its rows must not arrive before the last reader has had the old ones.
                let earliest = address.max(self.tiles[tile(0)].read.saturating_sub(latency));
                let started = self.tile_loads.next_free(earliest);
                (0..issue).for_each(|_| _ = self.tile_loads.book(started));
                let arrived = self.load(access, started, cost) - VECTOR_LOAD_LATENCY;
                let done = started.max(arrived.saturating_sub(issue)) + latency;
                self.tiles[tile(0)].ready = done;
                (started, done)
            }
            (Cost::Product, _) => {
                let [c, a, b] = [0, 1, 2].map(|operand| self.tiles[tile(operand)]);
                let started = [c.ready, c.read, a.ready, b.ready, self.next_product]
                    .into_iter()
                    .fold(dispatched, u64::max);
                (self.next_product, self.products) = (started + PRODUCT_ISSUE, self.products + 1);
                (self.tiles[tile(1)].read, self.tiles[tile(2)].read) =
                    (self.next_product, self.next_product);
                self.tiles[tile(0)].ready = started + PRODUCT_LATENCY;
                (started, started + PRODUCT_LATENCY)
            }
            (Cost::TileStore, _) => {
                let started = address.max(self.tiles[tile(1)].ready).max(self.next_tile_store);
                self.next_tile_store = started + TILE_STORE_ISSUE;
                self.tiles[tile(1)].read = self.next_tile_store;
                (started, self.next_tile_store)
            }
            (Cost::TileZero, _) => {
                let TileState { ready, read } = &mut self.tiles[tile(0)];
                *ready = dispatched.max(*ready).max(*read) + 1;
                (*ready - 1, *ready)
            }
            _ => {
                let done = self.retired.max(dispatched) + CONFIGURE_LATENCY;
                self.slot = done * WIDTH;
                (dispatched, done)
            }
        }
    }

    fn book(&mut self, ports: Ports, ready: u64) -> u64 {
        let [zero, five] = &mut self.vector;
        match ports {
            Ports::Scalar => self.scalar.book(ready),
            Ports::Zero => zero.book(ready),
            Ports::ZeroOrFive if zero.next_free(ready) < five.next_free(ready) => zero.book(ready),
            Ports::Five | Ports::ZeroOrFive => five.book(ready),
        }
    }

    /// When all the bytes have arrived.
    fn load(&mut self, access: Access, earliest: u64, cost: Cost) -> u64 {
        let is_tile = matches!(cost, Cost::TileLoad { .. });
        let intent = if cost == (Cost::TileLoad { has_hint: true }) {
            Intent::ReadOnce
        } else {
            Intent::Read
        };
        let is_wide = is_tile || access.bytes > 32;
        let latency =
            if is_tile || access.bytes > 8 { VECTOR_LOAD_LATENCY } else { SCALAR_LOAD_LATENCY };
        let mut arrived = earliest;
        for address in lines(access) {
            let stored = *self.last_store(address);
            let visible = if is_tile { stored.written } else { stored.forwarded };
            let earliest = earliest.max(if stored.address == address { visible } else { 0 });
            let cycle =
                self.loads.book(if is_wide { self.wide_loads.book(earliest) } else { earliest });
            arrived = arrived.max(self.caches.fetch(address / LINE, cycle, intent));
        }
        arrived + latency
    }

    /// Stores reach L1 in order, once they have retired: a line a cycle, or two narrow ones.
    fn store(&mut self, access: Access, forwarded: Option<u64>) {
        let half_cycles = if access.bytes > 32 { 2 } else { 1 };
        for address in lines(access) {
            let owned = self.caches.fetch(address / LINE, self.retired, Intent::Write);
            self.commit = self.commit.max(2 * owned) + half_cycles;
            self.commits_used += half_cycles;
            let written = self.commit / 2;
            self.store_buffer.push(written);
            *self.last_store(address) =
                Stored { address, forwarded: forwarded.unwrap_or(written), written };
        }
    }

    fn last_store(&mut self, address: u64) -> &mut Stored {
        let last = self.stored.len() - 1;
        &mut self.stored[(address >> 2 ^ address >> 16) as usize & last]
    }
}

/// The first byte that an access has in each line.
fn lines(access: Access) -> impl Iterator<Item = u64> {
    access.starts().flat_map(move |start| {
        let lines = start / LINE..(start.saturating_add(access.bytes)).div_ceil(LINE);
        lines.map(move |line| start.max(line * LINE))
    })
}

/// Whether it is `xor` of a register with itself, which waits for nothing.
fn is_zeroing(instruction: &Instruction) -> bool {
    use iced_x86::Mnemonic::*;
    let last = instruction.op_count().saturating_sub(1);
    matches!(instruction.mnemonic(), Xor | Vpxor | Vpxord | Vxorps)
        && instruction.op_register(last) == instruction.op_register(last - 1)
}
