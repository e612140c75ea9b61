//! Takes the comments out of the shaders at compile time, so that no page fetches them.

/// Copies `text` to the start of `code`, but for what lies between `//` and a line's end. It gives the length of that.
pub const fn copy_code(text: &[u8], code: &mut [u8]) -> usize {
    let (mut at, mut length, mut is_in_comment) = (0, 0, false);
    while at < text.len() {
        let starts_comment = text[at] == b'/' && at + 1 < text.len() && text[at + 1] == b'/';
        is_in_comment = (is_in_comment || starts_comment) && text[at] != b'\n';
        if !is_in_comment {
            code[length] = text[at];
            length += 1;
        }
        at += 1;
    }
    length
}

pub const fn code_of<const LENGTH: usize>(text: &[u8]) -> [u8; LENGTH] {
    let mut code = [0; LENGTH];
    copy_code(text, &mut code);
    code
}

pub const fn as_text(code: &[u8]) -> &str {
    let Ok(text) = str::from_utf8(code) else { panic!("a shader is not UTF-8") };
    text
}
