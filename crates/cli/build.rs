//! The binary embeds the demo page, so a new file there calls for a new build.

fn main() {
    println!("cargo::rerun-if-changed=../../web/src");
}
