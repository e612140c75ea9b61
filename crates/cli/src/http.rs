//! HTTP through ureq, with the system's certificates and proxy settings.

use std::io::Read;
use std::time::Duration;

use async_trait::async_trait;
use ocellus_engine::{Http, HttpRequest, HttpResponse};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

pub(crate) struct Client(ureq::Agent);

impl Client {
    pub fn new() -> Self {
        let config = ureq::Agent::config_builder()
            .user_agent(concat!("ocellus/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .max_idle_connections(16)
            .max_idle_connections_per_host(8)
            .timeout_connect(Some(Duration::from_secs(15)))
            // One response is a few megabytes, so this is only reached by a connection that has stalled.
            .timeout_per_call(Some(Duration::from_secs(600)));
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

fn fetch(agent: &ureq::Agent, request: HttpRequest) -> Result<HttpResponse, ureq::Error> {
    let start = ureq::http::Request::builder().method(request.method).uri(request.url);
    let built = request.headers.into_iter().fold(start, |builder, (name, value)| builder.header(name, value));
    let (head, stream) = agent.run(built.body(())?)?.into_parts();
    let mut body = Vec::new();
    stream.into_reader().take(request.limit.saturating_add(1)).read_to_end(&mut body)?;
    let headers =
        head.headers.iter().filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
    Ok(HttpResponse { status: head.status.as_u16(), headers: headers.collect(), body })
}
