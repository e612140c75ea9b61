//! The npm package's types.

#[path = "../../../tests/support/typescript.rs"]
mod support;

use support::{declare, hold};

use crate::*;

#[test]
fn the_package_has_these_types() {
    let declarations = [
        declare::<ChatRequest>(),
        declare::<StreamOptions>(),
        declare::<Message>(),
        declare::<ChatCompletion>(),
        declare::<Choice>(),
        declare::<Reply>(),
        declare::<ChatChunk>(),
        declare::<ChunkChoice>(),
        declare::<Delta>(),
        declare::<FinishReason>(),
        declare::<Logprobs>(),
        declare::<TokenLogprob>(),
        declare::<Logprob>(),
        declare::<Usage>(),
        declare::<Timings>(),
        declare::<BoundingBox>(),
        declare::<PromptTokensDetails>(),
        declare::<CompletionTokensDetails>(),
        declare::<ResponseFormat>(),
        declare::<JsonSchema>(),
        declare::<Tool>(),
        declare::<ToolKind>(),
        declare::<FunctionDefinition>(),
        declare::<ToolCall>(),
        declare::<FunctionCall>(),
        declare::<ToolCallDelta>(),
        declare::<FunctionDelta>(),
        declare::<Embeddings>(),
        declare::<Embedding>(),
        declare::<EmbeddingUsage>(),
    ];
    hold("npm/src/generated/chat.ts", "\nimport type { ContentPart } from \"../content.js\";\n", &declarations);
}
