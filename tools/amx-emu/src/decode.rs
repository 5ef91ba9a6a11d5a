//! Decodes each instruction once, and decides who executes it.
//!
//! Nothing here allocates after it is made: the emulated code may be inside `malloc`.

use iced_x86::{
    CpuidFeature, Decoder, DecoderError, DecoderOptions, EncodingKind, FlowControl, Instruction,
    InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::host;
use crate::native::{Stub, Stubs};
use crate::registers::RAX;
use crate::registers::RegisterSet;

const MOST_INSTRUCTIONS: usize = 100_000;
const LONGEST: usize = 15;
const PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// `clears` has a bit for each vector register whose upper half the real CPU lacks and would
    /// have cleared.
    Native {
        stub: Stub,
        clears: u16,
    },
    Jump,
    Tile,
    Avx512,
    /// Clears the vector registers from this byte on.
    ClearVectors(usize),
    Nothing,
    /// `cpuid`, `xgetbv` or `syscall`. The stub is for what a machine leaves to the real one.
    Question(Stub),
    /// The start or the end of a run.
    Marker,
    Unknown,
}

pub(crate) struct Decoded {
    pub instruction: Instruction,
    bytes: [u8; LONGEST],
    pub action: Action,
    pub reads: RegisterSet,
    pub writes: RegisterSet,
}

pub(crate) struct Program {
    indices: FxHashMap<u64, usize>,
    decoded: Vec<Decoded>,
    pub stubs: Stubs,
    info: InstructionInfoFactory,
}

impl Program {
    pub fn new() -> Self {
        let mut program = Self {
            indices: FxHashMap::with_capacity_and_hasher(MOST_INSTRUCTIONS, FxBuildHasher),
            decoded: Vec::with_capacity(MOST_INSTRUCTIONS),
            stubs: Stubs::new(),
            info: InstructionInfoFactory::new(),
        };
        // The decoder's tables and the list of registers are allocated now: `vzeroall` has most.
        let _ = program
            .info
            .info(&Decoder::new(64, &[0xc5, 0xfc, 0x77], DecoderOptions::NONE).decode());
        program
    }

    /// # Safety
    ///
    /// The program must be about to execute `address`.
    #[inline]
    pub unsafe fn at(&mut self, address: u64) -> &Decoded {
        // SAFETY: each byte that is read is of the instruction, as all before it were unchanged.
        let is_same = |(i, &byte)| unsafe { (address as *const u8).add(i).read() } == byte;
        // Code that a program generates may be replaced.
        let known = self.indices.get(&address).copied().filter(|&index| {
            let Decoded { bytes, instruction, .. } = &self.decoded[index];
            bytes[..instruction.len()].iter().enumerate().all(is_same)
        });
        // SAFETY: the caller's promise.
        let index = known.unwrap_or_else(|| unsafe { self.add(address) });
        &self.decoded[index]
    }

    #[cold]
    unsafe fn add(&mut self, address: u64) -> usize {
        if self.decoded.len() == MOST_INSTRUCTIONS || self.stubs.is_full() {
            self.indices.clear();
            self.decoded.clear();
            self.stubs.clear();
        }
        let mut bytes = [0; LONGEST];
        let mut decode = |len: usize| {
            // SAFETY: these bytes are on the page of `address`, or the instruction runs on.
            unsafe { bytes.as_mut_ptr().copy_from(address as *const u8, len) };
            let mut decoder = Decoder::with_ip(64, &bytes[..len], address, DecoderOptions::NONE);
            Some(decoder.decode()).filter(|_| decoder.last_error() != DecoderError::NoMoreBytes)
        };
        let on_page = LONGEST.min(PAGE - address as usize % PAGE);
        let instruction = decode(on_page).or_else(|| decode(LONGEST)).unwrap_or_default();
        let mut decoded = self.describe(instruction, bytes);
        decoded.action = self.action(&decoded);
        self.indices.insert(address, self.decoded.len());
        self.decoded.push(decoded);
        self.decoded.len() - 1
    }

