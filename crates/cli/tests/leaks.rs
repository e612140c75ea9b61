//! Loads and disposals leave nothing on the heap. It has a process to itself, since it counts all allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering};

use ocellus_engine::chat::{ChatRequest, Detail, Image, ImageSource, Message, Part, Role};
use ocellus_engine::{Cancel, Engine, LoadOptions, Platform};
use pollster::block_on;

struct Counting;

static LIVE: AtomicIsize = AtomicIsize::new(0);

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A device that was not freed would keep wgpu's state of it, which is hundreds of kilobytes.
#[test]
fn twenty_loads_leak_nothing() {
    let platform = Platform { store: None, ..ocellus_native::platform("../../tests/fixtures/models/smolvlm").unwrap() };
    let source = ImageSource::Bytes(std::fs::read("../../tests/fixtures/images/sign.png").unwrap());
    let mut request =
        ChatRequest::new(vec![Message::new(Role::User, [Part::Image(Image { source, detail: Detail::Low })])]);
    request.max_tokens = Some(2);
    let cycle = |device| {
        let mut options = LoadOptions::default();
        options.device = device;
        let engine = block_on(Engine::load(&platform, &options, &|_| {})).unwrap();
        block_on(engine.chat(&request, &Cancel::default(), |_| {})).unwrap();
        drop(engine);
        LIVE.load(Ordering::Relaxed)
    };
    for device in [ocellus::Device::Gpu, ocellus::Device::Cpu] {
        let live: Vec<isize> = (0..23).map(|_| cycle(device)).collect();
        // Pool threads come and go, with a little memory each.
        assert!(live[22] - live[2] < 20_000, "{device:?}: {live:?}");
    }
}
