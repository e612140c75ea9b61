//! What the Hugging Face hub's API says of a revision.

use std::collections::HashMap;

use serde_json::Value;

use super::transfer::Transfer;
use crate::{FileInfo, HttpResponse, Result};

const LONGEST_ANSWER: u64 = 16 << 20;

/// The commit that a load reads all of its files from.
#[derive(Default)]
pub(super) struct Pin {
    pub commit: Option<String>,
    /// The paths of all files, if the hub tells them.
    pub names: Vec<String>,
    /// What is known of the files, if the hub lists them.
    pub files: Option<HashMap<String, FileInfo>>,
}

/// `text` if it is a hash of so many hexadecimal digits. The hub masks those of gated files.
pub(super) fn hash(text: Option<&str>, digits: usize) -> Option<String> {
    let is_hash = |text: &&str| text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.filter(is_hash).map(str::to_ascii_lowercase)
}

fn json(response: &HttpResponse) -> Value {
    serde_json::from_slice(&response.body).ok().filter(|_| response.status == 200).unwrap_or_default()
}

/// Asks the API at `api`, which ends in the model's id. A mirror may have none, which gives an empty pin.
/// With `deep`, the files in folders are listed too.
pub(super) async fn pin(transfer: &Transfer, api: &str, revision: &str, deep: bool) -> Result<Pin> {
    let url = format!("{api}/revision/{revision}");
    // In a browser, a route without CORS headers fails as an absent host does.
    let Some(response) = transfer.look_up_if_reachable(&url, LONGEST_ANSWER).await? else { return Ok(Pin::default()) };
    let model = json(&response);
    let Some(commit) = hash(model["sha"].as_str(), 40) else { return Ok(Pin::default()) };
    let paths = model["siblings"].as_array().into_iter().flatten().filter_map(|file| file["rfilename"].as_str());
    let mut names: Vec<String> = paths.map(str::to_owned).collect();
    let deep = deep || names.iter().any(|name| name.starts_with("additional_chat_templates/"));
    let response = transfer
        .look_up(
            "GET",
            &format!("{api}/tree/{commit}{}", if deep { "?recursive=true" } else { "" }),
            None,
            LONGEST_ANSWER,
        )
        .await?;
    let listing = json(&response);
    let whole = response.header("link").is_none_or(|link| !link.contains("next"));
    let files: Option<HashMap<_, _>> =
        listing.as_array().filter(|_| whole).map(|entries| entries.iter().filter_map(file).collect());
    names.extend(files.iter().flat_map(HashMap::keys).cloned());
    names.retain(|path| path.split('/').all(super::is_plain_name));
    names.sort_unstable();
    names.dedup();
    Ok(Pin { commit: Some(commit), names, files })
}

fn file(entry: &Value) -> Option<(String, FileInfo)> {
    let name = entry["path"].as_str().filter(|_| entry["type"] == "file")?;
    let sha256 = hash(entry["lfs"]["oid"].as_str(), 64);
    let oid = hash(entry["oid"].as_str(), 40);
    // For a large file, git has only a pointer to it.
    let git_sha1 = oid.clone().filter(|_| entry["lfs"].is_null());
    let (size, version) = (entry["size"].as_u64(), sha256.clone().or(oid));
    Some((name.to_owned(), FileInfo { size, version, sha256, git_sha1, touched: None }))
}
