//! A bound on what DuckDB allocates while users' SQL runs.
//!
//! DuckDB's memory limit covers tables, sorts and hash tables, but not the values that a function
//! builds, and it cannot be interrupted while it builds one. Any number of functions can build gigabytes
//! from a short query. So spanbook stands in for DuckDB's allocation functions, counts what
//! they hold, and refuses one that would pass the bound. DuckDB reports that as "Out of Memory".

use std::{
    cell::Cell,
    sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed},
};

/// This is more than DuckDB's largest block, so that cached tables are not counted.
const LARGE_BYTES: usize = 288 << 10;

static LARGE_LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);
/// C++'s smaller allocations. Each thread adds its share in steps, so this is a little out of date.
static SMALL_LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);
static BOUND_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);
static USER_QUERIES: AtomicUsize = AtomicUsize::new(0);
static CHECKPOINTS: AtomicUsize = AtomicUsize::new(0);

/// Whose statement a thread is running.
#[derive(Clone, Copy)]
enum Work {
    /// DuckDB's own threads take on parts of any statement.
    Unknown,
    OfTheStore,
    /// Small allocations count from the start of the query, since the tables hold many too.
    OfAUser {
        small_bytes_before: isize,
    },
}

thread_local! {
    static WORK: Cell<Work> = const { Cell::new(Work::Unknown) };
}

/// Says what the thread is running, until it is dropped.
pub(crate) struct Running {
    before: Work,
    counter: Option<&'static AtomicUsize>,
}

impl Running {
    /// The thread is never refused memory.
    pub(crate) fn own_statement() -> Self {
        Self::begin(Work::OfTheStore, None)
    }

    /// DuckDB's own threads are not refused either, since a failed checkpoint closes the store.
    pub(crate) fn checkpoint() -> Self {
        Self::begin(Work::OfTheStore, Some(&CHECKPOINTS))
    }

    pub(super) fn user_query(bound_bytes: u64) -> Self {
        BOUND_BYTES.store(usize::try_from(bound_bytes).unwrap_or(usize::MAX), Relaxed);
        Self::begin(Work::OfAUser { small_bytes_before: SMALL_LIVE_BYTES.load(Relaxed) }, Some(&USER_QUERIES))
    }

    fn begin(work: Work, counter: Option<&'static AtomicUsize>) -> Self {
        if let Some(counter) = counter {
            counter.fetch_add(1, Relaxed);
        }
        Self { before: WORK.replace(work), counter }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        WORK.set(self.before);
        if let Some(counter) = self.counter {
            counter.fetch_sub(1, Relaxed);
        }
    }
}

/// The size of all the large allocations that DuckDB holds.
pub(super) fn large_bytes() -> u64 {
    LARGE_LIVE_BYTES.load(Relaxed).try_into().unwrap_or(0)
}

/// Only a shared library on Linux lets a program replace its functions.
#[cfg(all(target_os = "linux", not(feature = "bundled")))]
#[allow(unsafe_code, reason = "the functions replace C++ ones, by their mangled names")]
mod replacements {
    use std::{
        ffi::{CStr, c_void},
        ptr::null_mut,
        sync::LazyLock,
    };

    use super::*;

    type Pointer = *mut c_void;

    fn is_allowed(bytes: usize) -> bool {
        /// Smaller allocations are never refused: C++ makes some where it cannot report a failure.
        const LEAST_REFUSED_BYTES: usize = 1024;
        if bytes < LEAST_REFUSED_BYTES || USER_QUERIES.load(Relaxed) == 0 {
            return true;
        }
        let held_bytes = match WORK.get() {
            Work::OfTheStore => return true,
            Work::Unknown if bytes < LARGE_BYTES => return true,
            Work::Unknown if CHECKPOINTS.load(Relaxed) > 0 => 0,
            Work::Unknown => large_bytes() as usize,
            // Planning a query works out its constants, as any number of small values.
            Work::OfAUser { small_bytes_before } => {
                let small_bytes = SMALL_LIVE_BYTES.load(Relaxed) - small_bytes_before;
                large_bytes() as usize + usize::try_from(small_bytes).unwrap_or(0)
            }
        };
        bytes.saturating_add(held_bytes) <= BOUND_BYTES.load(Relaxed)
    }