    fn describe(&mut self, instruction: Instruction, bytes: [u8; LONGEST]) -> Decoded {
        use OpAccess::*;
        let is_read = |access| matches!(access, Read | CondRead | ReadWrite | ReadCondWrite);
        let is_written = |access| matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite);
        let info = self.info.info(&instruction);
        let mut reads = u64::from(instruction.rflags_read() != 0) << RegisterSet::FLAGS;
        let mut writes = u64::from(instruction.rflags_modified() != 0) << RegisterSet::FLAGS;
        for used in info.used_registers() {
            let register = RegisterSet::of(used.register()).0;
            reads |= if is_read(used.access()) { register } else { 0 };
            writes |= if is_written(used.access()) { register } else { 0 };
        }
        if instruction.is_save_restore_instruction() {
            let has_zmm = host::vector_bytes() == 64;
            let all = if has_zmm { (1 << 40) - 1 } else { 0xffff } << RegisterSet::VECTORS;
            (reads, writes) = (reads | all, writes | all);
        }
        if instruction.mnemonic() == Mnemonic::Syscall {
            use Register::*;
            let arguments = [RAX, RDI, RSI, RDX, R10, R8, R9];
            reads |= arguments.map(|register| RegisterSet::of(register).0).iter().sum::<u64>();
            writes |= 1 << self::RAX;
        }
        Decoded {
            instruction,
            bytes,
            action: Action::Unknown,
            reads: RegisterSet(reads),
            writes: RegisterSet(writes),
        }
    }

    fn action(&mut self, decoded: &Decoded) -> Action {
        let Decoded { instruction, reads, writes, .. } = *decoded;
        let is_tile = instruction.cpuid_features().iter().any(|feature| {
            matches!(
                feature,
                CpuidFeature::AMX_TILE | CpuidFeature::AMX_INT8 | CpuidFeature::AMX_BF16
            )
        });
        // AVX-VNNI is another encoding of some AVX-512 instructions.
        let is_avx512 = instruction.encoding() == EncodingKind::EVEX
            || instruction.cpuid_features().contains(&CpuidFeature::AVX_VNNI)
            || (0..instruction.op_count()).any(|i| instruction.op_register(i).is_k());
        let lacks_avx512 = is_avx512 && !host::has_avx512_for(&instruction);
        let is_address_unusual =
            matches!(instruction.memory_segment(), Register::FS | Register::GS)
                || instruction.memory_base().is_gpr32()
                || instruction.memory_index().is_gpr32();
        let mut stub = || self.stubs.add(instruction, reads, writes);
        match instruction.mnemonic() {
            _ if (is_tile || lacks_avx512) && is_address_unusual => Action::Unknown,
            _ if is_tile => Action::Tile,
            _ if lacks_avx512 => Action::Avx512,
            Mnemonic::Ud1 if instruction.op0_register() == Register::R15D => Action::Marker,
            Mnemonic::Nop | Mnemonic::Endbr64 | Mnemonic::Reservednop => Action::Nothing,
            Mnemonic::Vzeroupper => Action::ClearVectors(16),
            Mnemonic::Vzeroall => Action::ClearVectors(0),
            Mnemonic::Cpuid | Mnemonic::Xgetbv | Mnemonic::Syscall => {
                stub().map_or(Action::Unknown, Action::Question)
            }
            Mnemonic::Jmp | Mnemonic::Call | Mnemonic::Ret | Mnemonic::Jrcxz => Action::Jump,
            _ if instruction.is_jcc_short_or_near() => Action::Jump,
            _ if instruction.flow_control() == FlowControl::Next => {
                let clears =
                    instruction.encoding() == EncodingKind::VEX && host::vector_bytes() < 64;
                let clears = if clears { (writes.0 >> RegisterSet::VECTORS) as u16 } else { 0 };
                stub().map_or(Action::Unknown, |stub| Action::Native { stub, clears })
            }
            _ => Action::Unknown,
        }
    }
}
