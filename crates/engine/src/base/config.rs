//! Reading a checkpoint's JSON configs.

use std::cell::Cell;

use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Reads a part of a config into a struct. `file` is where errors say that it came from.
pub(crate) fn read_config<T: DeserializeOwned>(file: &str, config: &Value) -> Result<T> {
    read_keys(config).map_err(|fault| Error::in_file(file, format!("cannot be used: {fault}")))
}

/// Reads an object, or null as an empty one. A fault starts with the key that was being read. `serde_path_to_error` would
/// give its whole path, but a copy of that for each family's structs makes a page fetch much more.
pub(crate) fn read_keys<T: DeserializeOwned>(object: &Value) -> std::result::Result<T, String> {
    if !object.is_object() && !object.is_null() {
        return Err(format!("{:.100} stands in place of an object", object.to_string()));
    }
    let (mut entries, current) = (object.as_object().map(Map::iter), Cell::new(None));
    let next_entry = || {
        let entry = entries.as_mut()?.next().map(|(key, value)| (key.as_str(), value));
        current.set(entry.map(|(key, _)| key));
        entry
    };
    let entries: &mut dyn Iterator<Item = (&str, &Value)> = &mut std::iter::from_fn(next_entry);
    T::deserialize(MapDeserializer::new(entries)).map_err(|error| match current.get() {
        Some(key) => format!("{key}: {error}"),
        None => error.to_string(),
    })
}

/// `defaults` with the keys of each of `layers` on top.
pub(crate) fn overlay<'a>(mut defaults: Value, layers: impl IntoIterator<Item = &'a Map<String, Value>>) -> Value {
    for (key, value) in layers.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        defaults[key] = value.clone();
    }
    defaults
}
