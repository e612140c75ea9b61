//! The decoders and the PNG encoder in `crates/side-pictures`.

use ocellus_engine::{Decoder, DecoderFault, Error, ErrorCode};
use wasm_bindgen::prelude::*;

use super::side::{Fault, Side, error_for_stop};

#[wasm_bindgen]
extern "C" {
    type Exports;

    #[wasm_bindgen(method, catch, js_name = uprightSize)]
    fn upright_size(this: &Exports, file: &[u8]) -> Result<Vec<u32>, JsValue>;

    #[wasm_bindgen(method, catch, js_name = uprightRgb)]
    fn upright_rgb(this: &Exports, file: &[u8]) -> Result<Vec<u8>, JsValue>;

    #[wasm_bindgen(method, catch, js_name = toPng)]
    fn to_png(this: &Exports, width: u32, height: u32, rgb: &[u8]) -> Result<Vec<u8>, JsValue>;
}

pub fn to_png(side: &Side, width: u32, height: u32, rgb: &[u8]) -> Result<Vec<u8>, Error> {
    side.call(|exports: &Exports| exports.to_png(width, height, rgb)).map_err(|fault| match fault {
        Fault::Refused(why) => ErrorCode::Io.with(format!("a tile {why}")),
        Fault::Stopped(thrown) => error_for_stop(&thrown),
    })
}

pub struct SideDecoder(pub Side);

impl From<Fault> for DecoderFault {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(why) => Self::Refused(why),
            Fault::Stopped(thrown) => Self::Stopped(error_for_stop(&thrown)),
        }
    }
}

impl Decoder for SideDecoder {
    fn upright_size(&self, file: &[u8]) -> Result<[u32; 2], DecoderFault> {
        let size = self.0.call(|exports: &Exports| exports.upright_size(file))?;
        Ok([size[0], size[1]])
    }

    fn upright_rgb(&self, file: &[u8]) -> Result<Vec<u8>, DecoderFault> {
        let rgb = self.0.call(|exports: &Exports| exports.upright_rgb(file));
        // An instance's memory never shrinks, so it would keep that of the largest picture.
        self.0.restart();
        Ok(rgb?)
    }
}
