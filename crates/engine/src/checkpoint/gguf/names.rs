//! Which of a model's files are meant.

use crate::storage::Files;
use crate::{ErrorCode, Result};

/// What is taken of several files when no type is named, as in llama.cpp.
const USUAL_TYPE: &str = "Q4_K_M";

/// For `x-00001-of-00003.gguf`, `x` and 3.
fn split(file: &str) -> Option<(&str, u32)> {
    let (start, count) = file.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = start.rsplit_once('-')?;
    let is_number = |digits: &str| digits.len() == 5 && digits.bytes().all(|byte| byte.is_ascii_digit());
    (is_number(number) && is_number(count)).then_some((stem, count.parse().ok().filter(|count| *count > 0)?))
}

/// All parts of the file, in order.
pub(crate) fn parts(file: &str) -> Vec<String> {
    let all = |(stem, count)| (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.gguf")).collect();
    split(file).map_or_else(|| vec![file.to_owned()], all)
}

/// Whether the name ends in the tag, after a separator: `F16` is not `BF16`.
fn has_tag(file: &str, tag: &str) -> bool {
    let stem = split(file).map_or(file.trim_end_matches(".gguf"), |(stem, _)| stem).to_ascii_lowercase();
    stem.strip_suffix(&tag.to_ascii_lowercase())
        .is_some_and(|before| before.is_empty() || before.ends_with(['-', '.', '_', '/']))
}

/// The model's file and its projector's. Without a `wanted` name or tag, it is the only model or the usual type, and
/// `None` means that there is no GGUF file.
fn pick(names: &[String], wanted: Option<&str>) -> std::result::Result<Option<(String, Option<String>)>, String> {
    let firsts = names.iter().filter(|name| name.ends_with(".gguf") && parts(name)[0] == **name);
    let (projectors, models): (Vec<&String>, Vec<&String>) =
        firsts.partition(|name| name.to_ascii_lowercase().contains("mmproj"));
    let tagged = |wanted: &str| {
        models.iter().copied().filter(|name| *name == wanted || has_tag(name, wanted)).min_by_key(|name| name.len())
    };
    let model = match (wanted, &models[..]) {
        (None, []) => return Ok(None),
        (None, [only]) => Some(*only),
        (None, _) => tagged(USUAL_TYPE),
        (Some(wanted), _) => tagged(wanted),
    };
    let Some(model) = model else {
        let list = models.iter().take(30).map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
        return Err(match wanted {
            Some(wanted) if models.is_empty() => format!("has no GGUF file for {wanted}"),
            Some(wanted) => format!("has no GGUF file for {wanted}, but these: {list}"),
            None => {
                format!("has several GGUF files; name one, or on the hub add its type, as in :Q8_0. They are {list}")
            }
        });
    };
    // A tower is as good at 8 bits as at 16, and a float model asks for exact answers.
    let exact = ["f16", "bf16", "f32"].iter().any(|tag| has_tag(model, tag));
    let order = if exact { ["f16", "bf16", "f32", "q8_0"] } else { ["q8_0", "f16", "bf16", "f32"] };
    let projector = projectors
        .into_iter()
        .min_by_key(|name| order.iter().position(|tag| has_tag(name, tag)).unwrap_or(order.len()));
    Ok(Some((model.clone(), projector.cloned())))
}

/// The GGUF files to load, if the model is in that form.
pub(crate) async fn choose(files: &Files<'_>) -> Result<Option<(String, Option<String>)>> {
    let choice = files.choice();
    let found = match choice.model {
        // A file that is named outright may lie among unrelated ones.
        Some(file) if file.ends_with(".gguf") => Some((file, None)),
        wanted => pick(&files.list().await?, wanted.as_deref())
            .map_err(|fault| ErrorCode::NotFound.with(format!("{} {fault}", files.model())))?,
    };
    Ok(found.map(|(model, projector)| (model, choice.projector.or(projector))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_picks_its_file_and_a_fitting_projector() {
        let names = "a-BF16.gguf a-F16.gguf a.IQ4_K.gguf a-Q4_K_M.gguf Q8_0/a-Q8_0-00002-of-00002.gguf \
            Q8_0/a-Q8_0-00001-of-00002.gguf mmproj-a-Q8_0.gguf mmproj-a-f16.gguf README.md";
        let names: Vec<String> = names.split_whitespace().map(str::to_owned).collect();
        for (tag, model, projector) in [
            ("q4_k_m", "a-Q4_K_M.gguf", "mmproj-a-Q8_0.gguf"),
            ("F16", "a-F16.gguf", "mmproj-a-f16.gguf"),
            ("Q8_0", "Q8_0/a-Q8_0-00001-of-00002.gguf", "mmproj-a-Q8_0.gguf"),
        ] {
            assert_eq!(pick(&names, Some(tag)), Ok(Some((model.to_owned(), Some(projector.to_owned())))));
        }
        assert!(pick(&names, Some("Q4_K")).unwrap_err().contains("but these: a-BF16.gguf"));
        assert_eq!(pick(&names, None), pick(&names, Some("Q4_K_M")));
        assert!(pick(&names[..3], None).unwrap_err().contains("several"));
        assert_eq!(pick(&names[8..], None), Ok(None));
    }
}
