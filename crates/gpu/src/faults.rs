#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fault {
    /// The driver's `CUDBGException_t`.
    pub code: u32,
    /// The instruction that faulted. The warp may have run on a little.
    pub pc: Option<u64>,
}

impl Fault {
    pub const UNKNOWN: Self = Self { code: u32::MAX, pc: None };
    pub const MISALIGNED: Self = Self { code: 6, pc: None };
    pub const ILLEGAL_ADDRESS: Self = Self { code: 14, pc: None };
    pub const ASSERTION: Self = Self { code: 12, pc: None };

    pub(crate) fn new(code: u32, pc: Option<u64>) -> Option<Self> {
        (code != 0).then_some(Self { code, pc })
    }

    pub fn is_misalignment(self) -> bool {
        self.code == Self::MISALIGNED.code
    }

    pub fn is_bad_address(self) -> bool {
        matches!(self.code, 5 | 10 | 14 | 30)
    }

    pub fn is_assertion(self) -> bool {
        self.code == Self::ASSERTION.code
    }

    pub fn name(self) -> &'static str {
        match self.code {
            4 => "Warp Illegal Instruction",
            5 => "Warp Out-of-range Address",
            6 => "Warp Misaligned Address",
            7 => "Warp Invalid Address Space",
            8 => "Warp Invalid PC",
            9 => "Warp Hardware Stack Overflow",
            10 => "Device Illegal Address",
            12 => "Warp Assert",
            14 => "Warp Illegal Address",
            17 => "Cluster Out-of-range Address",
            18 => "Cluster Block Not Present",
            19 => "Warp Stack Canary",
            20 => "Warp Tensor Memory Access Check",
            21 => "Warp Tensor Memory Leak",
            22 => "Warp Call Requires Newer Driver",
            23 => "Warp Misaligned PC",
            24 => "Warp PC Overflow",
            25 => "Warp Misaligned Register",
            26 => "Warp Illegal Instruction Encoding",
            27 => "Warp Illegal Instruction Parameter",
            28 => "Warp Out-of-range Register",
            29 => "Warp Invalid Constant Address",
            30 => "Warp MMU Fault",
            31 => "Warp Arrive Error",
            32 => "Cluster Poison",
            33 => "Warp API Stack Error",
            34 => "Warp Block Not Present",
            35 => "Warp User Stack Overflow",
            _ => "Unknown Exception",
        }
    }
}
