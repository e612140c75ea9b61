//! Who may use the server.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};
use ocellus_engine::{ErrorCode, Result};
use subtle::ConstantTimeEq;

pub struct Guard {
    /// Whether the server listens on this machine alone.
    pub loopback: bool,
    pub api_key: Option<String>,
    /// The other origins whose pages may call it, or `*`.
    pub origins: Vec<String>,
    /// The names that clients may call it by, besides the local ones.
    pub hosts: Vec<String>,
}

impl Guard {
    /// The request's origin, if it is one that was allowed by name.
    pub fn guest(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let is_allowed = |origin: &&HeaderValue| {
            self.origins.iter().any(|allowed| {
                allowed == "*" || allowed.trim_end_matches('/').as_bytes().eq_ignore_ascii_case(origin.as_bytes())
            })
        };
        headers.get(header::ORIGIN).filter(is_allowed).cloned()
    }

    fn answers_to(&self, host: &str) -> bool {
        name_in(host).is_some_and(|name| {
            name == "localhost"
                || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
                || self.hosts.iter().any(|allowed| name_in(allowed).as_ref() == Some(&name))
        })
    }

    pub fn check_site(&self, headers: &HeaderMap) -> Result<()> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        // A web page could point its own domain at 127.0.0.1 and so count as the same origin.
        if self.loopback && !self.answers_to(host) {
            let rule = "the Host header must be localhost, a loopback address, or a name given with --allow-host";
            return Err(ErrorCode::AccessDenied.with(rule));
        }
        let is_foreign = |origin: &str| origin.split_once("://").is_none_or(|(_, rest)| rest != host);
        if text(header::ORIGIN).is_some_and(is_foreign) && self.guest(headers).is_none() {
            return Err(ErrorCode::AccessDenied.with("web pages of other origins are refused; see --allow-origin"));
        }
        Ok(())
    }

    pub fn check_key(&self, headers: &HeaderMap) -> Result<()> {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key.as_bytes());
        match &self.api_key {
            Some(key) if !given.is_some_and(|given| given.ct_eq(key.as_bytes()).into()) => {
                Err(ErrorCode::InvalidApiKey
                    .with("the API key is missing or wrong; send it as `Authorization: Bearer KEY`"))
            }
            _ => Ok(()),
        }
    }
}

/// A host without its port, in lower case.
fn name_in(host: &str) -> Option<String> {
    Some(host.parse::<Authority>().ok()?.host().trim_matches(['[', ']']).to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(headers: &[(&'static str, &str)]) -> Result<()> {
        let headers = headers.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let guard = Guard {
            loopback: true,
            api_key: Some("key".to_owned()),
            origins: vec!["https://app.example/".to_owned()],
            hosts: vec!["Box.internal".to_owned()],
        };
        guard.check_site(&headers).and(guard.check_key(&headers))
    }

    #[test]
    fn only_a_local_caller_with_the_key_passes() {
        let key = ("authorization", "Bearer key");
        for host in ["localhost:8080", "127.0.0.1", "[::1]:80", "box.INTERNAL:8080"] {
            assert_eq!(check(&[("host", host), key, ("origin", &format!("http://{host}"))]), Ok(()));
        }
        assert_eq!(check(&[("host", "localhost"), key, ("origin", "https://app.example")]), Ok(()));
        let code = |headers: &[(&'static str, &str)]| check(headers).unwrap_err().code;
        for host in ["localhost.example:8080", "box.internal.example", "a.box.internal", ""] {
            assert!(check(&[("host", host), key]).unwrap_err().message.contains("--allow-host"), "{host}");
        }
        assert_eq!(code(&[("host", "localhost"), key, ("origin", "null")]), ErrorCode::AccessDenied);
        assert_eq!(code(&[("host", "localhost"), key, ("origin", "https://page.example")]), ErrorCode::AccessDenied);
        assert_eq!(code(&[("host", "localhost"), ("authorization", "Bearer ke")]), ErrorCode::InvalidApiKey);
        assert_eq!(code(&[("host", "localhost")]), ErrorCode::InvalidApiKey);
    }
}
