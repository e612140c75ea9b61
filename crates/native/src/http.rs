//! HTTP through ureq, with the system's certificates and proxy settings.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ocellus_engine::{Http, HttpRequest, HttpResponse};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

const MOST_REDIRECTS: u32 = 10;

pub(crate) struct Client(ureq::Agent);

/// TLS with the certificates that the system trusts.
pub fn tls_config() -> TlsConfig {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but AWS-LC takes minutes to compile")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider).build()
}

impl Client {
    pub fn new() -> Self {
        let config = ureq::Agent::config_builder()
            .user_agent(concat!("ocellus/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls_config())
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(16)
            .max_idle_connections_per_host(8)
            .timeout_connect(Some(Duration::from_secs(15)))
            // A mirror may fetch a file from the hub before it answers.
            .timeout_recv_response(Some(Duration::from_secs(120)))
            // A slow body that is cut here goes on in another request; a stalled one is given up.
            .timeout_recv_body(Some(Duration::from_secs(30)));
        Self(config.build().into())
    }
}

#[async_trait(?Send)]
impl Http for Client {
    async fn fetch(&self, request: HttpRequest) -> Result<HttpResponse, String> {
        let agent = self.0.clone();
        blocking::unblock(move || fetch(&agent, request).map_err(|error| error.to_string())).await
    }
}

/// Follows redirects itself, because the hub puts a file's hash and commit on the redirect.
fn fetch(agent: &ureq::Agent, mut request: HttpRequest) -> Result<HttpResponse, ureq::Error> {
    let (mut uri, mut carried) = (Uri::try_from(&request.url).map_err(ureq::http::Error::from)?, Vec::new());
    for redirects in 0..=MOST_REDIRECTS {
        let start = ureq::http::Request::builder().method(request.method).uri(&uri);
        let built = request.headers.iter().fold(start, |builder, (name, value)| builder.header(*name, value));
        let mut config = agent.configure_request(built.body(())?);
        if let patience @ Some(_) = request.patience.map(|milliseconds| Duration::from_millis(milliseconds.into())) {
            config = config.timeout_resolve(patience).timeout_connect(patience);
            config = config.timeout_recv_response(patience).timeout_recv_body(patience);
        }
        let (head, stream) = agent.run(config.build())?.into_parts();
        let headers =
            head.headers.iter().filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
        let mut body = Vec::new();
        let cut = stream.into_reader().take(request.limit.saturating_add(1)).read_to_end(&mut body).err();

        let location = head.headers.get("location").filter(|_| head.status.is_redirection());
        let Some(next) = location.and_then(|location| follow(&uri, location.to_str().ok()?)) else {
            carried.extend(headers);
            let cut = cut.map(|error| format!("the connection was cut ({error})"));
            let redirected_to = (redirects > 0).then(|| uri.to_string());
            return Ok(HttpResponse { status: head.status.as_u16(), redirected_to, headers: carried, body, cut });
        };
        carried.extend(headers.filter(|(name, _)| name == "x-linked-etag" || name == "x-repo-commit"));
        if (next.scheme(), next.authority()) != (uri.scheme(), uri.authority()) {
            request.headers.retain(|(name, _)| *name != "authorization");
        }
        uri = next;
    }
    Err(ureq::Error::TooManyRedirects)
}

/// The address that a `Location` header leads to.
fn follow(from: &Uri, location: &str) -> Option<Uri> {
    let absolute =
        if location.starts_with("//") { format!("{}:{location}", from.scheme_str()?) } else { location.to_owned() };
    if let Some(address) = absolute.parse::<Uri>().ok().filter(|address| address.scheme().is_some()) {
        return Some(address);
    }
    // Hosts send characters that RFC 3986 does not allow. In a path they are escaped, and a signed query must stay as it is.
    const NOT_IN_PATHS: &AsciiSet = &CONTROLS.add(b'[').add(b']').add(b'|').add(b'^').add(b'{').add(b'}').add(b' ');
    let (reference, query) = location.split_at(location.find('?').unwrap_or(location.len()));
    let [path, reference] = [from.path(), reference].map(|path| utf8_percent_encode(path, NOT_IN_PATHS).to_string());
    let base = fluent_uri::Iri::parse(format!("{}://{}{path}", from.scheme_str()?, from.authority()?)).ok()?;
    let address = fluent_uri::IriRef::parse(reference).ok()?.resolve_against(&base).ok()?;
    format!("{address}{query}").parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn locations_of_every_form_are_followed() {
        let from = "https://a.example/b/c?d".parse().unwrap();
        for (location, expected) in [
            ("http://e.example/f", "http://e.example/f"),
            ("//e.example/f", "https://e.example/f"),
            ("/f?g=http://h", "https://a.example/f?g=http://h"),
            ("f", "https://a.example/b/f"),
            ("?g", "https://a.example/b/c?g"),
            ("../f#g", "https://a.example/f"),
            ("https://e.example/f[1]|g", "https://e.example/f[1]|g"),
            ("//[::1]:8/f", "https://[::1]:8/f"),
            ("f[1]|g h", "https://a.example/b/f%5B1%5D%7Cg%20h"),
            ("/f?g=[h]|i", "https://a.example/f?g=[h]|i"),
        ] {
            assert_eq!(super::follow(&from, location).unwrap(), expected);
        }
    }
}
