//! The parts of a URL that may be secret: its user and password, and its query.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::percent_decode_str;

/// A URL, taken apart.
pub(super) struct Address<'a> {
    /// The scheme, the host and the port.
    pub origin: String,
    pub path: &'a str,
    /// Empty, or from the `?` on.
    pub query: &'a str,
    user: Option<&'a str>,
}

impl<'a> Address<'a> {
    pub fn parse(url: &'a str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, host) = authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        let rest = rest.split('#').next().unwrap_or_default();
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        Some(Self { origin: format!("{scheme}://{host}"), path, query, user })
    }

    /// The value of an `Authorization` header for its user and password.
    pub fn authorization(&self) -> Option<String> {
        let user = self.user?;
        let pair = if user.contains(':') { user.to_owned() } else { format!("{user}:") };
        Some(format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>())))
    }
}

/// A name as it may be shown and stored. What is not a URL stays as it is.
pub(super) fn without_secrets(name: &str) -> String {
    Address::parse(name).map_or_else(|| name.to_owned(), |address| address.origin + address.path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_a_query_and_a_fragment_are_left_out() {
        for (url, shown) in [
            ("https://me:p%40ss@a.example:8/m@v1/x.gguf?sig=a@b/c#d", "https://a.example:8/m@v1/x.gguf"),
            ("http://a.example?key=1", "http://a.example"),
            ("ftp://me:a@b@a.example/m#key", "ftp://a.example/m"),
            ("owner/name@v1", "owner/name@v1"),
        ] {
            assert_eq!(without_secrets(url), shown);
        }
        assert_eq!(
            Address::parse("http://me:p%40ss@a.example").unwrap().authorization().unwrap(),
            "Basic bWU6cEBzcw=="
        );
    }
}
