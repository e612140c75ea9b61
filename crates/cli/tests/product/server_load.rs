//! Clients that stall, leave or send too much keep nobody else out.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::server::Server;
use crate::support::*;

fn connect(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(server.url.trim_start_matches("http://").trim_end_matches("/v1")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream
}

/// A connection that has announced `length` bytes, and sent `body`.
fn upload(server: &Server, length: u64, headers: &str, body: &[u8]) -> TcpStream {
    let mut stream = connect(server);
    let head = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n"
    );
    // The server may refuse before all is sent.
    _ = stream.write_all(&[head.as_bytes(), body].concat());
    stream
}

fn send(server: &Server, request: &Value) -> TcpStream {
    let body = request.to_string();
    upload(server, body.len() as u64, "", body.as_bytes())
}

/// All that comes until the server closes the connection.
fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

fn greet(server: &Server) -> u16 {
    server.post(&question(json!("Hi"), json!({}))).0
}

/// Waits for what follows when the server has noticed something.
fn eventually(holds: impl Fn() -> bool) {
    assert!((0..600).any(|_| holds() || {
        std::thread::sleep(Duration::from_millis(50));
        false
    }));
}

#[test]
fn silent_connections_and_stalled_uploads_hold_no_place_and_are_dropped() {
    let server = Server::start(&["models/qwen2", "--max-queue", "2"]);
    let (silent, stalled) = (connect(&server), [(); 4].map(|()| upload(&server, 100, "", b"{")));
    assert_eq!(greet(&server), 200);
    assert!(rest(upload(&server, 5_000_000_000, "expect: 100-continue\r\n", b"")).starts_with("HTTP/1.1 413"));
    rest(silent);
    assert!(stalled.into_iter().all(|stream| rest(stream).contains("stalled")));
}

#[test]
fn unfinished_bodies_share_one_limit_and_leave_room_for_plain_requests() {
    let server = Server::start(&["models/qwen2", "--max-waiting-bytes", "16MiB"]);
    let large = question(json!("Hi"), json!({"user": "a".repeat(3 << 20)})).to_string();
    let status_of_large = || {
        let mut start = [0; 12];
        let outcome = upload(&server, large.len() as u64, "", large.as_bytes()).read_exact(&mut start);
        outcome.is_ok().then(|| String::from_utf8_lossy(&start[9..]).into_owned())
    };
    let holders = [(); 3].map(|()| upload(&server, 5 << 20, "", &vec![b' '; 4 << 20]));
    eventually(|| status_of_large().as_deref() == Some("429"));
    assert_eq!(greet(&server), 200);
    drop(holders);
    eventually(|| status_of_large().as_deref() == Some("200"));
}

fn endless(fields: Value) -> Value {
    let mut request = question(json!("Hi"), fields);
    (request["n"], request["max_tokens"], request["logit_bias"]) = (json!(128), Value::Null, json!({"64": 100}));
    request
}

#[test]
fn a_client_that_leaves_frees_its_place_at_once() {
    let server = Server::start(&["models/qwen2", "--parallel", "1", "--max-queue", "1"]);
    let mut running = send(&server, &endless(json!({"stream": true})));
    running.read_exact(&mut [0]).unwrap();
    std::thread::spawn(move || std::io::copy(&mut running, &mut std::io::sink()));
    // It is refused as malformed only once it has a place.
    let probe = || server.post(&json!({})).0;
    let waiting = loop {
        let waiting = send(&server, &question(json!("Hi"), json!({})));
        std::thread::sleep(Duration::from_millis(100));
        if probe() == 429 {
            break waiting;
        }
    };
    drop(waiting);
    eventually(|| probe() == 400);
}

#[test]
fn a_stream_that_is_not_read_is_dropped_and_the_next_client_is_answered() {
    let server = Server::start(&["models/qwen2", "--parallel", "1", "--context", "256"]);
    let mut unread = send(&server, &endless(json!({"stream": true, "logprobs": true, "top_logprobs": 20})));
    unread.read_exact(&mut [0]).unwrap();
    assert_eq!(greet(&server), 200);
    assert!(!rest(unread).contains("[DONE]"));
}
