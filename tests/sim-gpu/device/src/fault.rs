//! What can be wrong with a simulated GPU.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Hot,
    Ecc,
    Lost,
    Hang,
    WritesIgnored,
    WritesShort,
    StuckBit,
    ReadsIgnored,
    MemoryHeld,
    WrongUuid,
    Crash,
    KernelsIgnored,
    CheckerBlind,
    SharedStuck,
    SmSkipped,
    MemoryHot,
    Slowdown,
    Throttled,
    Sram,
    DramRemapped,
    RemapPending,
    RemapFailed,
    NeedsReboot,
    Missing,
    Unreadable,
    NvlinkDown,
    Fabric,
    PcieNarrow,
    Mismatch,
    NoDriver,
    Busy,
    EccOff,
    OtherVbios,
    OtherDriver,
    Confidential,
    DevTools,
}

impl Fault {
    /// Each with its name and what it does.
    pub const ALL: [(Self, &str, &str); 36] = [
        (Self::Hot, "hot", "the GPU is past its slowdown temperature"),
        (Self::Ecc, "ecc", "it has uncorrectable ECC errors"),
        (Self::Lost, "lost", "it has fallen off the bus"),
        (Self::Hang, "hang", "calls into the driver do not return"),
        (Self::WritesIgnored, "writes-ignored", "a memset does nothing"),
        (Self::WritesShort, "writes-short", "a memset skips its last page"),
        (Self::StuckBit, "stuck-bit", "one bit of memory stays set"),
        (Self::ReadsIgnored, "reads-ignored", "a copy to the host gives zeros"),
        (Self::MemoryHeld, "memory-held", "half of the memory cannot be allocated"),
        (Self::WrongUuid, "wrong-uuid", "CUDA hands out another GPU than the one asked for"),
        (Self::Crash, "crash", "a memset kills the process"),
        (Self::KernelsIgnored, "kernels-ignored", "a launch does nothing"),
        (Self::CheckerBlind, "checker-blind", "the check of memory finds zeros whatever is there"),
        (Self::SharedStuck, "shared-stuck", "one bit of shared memory stays set"),
        (Self::SmSkipped, "sm-skipped", "no block ever runs on one multiprocessor"),
        (Self::MemoryHot, "memory-hot", "its memory is past its limit"),
        (Self::Slowdown, "slowdown", "its hardware has cut its clocks"),
        (Self::Throttled, "throttled", "the driver lowers its clocks for heat"),
        (Self::Sram, "sram", "its SRAM has had too many errors"),
        (Self::DramRemapped, "dram-remapped", "an uncorrectable error has been repaired"),
        (Self::RemapPending, "remap-pending", "a repair waits for a reset"),
        (Self::RemapFailed, "remap-failed", "a repair has failed"),
        (Self::NeedsReboot, "needs-reboot", "the driver asks for a reboot"),
        (Self::Missing, "missing", "NVML does not list it"),
        (Self::Unreadable, "unreadable", "its temperature cannot be read"),
        (Self::NvlinkDown, "nvlink-down", "one of its NVLinks is down"),
        (Self::Fabric, "fabric", "it has not joined the fabric"),
        (Self::PcieNarrow, "pcie-narrow", "it has half of its PCIe lanes"),
        (Self::Mismatch, "mismatch", "a new NVML does not match the loaded driver"),
        (Self::NoDriver, "no-driver", "NVML finds no driver"),
        (Self::Busy, "busy", "no fault: a kernel runs on it"),
        (Self::EccOff, "ecc-off", "its ECC is turned off"),
        (Self::OtherVbios, "other-vbios", "it has VBIOS 96.00.AB.00.02, not 96.00.AB.00.01"),
        (Self::OtherDriver, "other-driver", "the driver is 575.1.01, not 570.1.01"),
        (Self::Confidential, "confidential", "no fault: confidential computing is on"),
        (Self::DevTools, "dev-tools", "confidential computing is open to debuggers"),
    ];
}

/// A bit for each.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults(pub u64);

impl Faults {
    pub fn has(self, fault: Fault) -> bool {
        self.0 >> fault as u32 & 1 == 1
    }

    pub fn with(self, fault: Fault) -> Self {
        Self(self.0 | 1 << fault as u32)
    }
}
