//! Every instruction that the back end writes: its fixed bits, and its text as a disassembler prints it.
//!
//! The text also says how to encode it. Each `<hole>` takes the next operand, by the rules in
//! [`operands`](super::operands). A mnemonic has the first of its forms that takes all its operands.

#[cfg(test)]
mod tests;

macro_rules! forms {
    ($($mnemonic:ident: $($bits:literal $text:literal),+;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Mnemonic {
            $($mnemonic),+
        }

        /// By mnemonic.
        pub const FORMS: &[&[(u32, &str)]] = &[$(&[$(($bits, $text)),+]),+];
    };
}

forms! {
    // Integers, and vectors of them.
    Add: 0x0b00_0000 "add <Rd>, <Rn>, <Rm>",
         0x0b00_0000 "add <Rd>, <Rn>, <Rm>, lsl <shift>",
         0x1100_0000 "add <Rd>, <Rn>, <imm12>",
         0x1140_0000 "add <Rd>, <Rn>, <pages>, lsl #12",
         0x4ea0_8400 "add <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Sub: 0x4b00_0000 "sub <Rd>, <Rn>, <Rm>",
         0x5100_0000 "sub <Rd>, <Rn>, <imm12>",
         0x5140_0000 "sub <Rd>, <Rn>, <pages>, lsl #12",
         0x6ea0_8400 "sub <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Neg: 0x4b00_03e0 "neg <Rd>, <Rm>";
    Mul: 0x1b00_7c00 "mul <Rd>, <Rn>, <Rm>", 0x4ea0_9c00 "mul <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Sdiv: 0x1ac0_0c00 "sdiv <Rd>, <Rn>, <Rm>";
    Udiv: 0x1ac0_0800 "udiv <Rd>, <Rn>, <Rm>";
    Smin: 0x4ea0_6c00 "smin <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Smax: 0x4ea0_6400 "smax <Vd>.4s, <Vn>.4s, <Vm>.4s";
    And: 0x0a00_0000 "and <Rd>, <Rn>, <Rm>",
         0x1200_0000 "and <Rd>, <Rn>, <bitmask>",
         0x4e20_1c00 "and <Vd>.16b, <Vn>.16b, <Vm>.16b";
    Orr: 0x2a00_0000 "orr <Rd>, <Rn>, <Rm>",
         0x3200_0000 "orr <Rd>, <Rn>, <bitmask>",
         0x4ea0_1c00 "orr <Vd>.16b, <Vn>.16b, <Vm>.16b";
    Eor: 0x4a00_0000 "eor <Rd>, <Rn>, <Rm>",
         0x5200_0000 "eor <Rd>, <Rn>, <bitmask>",
         0x6e20_1c00 "eor <Vd>.16b, <Vn>.16b, <Vm>.16b";
    Mvn: 0x6e20_5800 "mvn <Vd>.16b, <Vn>.16b";
    Lsl: 0x1ac0_2000 "lsl <Rd>, <Rn>, <Rm>",
         0x5300_0000 "lsl <Rd>, <Rn>, <left>",
         0x4f20_5400 "shl <Vd>.4s, <Vn>.4s, <lanes_left>";
    Lsr: 0x1ac0_2400 "lsr <Rd>, <Rn>, <Rm>",
         0x5300_0000 "lsr <Rd>, <Rn>, <right>",
         0x6f20_0400 "ushr <Vd>.4s, <Vn>.4s, <lanes_right>";
    Asr: 0x1ac0_2800 "asr <Rd>, <Rn>, <Rm>",
         0x1300_0000 "asr <Rd>, <Rn>, <right>",
         0x4f20_0400 "sshr <Vd>.4s, <Vn>.4s, <lanes_right>";
    Sxtw: 0x9340_7c00 "sxtw <Xd>, <Wn>";

    // Floats, and vectors of them.
    Fadd: 0x1e20_2800 "fadd <Fd>, <Fn>, <Fm>", 0x4e20_d400 "fadd <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Fsub: 0x1e20_3800 "fsub <Fd>, <Fn>, <Fm>", 0x4ea0_d400 "fsub <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Fmul: 0x1e20_0800 "fmul <Fd>, <Fn>, <Fm>", 0x6e20_dc00 "fmul <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Fdiv: 0x1e20_1800 "fdiv <Fd>, <Fn>, <Fm>", 0x6e20_fc00 "fdiv <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Fmin: 0x1e20_5800 "fmin <Fd>, <Fn>, <Fm>", 0x4ea0_f400 "fmin <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Fmax: 0x1e20_4800 "fmax <Fd>, <Fn>, <Fm>", 0x4e20_f400 "fmax <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Fneg: 0x1e21_4000 "fneg <Fd>, <Fn>", 0x6ea0_f800 "fneg <Vd>.4s, <Vn>.4s";
    Fabs: 0x1e20_c000 "fabs <Fd>, <Fn>", 0x4ea0_f800 "fabs <Vd>.4s, <Vn>.4s";
    Fsqrt: 0x1e21_c000 "fsqrt <Fd>, <Fn>", 0x6ea1_f800 "fsqrt <Vd>.4s, <Vn>.4s";
    Frintn: 0x1e24_4000 "frintn <Fd>, <Fn>", 0x4e21_8800 "frintn <Vd>.4s, <Vn>.4s";
    Frintm: 0x1e25_4000 "frintm <Fd>, <Fn>", 0x4e21_9800 "frintm <Vd>.4s, <Vn>.4s";
    Frintp: 0x1e24_c000 "frintp <Fd>, <Fn>", 0x4ea1_8800 "frintp <Vd>.4s, <Vn>.4s";
    Fmla: 0x4e20_cc00 "fmla <Vd>.4s, <Vn>.4s, <Vm>.4s", 0x4f80_1000 "fmla <Vd>.4s, <Vn>.4s, <Vm>.s[<factor>]";
    Fcvt: 0x1e22_c000 "fcvt <Dd>, <Sn>", 0x1e62_4000 "fcvt <Sd>, <Dn>";
    Scvtf: 0x1e22_0000 "scvtf <Fd>, <Rn>", 0x4e21_d800 "scvtf <Vd>.4s, <Vn>.4s";
    Ucvtf: 0x1e23_0000 "ucvtf <Fd>, <Rn>";
    Fcvtzs: 0x1e38_0000 "fcvtzs <Rd>, <Fn>", 0x4ea1_b800 "fcvtzs <Vd>.4s, <Vn>.4s";
    Fcvtzu: 0x1e39_0000 "fcvtzu <Rd>, <Fn>";

    // Bytes and halves.
    Sdot: 0x4e80_9400 "sdot <Vd>.4s, <Vn>.16b, <Vm>.16b", 0x4f80_e000 "sdot <Vd>.4s, <Vn>.16b, <Vm>.4b[<factor>]";
    Smlal: 0x0f40_2000 "smlal <Vd>.4s, <Vn>.4h, <Lm>.h[<half_factor>]";
    Smlal2: 0x4f40_2000 "smlal2 <Vd>.4s, <Vn>.8h, <Lm>.h[<half_factor>]";
    Smull: 0x0e60_c000 "smull <Vd>.4s, <Vn>.4h, <Vm>.4h";
    Smull2: 0x4e60_c000 "smull2 <Vd>.4s, <Vn>.8h, <Vm>.8h";
    SmullBytes: 0x0e20_c000 "smull <Vd>.8h, <Vn>.8b, <Vm>.8b";
    Smull2Bytes: 0x4e20_c000 "smull2 <Vd>.8h, <Vn>.16b, <Vm>.16b";
    Addp: 0x4ea0_bc00 "addp <Vd>.4s, <Vn>.4s, <Vm>.4s";
    AddpHalves: 0x4e60_bc00 "addp <Vd>.8h, <Vn>.8h, <Vm>.8h";
    AddHalves: 0x4e60_8400 "add <Vd>.8h, <Vn>.8h, <Vm>.8h";
    Zip1: 0x4e80_3800 "zip1 <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Zip2: 0x4e80_7800 "zip2 <Vd>.4s, <Vn>.4s, <Vm>.4s";
    UpperBytes: 0x4f18_0400 "sshr <Vd>.8h, <Vn>.8h, #8";
    Sxtl: 0x0f10_a400 "sxtl <Vd>.4s, <Vn>.4h";
    Uxtl: 0x2f10_a400 "uxtl <Vd>.4s, <Vn>.4h";
    SxtlBytes: 0x0f08_a400 "sxtl <Vd>.8h, <Vn>.8b";
    UxtlBytes: 0x2f08_a400 "uxtl <Vd>.8h, <Vn>.8b";
    Xtn: 0x0e61_2800 "xtn <Vd>.4h, <Vn>.4s";
    XtnBytes: 0x0e21_2800 "xtn <Vd>.8b, <Vn>.8h";
    Tbl: 0x4e00_0000 "tbl <Vd>.16b, {<Vn>.16b}, <Vm>.16b";

    // Comparing and choosing.
    Cmp: 0x6b00_001f "cmp <Rn>, <Rm>", 0x7100_001f "cmp <Rn>, <imm12>", 0x7140_001f "cmp <Rn>, <pages>, lsl #12";
    Cmn: 0x3100_001f "cmn <Rn>, <imm12>";
    Fcmp: 0x1e20_2000 "fcmp <Fn>, <Fm>";
    Csel: 0x1a80_0000 "csel <Rd>, <Rn>, <Rm>, <cond>", 0x1e20_0c00 "fcsel <Fd>, <Fn>, <Fm>, <cond>";
    Cset: 0x1a9f_07e0 "cset <Rd>, <opposite>";
    Cmeq: 0x6ea0_8c00 "cmeq <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Cmgt: 0x4ea0_3400 "cmgt <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Cmge: 0x4ea0_3c00 "cmge <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Cmhi: 0x6ea0_3400 "cmhi <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Fcmeq: 0x4e20_e400 "fcmeq <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Fcmgt: 0x6ea0_e400 "fcmgt <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Fcmge: 0x6e20_e400 "fcmge <Vd>.4s, <Vn>.4s, <Vm>.4s";
    Bsl: 0x6e60_1c00 "bsl <Vd>.16b, <Vn>.16b, <Vm>.16b";
    Bit: 0x6ea0_1c00 "bit <Vd>.16b, <Vn>.16b, <Vm>.16b";
    Bif: 0x6ee0_1c00 "bif <Vd>.16b, <Vn>.16b, <Vm>.16b";
    Umaxv: 0x6eb0_a800 "umaxv <Sd>, <Vn>.4s";

    // Moves.
    Mov: 0x2a00_03e0 "mov <Rd>, <Rm>", 0x4ea0_1c00 "mov <Vd>.16b, <Vb>.16b";
    Movz: 0x5280_0000 "movz <Rd>, <imm16>, lsl <quarter>";
    Movn: 0x1280_0000 "movn <Rd>, <imm16>, lsl <quarter>";
    Movk: 0x7280_0000 "movk <Rd>, <imm16>, lsl <quarter>";
    Clear: 0x6f00_e400 "movi <Vd>.2d, #0";
    Fmov: 0x1e26_0000 "fmov <Wd>, <Sn>",
          0x9e66_0000 "fmov <Xd>, <Dn>",
          0x1e27_0000 "fmov <Sd>, <Wn>",
          0x9e67_0000 "fmov <Dd>, <Xn>";
    Dup: 0x4e04_0c00 "dup <Vd>.4s, <Wn>", 0x4e04_0400 "dup <Vd>.4s, <Vn>.s[<lane>]";
    Umov: 0x0e04_3c00 "mov <Wd>, <Vn>.s[<lane>]";
    Ins: 0x4e04_1c00 "mov <Vd>.s[<lane>], <Wn>",
         0x6e04_0400 "mov <Vd>.s[<lane>], <Sn>.s[0]",
         0x6e08_0400 "mov <Vd>.d[<pair>], <Dn>.d[0]";
    SwapPairs: 0x6e00_4000 "ext <Vd>.16b, <Vn>.16b, <Vm>.16b, #8";

    // Memory.
    Ldr: 0x3840_0000 "ldr <Tt>, <address>";
    Str: 0x3800_0000 "str <Tt>, <address>";
    Ldrb: 0x3840_0000 "ldrb <Wt>, <address>";
    Ldrsb: 0x38c0_0000 "ldrsb <Wt>, <address>";
    Ldrh: 0x7840_0000 "ldrh <Wt>, <address>";
    Ldrsh: 0x78c0_0000 "ldrsh <Wt>, <address>";
    Strb: 0x3800_0000 "strb <Wt>, <address>";
    Strh: 0x7800_0000 "strh <Wt>, <address>";
    Prfm: 0xf880_0000 "prfm pldl1keep, <address>";
    Ldp: 0xa940_0000 "ldp <Xt>, <Xu>, <pair_address>",
         0x6d40_0000 "ldp <Dt>, <Du>, <pair_address>",
         0xad40_0000 "ldp <Qt>, <Qu>, <pair_address>";
    Stp: 0xa900_0000 "stp <Xt>, <Xu>, <pair_address>",
         0x6d00_0000 "stp <Dt>, <Du>, <pair_address>",
         0xad00_0000 "stp <Qt>, <Qu>, <pair_address>";
    Ld1r: 0x4d40_c800 "ld1r {<Vt>.4s}, <base>";
    Ldar: 0xc8df_fc00 "ldar <Xt>, [<Xn>]";
    Stlr: 0xc89f_fc00 "stlr <Xt>, [<Xn>]";
    Ldaxr: 0xc85f_fc00 "ldaxr <Xt>, [<Xn>]";
    Stlxr: 0xc800_fc00 "stlxr <Wm>, <Xt>, [<Xn>]";

    // Control. What is `<linked>` is a field that is filled later.
    B: 0x1400_0000 "b <far>", 0x5400_0000 "b.<jump_cond> <near>";
    Cbnz: 0x3500_0000 "cbnz <Wt>, <near>";
    Bl: 0x9400_0000 "bl <linked>";
    Blr: 0xd63f_0000 "blr <Xn>";
    Ret: 0xd65f_03c0 "ret";
    Adr: 0x1000_0000 "adr <Xd>, <linked>";
    Adrp: 0x9000_0000 "adrp <Xd>, <linked>";
    Isb: 0xd503_3fdf "isb";
}
