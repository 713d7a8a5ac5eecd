//! The calls of the CUDA driver API that allocate a GPU's memory and run a kernel on it.

use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr;

use anyhow::{Result, anyhow};
use libloading::Library;

const OUT_OF_MEMORY: c_int = 2;
const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
const LARGEST_BLOCK: usize = 1 << 30;
pub(crate) const SMALLEST_BLOCK: usize = 64 << 10;
const WORD: usize = size_of::<u32>();

#[derive(Debug, thiserror::Error)]
#[error("{call} failed with CUDA error {code}")]
struct Failed {
    call: &'static str,
    code: c_int,
}

/// Calls `$name` in `$library` with the given C types, and turns its status into a `Result`. The
/// caller's `unsafe` block must show that the types and the arguments are right.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr => $type:ty)*) => {
        ($library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name))
            .map_err(|_| anyhow!("cannot load the CUDA driver: it lacks {}", $name))
            .and_then(|function| match function($($argument),*) {
                0 => Ok(()),
                code => Err(Failed { call: $name, code }.into()),
            })
    };
}

/// The first GPU that CUDA shows, with its primary context current in this thread.
///
/// Use it in a process of its own: only the process's exit releases the context and the memory.
pub struct Device {
    library: &'static Library,
    ordinal: c_int,
    /// The context is current only in the thread that made this value.
    _not_send: std::marker::PhantomData<*const ()>,
}

/// Properties of a device, with their numbers in cuda.h.
#[derive(Clone, Copy)]
pub enum Attribute {
    Multiprocessors = 16,
    MemoryKilohertz = 36,
    MemoryBusBits = 37,
    SharedBytesOfMultiprocessor = 81,
    /// The most shared memory that one block of a kernel can be allowed.
    SharedBytesOfBlock = 97,
}

pub(crate) struct Kernel(*mut c_void);

pub struct Block {
    pub(crate) address: u64,
    pub words: usize,
}

impl Block {
    pub fn bytes(&self) -> u64 {
        (self.words * WORD) as u64
    }

    fn address_of(&self, words: &Range<usize>) -> u64 {
        assert!(words.start <= words.end && words.end <= self.words, "outside the block");
        self.address + (words.start * WORD) as u64
    }
}

/// Loads the driver's library without touching a GPU. It is never unloaded, as it starts threads.
pub fn load() -> Result<&'static Library> {
    // SAFETY: the driver's initialisers have no preconditions, and its finalisers never run early,
    // because the library is leaked.
    let library = unsafe { Library::new("libcuda.so.1") }.map_err(|error| {
        anyhow!("cannot load the CUDA driver: {}", error.source().unwrap_or(&error))
    })?;
    Ok(Box::leak(Box::new(library)))
}

impl Device {
    pub fn open() -> Result<Self> {
        let library = load()?;
        let (mut ordinal, mut context) = (0, ptr::null_mut());
        // SAFETY: the types are those of cuda.h, and each pointer is to a live local.
        unsafe {
            call!(library, "cuInit", 0 => c_uint)?;
            call!(library, "cuDeviceGet", &raw mut ordinal => *mut c_int, 0 => c_int)?;
            call!(library, "cuDevicePrimaryCtxRetain", &raw mut context => *mut *mut c_void, ordinal => c_int)?;
            call!(library, "cuCtxSetCurrent", context => *mut c_void)?;
        }
        Ok(Self { library, ordinal, _not_send: std::marker::PhantomData })
    }

