//! Every kernel against the interpreter, with the parameters of every adapter class.
//!
//! The same tests run natively and, through `wasm-pack test`, in a browser.

/// Declares a test that gets an open device. Natively, each variant that it compiled is then
/// translated for every back end.
macro_rules! gpu_test {
    (fn $name:ident($gpu:ident) $body:block) => {
        #[cfg(target_arch = "wasm32")]
        #[wasm_bindgen_test::wasm_bindgen_test]
        async fn $name() {
            let $gpu = &ocellus_gpu::Gpu::open().await.unwrap();
            $body
        }

        #[cfg(not(target_arch = "wasm32"))]
        #[test]
        fn $name() {
            let $gpu = &pollster::block_on(ocellus_gpu::Gpu::open()).unwrap();
            pollster::block_on(async { $body });
            $gpu.variants().iter().for_each(crate::translate::for_every_back_end);
        }
    };
}

#[cfg(target_arch = "wasm32")]
wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_dedicated_worker);

mod attention;
mod batches;
mod case;
mod every_op;
mod linear;
mod parts;
mod picture;
mod recurrent;
mod rows;
mod sample;
mod self_test;
#[cfg(not(target_arch = "wasm32"))]
mod translate;
mod trials;
mod variants;
