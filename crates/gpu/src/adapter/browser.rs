//! Finding an adapter in a browser. wgpu drops what a browser says of its GPU, so that is asked for here.

use wasm_bindgen::prelude::*;

use super::{Architecture, Found, request};
use ocellus_plan::Result;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(thread_local_v2, js_namespace = navigator, js_name = userAgent)]
    static USER_AGENT: String;

    type BrowserAdapter;
    type AdapterInfo;

    #[wasm_bindgen(catch, js_namespace = ["navigator", "gpu"], js_name = requestAdapter)]
    async fn request_adapter(options: &JsValue) -> std::result::Result<JsValue, JsValue>;
    #[wasm_bindgen(method, getter)]
    fn info(this: &BrowserAdapter) -> AdapterInfo;
    #[wasm_bindgen(method, getter)]
    fn vendor(this: &AdapterInfo) -> String;
    #[wasm_bindgen(method, getter)]
    fn architecture(this: &AdapterInfo) -> String;
}

/// The same adapter that [`request`] gets.
async fn adapter_info() -> Option<AdapterInfo> {
    let options = js_sys::JSON::parse(r#"{"powerPreference": "high-performance"}"#).ok()?;
    let adapter = request_adapter(&options).await.ok().filter(JsValue::is_object)?;
    Some(adapter.unchecked_into::<BrowserAdapter>().info())
}

pub(super) async fn find() -> Result<Found> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = request(&instance).await?;
    let (vendor, generation) =
        adapter_info().await.map(|info| (info.vendor(), info.architecture())).unwrap_or_default();
    let user_agent = USER_AGENT.with(String::clone);

    let mut architecture = Architecture::of_browser(&vendor, &generation);
    // There the browser runs on Metal, whose language has no packed dot product.
    architecture.dot_products &= !user_agent.contains("Macintosh");
    let names = [adapter.get_info().name, format!("{vendor} {generation}").trim().to_owned()];
    let name = names.into_iter().find(|name| !name.is_empty());
    Ok(Found {
        instance,
        adapter,
        name: name.unwrap_or_else(|| "the browser's WebGPU adapter".to_owned()),
        driver: user_agent,
        architecture,
        compiler: None,
    })
}