    /// The UUID, in the form that NVML uses.
    pub fn uuid(&self) -> Result<String> {
        let mut bytes = [0_u8; 16];
        // SAFETY: the types are those of cuda.h, where a CUuuid is 16 bytes.
        unsafe {
            call!(self.library, "cuDeviceGetUuid_v2", &raw mut bytes => *mut [u8; 16], self.ordinal => c_int)
        }?;
        let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group]));
        Ok(format!("GPU-{}", groups.join("-")))
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<u32> {
        let (mut value, attribute) = (0, attribute as c_int);
        // SAFETY: the types are those of cuda.h, and the pointer is to a live local.
        unsafe {
            call!(self.library, "cuDeviceGetAttribute", &raw mut value => *mut c_int, attribute => c_int, self.ordinal => c_int)
        }?;
        Ok(value.unsigned_abs())
    }

    pub(crate) fn free_bytes(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the types are those of cuda.h, and each pointer is to a live local.
        unsafe {
            call!(self.library, "cuMemGetInfo_v2", &raw mut free => *mut usize, &raw mut total => *mut usize)
        }?;
        Ok(free as u64)
    }

    pub(crate) fn allocate(&self, bytes: usize) -> Result<Block> {
        let mut address = 0;
        // SAFETY: the types are those of cuda.h, and the pointer is to a live local.
        unsafe {
            call!(self.library, "cuMemAlloc_v2", &raw mut address => *mut u64, bytes => usize)
        }?;
        Ok(Block { address, words: bytes / WORD })
    }

    /// Allocates smaller and smaller blocks, until no memory is left.
    pub fn allocate_all(&self) -> Result<Vec<Block>> {
        let (mut blocks, mut size) = (Vec::new(), LARGEST_BLOCK);
        while size >= SMALLEST_BLOCK {
            match self.allocate(size) {
                Ok(block) => blocks.push(block),
                Err(error) => match error.downcast_ref() {
                    Some(Failed { code: OUT_OF_MEMORY, .. }) => size /= 2,
                    _ => return Err(error),
                },
            }
        }
        Ok(blocks)
    }

    /// Returns when the device has finished.
    pub fn fill(&self, block: &Block, words: Range<usize>, value: u32) -> Result<()> {
        let (address, count) = (block.address_of(&words), words.len());
        // SAFETY: the types are those of cuda.h, and no host memory is passed.
        unsafe {
            call!(self.library, "cuMemsetD32_v2", address => u64, value => c_uint, count => usize)?;
            call!(self.library, "cuCtxSynchronize")
        }
    }

    pub fn read(&self, block: &Block, first_word: usize, into: &mut [u32]) -> Result<()> {
        let address = block.address_of(&(first_word..first_word + into.len()));
        let (bytes, host) = (size_of_val(into), into.as_mut_ptr());
        // SAFETY: the types are those of cuda.h, and `host` has room for `bytes`.
        unsafe {
            call!(self.library, "cuMemcpyDtoH_v2", host => *mut u32, address => u64, bytes => usize)
        }
    }

    pub(crate) fn compile<const N: usize>(
        &self,
        ptx: &str,
        names: [&CStr; N],
    ) -> Result<[Kernel; N]> {
        let (text, mut module) = (format!("{ptx}\0"), ptr::null_mut());
        // SAFETY: the types are those of cuda.h, `text` ends in NUL, and `module` is a live local.
        unsafe {
            call!(self.library, "cuModuleLoadData", &raw mut module => *mut *mut c_void, text.as_ptr() => *const u8)
        }?;
        let mut kernels = names.map(|_| Kernel(ptr::null_mut()));
        for (Kernel(found), name) in kernels.iter_mut().zip(names) {
            // SAFETY: the types are those of cuda.h, `found` is writable, `module` was loaded
            // above, and `name` ends in NUL.
            unsafe {
                call!(self.library, "cuModuleGetFunction", found => *mut *mut c_void, module => *mut c_void, name.as_ptr() => *const c_char)
            }?;
        }
        Ok(kernels)
    }

    pub(crate) fn allow_shared_memory(&self, kernel: &Kernel, bytes: u32) -> Result<()> {
        // SAFETY: the types are those of cuda.h, and a kernel is never unloaded.
        unsafe {
            call!(self.library, "cuFuncSetAttribute", kernel.0 => *mut c_void, MAX_DYNAMIC_SHARED_BYTES => c_int, bytes.cast_signed() => c_int)
        }
    }

    /// Returns at once; a later `read` waits for the kernel. `N` must be the number of the kernel's
    /// parameters, which all have 64 bits.
    pub(crate) fn launch<const N: usize>(
        &self,
        kernel: &Kernel,
        blocks: u32,
        threads: u32,
        shared_bytes: u32,
        mut arguments: [u64; N],
    ) -> Result<()> {
        let mut pointers = arguments.each_mut().map(ptr::from_mut);
        // SAFETY: the types are those of cuda.h. The driver copies the arguments before it returns.
        unsafe {
            call!(self.library, "cuLaunchKernel", kernel.0 => *mut c_void,
                blocks => c_uint, 1 => c_uint, 1 => c_uint, threads => c_uint, 1 => c_uint, 1 => c_uint,
                shared_bytes => c_uint, ptr::null_mut() => *mut c_void,
                pointers.as_mut_ptr() => *mut *mut u64, ptr::null_mut() => *mut *mut c_void)
        }
    }
}
