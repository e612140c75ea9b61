//! Reading a checkpoint's JSON configs.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Reads a part of a config into a struct. `file` is where errors say that it came from.
pub(crate) fn read_config<T: DeserializeOwned>(file: &str, config: &Value) -> Result<T> {
    let empty = Value::Object(Default::default());
    serde_path_to_error::deserialize(if config.is_null() { &empty } else { config })
        .map_err(|error| Error::in_file(file, format!("cannot be used: {error}")))
}

/// `defaults` with the keys of each of `layers` on top.
pub(crate) fn overlay<'a>(mut defaults: Value, layers: impl IntoIterator<Item = &'a Map<String, Value>>) -> Value {
    for (key, value) in layers.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        defaults[key] = value.clone();
    }
    defaults
}
