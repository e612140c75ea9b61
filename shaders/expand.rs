//! The preprocessor. The crate's documentation lists its directives.

use crate::{Access, FILES, KernelKey, Shader, Value};

pub(crate) fn expand(variant: &KernelKey) -> Shader {
    let mut expander = Expander { variant, shader: Shader::default(), words: Vec::new() };
    for (name, value) in &variant.parameters {
        match *value {
            Value::Number(number) => expander.emit(&format!("const {name} = {number}u;")),
            Value::Real(bits) => expander.emit(&format!("const {name} = {:e}f;", f32::from_bits(bits))),
            Value::Word(word) => expander.words.push((format!("${name}"), word.to_owned())),
            Value::Flag(_) => {}
        }
    }
    expander.include(variant.kernel);
    expander.shader
}

struct Expander<'a> {
    variant: &'a KernelKey,
    shader: Shader,
    /// `$name` and its replacement, for word parameters and the enclosing loops.
    words: Vec<(String, String)>,
}

impl Expander<'_> {
    fn include(&mut self, path: &str) {
        let Some((_, text)) = FILES.iter().find(|(name, _)| *name == path) else { panic!("no shader file {path}") };
        self.block(&text.lines().collect::<Vec<_>>());
    }

    fn block(&mut self, mut lines: &[&str]) {
        while let Some((first, rest)) = lines.split_first() {
            lines = rest;
            if !first.contains(['$', '#', '@']) && first.starts_with(' ') {
                self.emit(first);
                continue;
            }
            let words = self.words.iter().filter(|(name, _)| first.contains(name));
            let line = words.fold((*first).to_owned(), |line, (name, word)| line.replace(name, word));
            match *line.split_whitespace().collect::<Vec<_>>() {
                ["#include", path] => self.include(path),
                ["#if", condition] => {
                    let (then, otherwise) = take_body(&mut lines);
                    let on = matches!(self.parameter(condition.trim_start_matches('!')), Value::Flag(true));
                    self.block(if on != condition.starts_with('!') { then } else { otherwise });
                }
                ["#for", counter, "in", count] => {
                    let (body, _) = take_body(&mut lines);
                    let count = count.parse().map_or_else(|_| self.parameter(count), Value::Number);
                    let Value::Number(count) = count else { panic!("not a number in: {line}") };
                    for index in 0..count {
                        self.words.push((format!("${counter}"), format!("{index}u")));
                        self.block(body);
                        self.words.pop();
                    }
                }
                ["@bind", "var<uniform>", name, ..] => self.bind(&line, name, Access::Uniform),
                ["@bind", "var<storage>", name, ..] => self.bind(&line, name, Access::Read),
                ["@bind", "var<storage,", "read_write>", name, ..] => self.bind(&line, name, Access::ReadWrite),
                ["enable" | "requires", _] => self.shader.source.insert_str(0, &format!("{line}\n")),
                _ => self.emit(&line),
            }
        }
    }

    fn parameter(&self, name: &str) -> Value {
        *self.variant.parameters.get(name).unwrap_or_else(|| panic!("{} needs {name}", self.variant.kernel))
    }

    fn bind(&mut self, line: &str, name: &str, access: Access) {
        self.emit(&line.replace("@bind", &format!("@group(0) @binding({})", self.shader.bindings.len())));
        self.shader.bindings.push((name.trim_end_matches(':').to_owned(), access));
    }

    fn emit(&mut self, line: &str) {
        self.shader.source.push_str(line);
        self.shader.source.push('\n');
    }
}

/// Takes the lines up to the directive that closes the open one, split at its `#else`.
fn take_body<'a, 'text>(lines: &mut &'a [&'text str]) -> (&'a [&'text str], &'a [&'text str]) {
    let (all, mut depth, mut middle) = (*lines, 0, None);
    for (index, line) in all.iter().enumerate() {
        match line.split_whitespace().next() {
            Some("#if" | "#for") => depth += 1,
            Some("#else") if depth == 0 => middle = Some(index),
            Some("#endif" | "#endfor") if depth > 0 => depth -= 1,
            Some("#endif" | "#endfor") => {
                *lines = &all[index + 1..];
                return middle.map_or((&all[..index], &[]), |middle| (&all[..middle], &all[middle + 1..index]));
            }
            _ => {}
        }
    }
    panic!("a shader directive is not closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_directives_expand_and_bindings_are_numbered() {
        let variant = KernelKey::of("").flag("ON", true).number("N", 2);
        let mut expander = Expander { variant: &variant, shader: Shader::default(), words: Vec::new() };
        let text = "#if !ON\n@bind var<uniform> a: A;\n#else\n@bind var<storage> b: B;\n#endif\n\
                    #for i in N\n#if ON\nx[$i]\n#else\ny\n#endif\n#endfor\nend";
        expander.block(&text.lines().collect::<Vec<_>>());
        assert_eq!(expander.shader.source, "@group(0) @binding(0) var<storage> b: B;\nx[0u]\nx[1u]\nend\n");
        assert_eq!(expander.shader.bindings, [("b".to_owned(), Access::Read)]);
    }
}