    fn count(bytes: usize, sign: isize) {
        if bytes >= LARGE_BYTES {
            LARGE_LIVE_BYTES.fetch_add(sign * bytes.cast_signed(), Relaxed);
        }
    }

    /// Counts an allocation of C++'s, whether it is large or small.
    unsafe fn count_object(memory: Pointer, sign: isize) {
        thread_local! {
            static UNREPORTED_BYTES: Cell<isize> = const { Cell::new(0) };
        }
        let bytes = unsafe { libc::malloc_usable_size(memory) };
        if bytes >= LARGE_BYTES {
            return count(bytes, sign);
        }
        UNREPORTED_BYTES.set(UNREPORTED_BYTES.get() + sign * bytes.cast_signed());
        if UNREPORTED_BYTES.get().unsigned_abs() >= LARGE_BYTES {
            SMALL_LIVE_BYTES.fetch_add(UNREPORTED_BYTES.take(), Relaxed);
        }
    }

    /// The function that was replaced. `F` must be its type.
    unsafe fn original<F>(name: &CStr) -> F {
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        assert!(!address.is_null(), "no library has {name:?}");
        unsafe { std::mem::transmute_copy(&address) }
    }

    /// Defines a function under a C++ name. Within its body, `$original` is the one that it replaces.
    macro_rules! replace {
        ($name:literal, $original:ident, fn $function:ident($($parameter:ident: $type:ty),*) -> $returns:ty $body:block) => {
            #[unsafe(export_name = $name)]
            unsafe extern "C-unwind" fn $function($($parameter: $type),*) -> $returns {
                static $original: LazyLock<unsafe extern "C-unwind" fn($($type),*) -> $returns> =
                    LazyLock::new(|| unsafe { original(CStr::from_bytes_with_nul_unchecked(concat!($name, "\0").as_bytes())) });
                unsafe { $body }
            }
        };
    }

    // DuckDB's allocator, which holds its vectors and strings. It turns a null pointer into an error.

    replace!(
        "_ZN6duckdb9Allocator15DefaultAllocateEPNS_20PrivateAllocatorDataEm",
        ALLOCATE,
        fn allocate(state: Pointer, bytes: usize) -> Pointer {
            let memory = if is_allowed(bytes) { ALLOCATE(state, bytes) } else { null_mut() };
            if !memory.is_null() {
                count(bytes, 1);
            }
            memory
        }
    );

    replace!(
        "_ZN6duckdb9Allocator17DefaultReallocateEPNS_20PrivateAllocatorDataEPhmm",
        REALLOCATE,
        fn reallocate(state: Pointer, old: Pointer, old_bytes: usize, bytes: usize) -> Pointer {
            let is_allowed = is_allowed(bytes.saturating_sub(old_bytes));
            let memory = if is_allowed { REALLOCATE(state, old, old_bytes, bytes) } else { null_mut() };
            if !memory.is_null() {
                count(old_bytes, -1);
                count(bytes, 1);
            }
            memory
        }
    );

    replace!(
        "_ZN6duckdb9Allocator11DefaultFreeEPNS_20PrivateAllocatorDataEPhm",
        FREE,
        fn free(state: Pointer, memory: Pointer, bytes: usize) -> () {
            count(bytes, -1);
            FREE(state, memory, bytes);
        }
    );

    // C++'s `new` and `delete`, which hold its temporary buffers. Their other forms call these two.

    replace!(
        "_Znwm",
        NEW,
        fn new(bytes: usize) -> Pointer {
            // Asking for more than can exist makes it throw `bad_alloc`, which Rust cannot do itself.
            let memory = NEW(if is_allowed(bytes) { bytes } else { isize::MAX.cast_unsigned() });
            count_object(memory, 1);
            memory
        }
    );

    replace!(
        "_ZdlPv",
        DELETE,
        fn delete(memory: Pointer) -> () {
            count_object(memory, -1);
            DELETE(memory);
        }
    );

    #[unsafe(export_name = "_ZdlPvm")]
    unsafe extern "C-unwind" fn delete_with_size(memory: Pointer, _: usize) {
        unsafe { delete(memory) }
    }
}
