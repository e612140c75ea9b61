//! Holds a generated file to the Rust that it comes from. With `UPDATE_TYPES=1`, writes it.

use ts_rs::{Config, TS};

pub fn declare<T: TS>() -> String {
    // Not `T::name`: serde's `rename` also gives a tag its value, such as `chat.completion`.
    let name = std::any::type_name::<T>().rsplit("::").next().unwrap();
    let shape = T::inline(&Config::new().with_large_int("number"));
    format!("{}export type {name} = {shape};\n", T::docs().unwrap_or_default())
}

/// `file` is a path in the repository.
pub fn hold(file: &str, imports: &str, declarations: &[String]) {
    let path = format!("../../{file}");
    let text = format!("// Written from the Rust source by `UPDATE_TYPES=1 cargo test typescript`.\n{imports}\n");
    let text: String = (text + &declarations.join("\n")).lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
    if std::env::var_os("UPDATE_TYPES").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let stored = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    assert!(stored == text, "{path} is out of date; run the tests with UPDATE_TYPES=1");
}
