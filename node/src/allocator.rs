//! mimalloc: blocks are often made on one shard and freed on another, which it does without a lock.
#![allow(unsafe_code)]

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Gives this thread's free memory back to the kernel. mimalloc would otherwise wait for further allocations.
/// Unless it `is_urgent`, what was freed in the last second stays, to be used again.
pub fn release_memory(is_urgent: bool) {
    // SAFETY: it takes no pointers and may be called at any time.
    unsafe { libmimalloc_sys::mi_collect(is_urgent) }
}
