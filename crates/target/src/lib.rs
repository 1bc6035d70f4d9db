//! What the compiler knows about a processor. Internal to tensmith: nothing here is a stable API.

mod costs;

pub use costs::{Arithmetic, Product, QUANTIZE_DYNAMIC, QUANTIZE_STATIC};

/// Where generated code gets memory from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Heap {
    /// One linear memory that can only grow. The code brings its own allocator.
    Linear,
    /// A linear memory that several threads share. The code may use atomics, and call its host by symbols.
    Shared,
    /// The C library's allocator.
    Libc,
}

/// All that a kernel generator may ask about the processor it writes for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    /// Bytes in an address or an index: 4 or 8.
    pub index_bytes: usize,
    /// 32-bit lanes in a vector: 4, 8 or 16.
    pub lanes: usize,
    /// Vectors that can be live at once without a spill.
    pub registers: usize,
    /// Whether a multiply-add is one instruction.
    pub fused_multiply_add: bool,
    /// Whether a part of a vector can be loaded or stored with one instruction.
    pub masked_memory: bool,
    /// Whether the dot product of pairs of bf16 is one instruction.
    pub bf16_dot: bool,
    /// Whether the exact dot product of four unsigned and four signed bytes is one instruction.
    pub byte_dot: bool,
    /// Whether that instruction takes the bytes of both sides as signed, so that unsigned ones cost more.
    pub signed_dot: bool,
    /// Whether a multiply-add can take a factor from any one lane of a vector.
    pub lane_operands: bool,
    pub heap: Heap,
}

impl Machine {
    /// WebAssembly with 128-bit SIMD. Engines on x86-64 keep one of its 16 vector registers for themselves.
    pub const WASM: Self = Self {
        index_bytes: 4,
        lanes: 4,
        registers: 15,
        fused_multiply_add: false,
        masked_memory: false,
        bf16_dot: false,
        byte_dot: false,
        signed_dot: false,
        lane_operands: false,
        heap: Heap::Linear,
    };

    /// WebAssembly with relaxed SIMD.
    pub const WASM_RELAXED: Self = Self { fused_multiply_add: true, ..Self::WASM };

    /// WebAssembly with relaxed SIMD, on an engine whose relaxed dot product reads its second operand as unsigned
    /// and does not saturate. The standard promises neither.
    pub const WASM_DOT: Self = Self { byte_dot: true, ..Self::WASM_RELAXED };

    /// x86-64 with AVX2 and FMA.
    pub const AVX2: Self = Self::generic(8);

    pub const AVX_VNNI: Self = Self { byte_dot: true, ..Self::AVX2 };

    /// x86-64 with AVX-512.
    pub const AVX512: Self = Self::generic(16);

    pub const AVX512_VNNI: Self = Self { byte_dot: true, ..Self::AVX512 };

    pub const AVX512_BF16: Self = Self { bf16_dot: true, ..Self::AVX512_VNNI };

    /// Every aarch64 processor.
    pub const NEON: Self = Self { masked_memory: false, lane_operands: true, ..Self::generic(4) };

    /// aarch64 with `sdot`.
    pub const NEON_DOT: Self = Self { byte_dot: true, signed_dot: true, ..Self::NEON };

    /// A 64-bit processor with vectors of this many lanes, fused multiply-add and masked memory.
    pub const fn generic(lanes: usize) -> Self {
        Self {
            index_bytes: 8,
            lanes,
            registers: if lanes == 8 { 16 } else { 32 },
            fused_multiply_add: true,
            masked_memory: true,
            bf16_dot: false,
            byte_dot: false,
            signed_dot: false,
            lane_operands: false,
            heap: Heap::Libc,
        }
    }

    /// Whether an engine compiles the code again, for a processor that it hides.
    pub const fn is_virtual(&self) -> bool {
        matches!(self.heap, Heap::Linear | Heap::Shared)
    }

    /// Whether a part of a vector can be loaded or stored with one instruction even as bytes or halves.
    pub const fn masks_narrow_memory(&self) -> bool {
        self.masked_memory && self.lanes == 16
    }

    /// Whether the products of two small bytes and two signed ones are summed to 16 bits by one instruction. In
    /// WebAssembly it comes with relaxed SIMD, as the fused multiply-add does.
    pub const fn has_pair_dot(&self) -> bool {
        self.fused_multiply_add
    }

    pub const fn vector_bytes(&self) -> usize {
        4 * self.lanes
    }

    /// The largest count of elements or bytes that an index can hold.
    pub const fn largest_index(&self) -> i64 {
        i64::MAX >> (64 - 8 * self.index_bytes)
    }
}
