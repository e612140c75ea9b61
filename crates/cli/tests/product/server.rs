//! `ocellus serve`.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Stdio};

use serde_json::{Value, json};

use crate::command::ocellus;
use crate::support::*;

pub struct Server {
    pub process: Child,
    pub url: String,
    log: Lines<BufReader<ChildStderr>>,
    agent: ureq::Agent,
    _cache: tempfile::TempDir,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Server {
    pub fn start(arguments: &[&str]) -> Self {
        let cache = tempfile::tempdir().unwrap();
        let mut process =
            ocellus(cache.path(), &["serve", "--port", "0"]).args(arguments).stderr(Stdio::piped()).spawn().unwrap();
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let log = BufReader::new(process.stderr.take().unwrap()).lines();
        let mut server = Self { process, url: String::new(), log, agent, _cache: cache };
        server.url = server.log.find_map(|line| Some(line.unwrap().strip_prefix("Listening on ")?.to_owned())).unwrap();
        server
    }

    /// Its next lines, up to those of so many requests.
    pub fn log_of(&mut self, requests: usize) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        while lines.iter().filter(|line| line.starts_with("GET ") || line.starts_with("POST ")).count() < requests {
            lines.push(self.log.next().unwrap().unwrap());
        }
        lines
    }

    fn send_to(&self, route: &str, body: &str) -> Response {
        self.agent.post(format!("{}/{route}", self.url)).header("authorization", "Bearer key").send(body).unwrap()
    }

    pub fn send(&self, body: &str) -> Response {
        self.send_to("chat/completions", body)
    }

    pub fn post_to(&self, route: &str, request: &Value) -> (u16, Value) {
        read(self.send_to(route, &request.to_string()))
    }

    pub fn post(&self, request: &Value) -> (u16, Value) {
        self.post_to("chat/completions", request)
    }

    pub fn get(&self, route: &str) -> (u16, Value) {
        read(self.agent.get(format!("{}/{route}", self.url)).call().unwrap())
    }
}

type Response = ureq::http::Response<ureq::Body>;

fn read(mut response: Response) -> (u16, Value) {
    (response.status().as_u16(), serde_json::from_reader(response.body_mut().as_reader()).unwrap())
}

#[test]
fn it_answers_streamed_and_whole() {
    let server = Server::start(&["models/smolvlm"]);
    let mut models = server.agent.get(format!("{}/models", server.url)).call().unwrap();
    assert!(models.body_mut().read_to_string().unwrap().contains("smolvlm"));

    let content = json!([photo("cat"), text("What is this?")]);
    let (status, whole) = server.post(&question(content.clone(), json!({"model": "any"})));
    assert_eq!(
        (status, &whole["object"], &whole["usage"]["completion_tokens"]),
        (200, &json!("chat.completion"), &json!(6))
    );

    let mut response = server.send(&question(content, json!({"stream": true})).to_string());
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let body = response.body_mut().read_to_string().unwrap();
    let events = body.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
    let chunks = events.map(|event| serde_json::from_str::<Value>(event.strip_prefix("data: ").unwrap()).unwrap());
    let streamed: String =
        chunks.filter_map(|chunk| Some(chunk["choices"][0]["delta"]["content"].as_str()?.to_owned())).collect();
    assert_eq!(streamed, whole["choices"][0]["message"]["content"]);
}

#[test]
fn refusals_have_their_status() {
    let server = Server::start(&["models/smolvlm", "--api-key", "key", "--max-request-bytes", "2000"]);
    assert_eq!(server.agent.get(format!("{}/models", server.url)).call().unwrap().status(), 401);
    assert_eq!(server.send("{").status(), 400);
    let refusals = [
        (question(json!([picture(b"%PDF-1.7")]), json!({"stream": true})), 400, "invalid_image"),
        (question(json!("Hi"), json!({"best_of": 3})), 400, "unsupported_parameter"),
        (question(json!("long ".repeat(500)), json!({})), 413, "too_large"),
    ];
    for (request, status, code) in refusals {
        let (actual, body) = server.post(&request);
        assert_eq!((actual, &body["error"]["code"]), (status, &json!(code)));
    }
}

#[test]
fn the_answer_of_a_client_that_leaves_stops() {
    // The CPU could write thousands of tokens before the client has left.
    let server = Server::start(&["models/qwen2", "--device", "gpu"]);
    // Token 16 is "1", which is never merged with its neighbours. So a prompt that repeats the answer finds as many of
    // its tokens cached as were generated.
    let endless = question(json!("Hi"), json!({"stream": true, "max_tokens": null, "logit_bias": {"16": 100}}));
    let messages = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "1".repeat(3000)}]);
    let repeated = question(json!(""), json!({"messages": messages, "max_tokens": 1}));

    let mut response = server.send(&endless.to_string());
    let events = BufReader::new(response.body_mut().as_reader()).lines().map(Result::unwrap);
    assert_eq!(events.filter(|line| line.contains(r#""content":"1""#)).take(100).count(), 100);
    drop(response);
    let cached = server.post(&repeated).1["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap();
    assert!((100..3000).contains(&cached), "{cached} tokens were generated");
}
