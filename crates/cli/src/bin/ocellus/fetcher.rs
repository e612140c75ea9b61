//! Fetches the pictures that a request gives by URL. A server must not become a way into its own network by that.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use ocellus_engine::chat::{Image, ImageSource};
use ocellus_engine::{ErrorCode, Limits, Result};
use ureq::config::{Config, ConfigBuilder};
use ureq::http::Uri;
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};

const USER_PATIENCE: Duration = Duration::from_secs(120);
/// How much of a picture is read at a time.
const STEP: usize = 64 << 10;
const PRIVATE: &str = "it leads to a private or local address, which only --allow-private-urls permits";

pub fn is_web_url(text: &str) -> bool {
    let is_known = |scheme: &str| ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    text.trim().split_once("://").is_some_and(|(scheme, _)| is_known(scheme))
}

/// Whether an address is one of the internet's, by IANA's registries of special-purpose addresses.
pub fn is_public(address: IpAddr) -> bool {
    const SPECIAL: [([u8; 3], u32); 14] = [
        ([0, 0, 0], 8),
        ([10, 0, 0], 8),
        ([100, 64, 0], 10),
        ([127, 0, 0], 8),
        ([169, 254, 0], 16),
        ([172, 16, 0], 12),
        ([192, 0, 0], 24),
        ([192, 0, 2], 24),
        ([192, 88, 99], 24),
        ([192, 168, 0], 16),
        ([198, 18, 0], 15),
        ([198, 51, 100], 24),
        ([203, 0, 113], 24),
        ([224, 0, 0], 3),
    ];
    match address.to_canonical() {
        IpAddr::V4(address) => SPECIAL
            .iter()
            .all(|&([a, b, c], bits)| (address.to_bits() ^ u32::from_be_bytes([a, b, c, 0])).leading_zeros() < bits),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 reaches the IPv4 address in its last bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into()),
            [0x2001, 0..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

/// Every connection, after a redirect too, goes to an address that this has passed.
struct Vetting(Box<dyn Fn(SocketAddr) -> bool + Send + Sync>);

impl std::fmt::Debug for Vetting {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Vetting")
    }
}

impl Resolver for Vetting {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> std::result::Result<ResolvedSocketAddrs, ureq::Error> {
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        if addresses.iter().all(|address| (self.0)(*address)) {
            Ok(addresses)
        } else {
            Err(ureq::Error::Other(PRIVATE.into()))
        }
    }
}

#[derive(Clone)]
pub struct Fetcher {
    agent: ureq::Agent,
    limits: Limits,
    /// For all pictures of a request.
    time: Duration,
}

fn settings() -> ConfigBuilder<AgentScope> {
    Config::builder()
        .user_agent(concat!("ocellus/", env!("CARGO_PKG_VERSION")))
        .tls_config(ocellus_native::tls_config())
        .max_redirects(5)
}

impl Fetcher {
    /// For URLs from other people, which may lead only to the addresses that `allows` passes.
    pub fn new(allows: impl Fn(SocketAddr) -> bool + Send + Sync + 'static, limits: Limits, time: Duration) -> Self {
        // A proxy would look the name up itself, past the rule.
        let config = settings().proxy(None).build();
        let agent = ureq::Agent::with_parts(config, DefaultConnector::default(), Vetting(Box::new(allows)));
        Self { agent, limits, time }
    }

    /// For URLs that the user gave on the command line.
    pub fn for_user(limits: Limits) -> Self {
        Self { agent: settings().build().into(), limits, time: USER_PATIENCE }
    }

    /// Puts each numbered picture's file in the place of its http(s) URL. It blocks.
    /// `make_room` is asked before a file's buffer takes so many more bytes.
    pub fn inline<'a>(
        &self,
        images: impl IntoIterator<Item = (usize, &'a mut Image)>,
        mut make_room: impl FnMut(&mut Vec<u8>, usize) -> Result<()>,
    ) -> Result<()> {
        let (end, mut room) = (Instant::now() + self.time, self.limits.request_bytes);
        for (number, image) in images.into_iter().take(self.limits.pictures as usize) {
            let url = match &image.source {
                ImageSource::Url(url) if is_web_url(url) => url,
                _ => continue,
            };
            let limit = self.limits.picture_bytes.min(room);
            let failed = |error| {
                let cause = match error {
                    ureq::Error::Other(cause) => cause.to_string(),
                    ureq::Error::StatusCode(status) => format!("its server answered {status}"),
                    _ if Instant::now() >= end => format!("it took more than {} seconds", self.time.as_secs()),
                    other => other.to_string(),
                };
                ErrorCode::InvalidImage.with(format!("picture {number} could not be fetched: {cause:.200}"))
            };
            let (mut body, mut bytes) =
                (self.get(url.trim(), end).map_err(failed)?.take(limit.saturating_add(1)), Vec::new());
            let mut step = vec![0; STEP];
            while let count @ 1.. = body.read(&mut step).map_err(|error| failed(error.into()))? {
                make_room(&mut bytes, count)?;
                bytes.extend_from_slice(&step[..count]);
            }
            if bytes.len() as u64 > limit {
                return Err(
                    ErrorCode::TooLarge.with(format!("picture {number} is larger than the limit of {limit} bytes"))
                );
            }
            room -= bytes.len() as u64;
            image.source = ImageSource::Bytes(bytes);
        }
        Ok(())
    }

    fn get(&self, url: &str, end: Instant) -> std::result::Result<impl Read + use<>, ureq::Error> {
        let left = end.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        Ok(self.agent.get(url).config().timeout_global(Some(left)).build().call()?.into_body().into_reader())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn only_addresses_of_the_internet_are_public() {
        let public = "1.1.1.1 100.128.0.1 172.32.0.1 223.255.255.255 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808";
        let private = "0.0.0.0 10.1.2.3 100.127.0.1 127.9.9.9 169.254.1.1 172.31.0.1 192.168.1.1 198.19.0.1 224.0.0.1 \
            255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1";
        for (addresses, expected) in [(public, true), (private, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    /// A loopback server that gives every request this answer, and leaves the connection open.
    fn serve(answer: String) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            let mut open = Vec::new();
            for mut stream in listener.incoming().map(|stream| stream.unwrap()) {
                BufReader::new(&stream).lines().map_while(|line| line.ok()).find(String::is_empty);
                _ = stream.write_all(format!("HTTP/1.1 {answer}").as_bytes());
                open.push(stream);
            }
        });
        address
    }

    #[test]
    fn redirects_are_vetted_and_size_and_time_are_limited() {
        let file = |length: usize, sent: usize| {
            format!("200 OK\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{}", "a".repeat(sent))
        };
        let redirect = |to| {
            serve(format!("302 Found\r\nconnection: close\r\nlocation: http://{to}/\r\ncontent-length: 0\r\n\r\n"))
        };
        let (small, forbidden) = (serve(file(10, 10)), serve(file(10, 10)));
        let mut limits = Limits::default();
        limits.picture_bytes = 100;
        let fetcher = Fetcher::new(move |address| address != forbidden, limits, Duration::from_secs(2));
        let fetch = |address: SocketAddr| {
            let mut image =
                Image { source: ImageSource::Url(format!("http://{address}/")), detail: Default::default() };
            fetcher.inline([(1, &mut image)], |_, _| Ok(())).map(|()| image.source)
        };
        assert_eq!(fetch(redirect(small)), Ok(ImageSource::Bytes(b"a".repeat(10))));
        for (address, fault) in [
            (forbidden, "private"),
            (redirect(forbidden), "private"),
            (serve(file(5000, 5000)), "limit of 100"),
            (serve(file(50, 10)), "more than 2 seconds"),
        ] {
            let message = fetch(address).unwrap_err().message;
            assert!(message.contains(fault), "{message}");
        }
    }
}
