//! The rules for strings.

use llguidance::derivre::{RegexAst, RegexBuilder};
use ocellus_chat::Syntax;
use serde_json::Value;

use super::Writer;
use super::spelling::{Place, Spelling, quote};
use crate::json_rule;

const ANY: &str = "(?s:.*)";
const DATE: &str = r"[0-9]{4}-(?:(?:0[13578]|1[02])-31|(?:0[13-9]|1[0-2])-30|(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]))";
const TIME: &str = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?(?:Z|[+-](?:[01][0-9]|2[0-3]):[0-5][0-9])";
const HOST: &str = r"[A-Za-z0-9]+(?:[.-][A-Za-z0-9]+)*";

/// A regular expression for the usual strings of a format. The engine's own are out of reach outside JSON.
fn regex_of_format(format: &str) -> Option<String> {
    Some(match format {
        "date" => DATE.to_owned(),
        "time" => TIME.to_owned(),
        "date-time" => format!("{DATE}T{TIME}"),
        "uuid" => "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}".to_owned(),
        "email" => format!(r"[A-Za-z0-9_%+-]+(?:\.[A-Za-z0-9_%+-]+)*@{HOST}"),
        "uri" => format!(
            r"[a-z][a-z0-9+.-]*:\/\/{HOST}(?::[0-9]+)?(?:[\/?](?:[A-Za-z0-9._~!$&'()*+,;=:@\/?-]|%[0-9A-Fa-f]{{2}})*)?"
        ),
        _ => return None,
    })
}

/// One for whole strings in which a schema's pattern is found, unless that has anchors in its middle.
fn regex_of_pattern(pattern: &str) -> Option<String> {
    let (before, rest) = pattern.strip_prefix('^').map_or((ANY, pattern), |rest| ("", rest));
    let unescaped = rest.strip_suffix('$').filter(|rest| (rest.len() - rest.trim_end_matches('\\').len()) % 2 == 0);
    let (rest, after) = unescaped.map_or((rest, ANY), |rest| (rest, ""));
    let regex = format!("{before}(?:{}){after}", llguidance::regex_to_lark(rest, "dw"));
    RegexBuilder::new().mk(&RegexAst::Regex(regex.clone())).is_ok().then_some(regex)
}

impl Writer<'_> {
    /// The ways to write a string that follows `schema`, with what follows it.
    pub(super) fn string(&mut self, schema: &Value, spelling: Spelling) -> Vec<String> {
        let Some((around, banned)) = spelling.bare_string() else {
            // Python prints the strings in a list with single quotes.
            let is_free = schema.as_object().is_some_and(|keywords| keywords.len() == 1);
            let is_listed = (spelling.syntax, spelling.place) == (Syntax::Python, Place::Inner);
            let single = (is_free && is_listed).then(|| self.terminal(r"/'[^'\\\x00-\x1f]*'/"));
            return single.into_iter().chain([self.rule(&json_rule(schema.clone()))]).collect();
        };
        let (least, most) = (schema["minLength"].as_u64().unwrap_or(0), schema["maxLength"].as_u64());
        if most.is_some_and(|most| most < least) {
            return Vec::new();
        }
        let mut all = vec![format!("/(?s:.{{{least},{}}})/", most.map_or(String::new(), |most| most.to_string()))];
        for (keyword, convert) in [("format", regex_of_format as fn(&str) -> _), ("pattern", regex_of_pattern)] {
            let Some(given) = schema[keyword].as_str() else { continue };
            match convert(given) {
                Some(regex) => all.push(format!("/{regex}/")),
                None => _ = self.lost.insert(format!("the `{keyword}` {given:.100}")),
            }
        }
        let [before, after] = around.map(quote);
        let text = self.terminal(&format!("{} & ~(/{ANY}/ {} /{ANY}/)", all.join(" & "), quote(banned)));
        vec![self.terminal(&format!("{before} {text} {after}"))]
    }
}
