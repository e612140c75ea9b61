// Random schemas on a model with random weights: only the grammar can make its answers valid.

import assert from "node:assert/strict";
import { test } from "node:test";

import Ajv from "ajv/dist/2020.js";

import { question, seeded, startServer } from "./support.js";

function randomSchema(below, depth) {
  const pick = (...options) => options[below(options.length)];
  const inner = () => randomSchema(below, depth - 1);
  const low = below(40) - 20;
  const leaves = [
    () => ({ type: pick("boolean", "null", ["boolean", "null"]) }),
    () => ({ type: "integer", minimum: low, maximum: low + below(300) }),
    () => ({ type: "integer", exclusiveMinimum: low, exclusiveMaximum: low + 20, multipleOf: 1 + below(7) }),
    () => ({ type: "number", minimum: low / 4, maximum: low / 4 + 3.5 }),
    () => ({ type: "string", minLength: below(3), maxLength: 2 + below(8) }),
    () => ({ type: "string", pattern: pick("^[a-c]{2}-\\d{1,3}$", "^(é|日本)\\.$", "^\"\\\\$") }),
    () => ({ enum: ["a\"b", "", 1.5, null, { k: [1] }, "ü\n"].filter(() => below(2)).concat("z") }),
    () => ({ const: pick("</s>", 7, [true]) }),
    () => ({ $ref: "#/$defs/list" }),
  ];
  const object = () => {
    const names = ["id", "a b", "名", "quo\"te"].filter(() => below(3));
    const properties = Object.fromEntries(names.map((name) => [name, inner()]));
    return { type: "object", properties, required: names.filter(() => below(3)), additionalProperties: false };
  };
  const branches = [
    object,
    object,
    () => ({ type: "array", items: inner(), minItems: below(2), maxItems: 1 + below(3) }),
    () => ({ type: "array", prefixItems: [inner(), inner()], items: false }),
    () => ({ anyOf: [inner(), inner()] }),
  ];
  return pick(...(depth > 0 && below(5) ? branches : leaves))();
}

const list = { anyOf: [{ type: "null" }, { type: "array", items: { $ref: "#/$defs/list" }, maxItems: 1 }] };

for (const [seed, model] of ["llama2", "qwen2"].entries()) {
  test(`every answer of ${model} that finishes follows its schema`, async (t) => {
    const { client } = await startServer(t.after.bind(t), model);
    const [below, ajv] = [seeded(seed + 1), new Ajv({ strict: false })];
    let finished = 0;
    for (let round = 0; round < 60; round++) {
      const schema = { ...randomSchema(below, 3), $defs: { list } };
      const response_format = { type: "json_schema", json_schema: { name: "random", schema } };
      const request = question("Hi", { response_format, n: 2, temperature: 1.5, seed: round, max_tokens: 100 });
      for (const { message, finish_reason } of (await client.chat.completions.create(request)).choices) {
        if (finish_reason === "length") continue;
        finished++;
        assert.ok(ajv.validate(schema, JSON.parse(message.content)), `${message.content} breaks ${JSON.stringify(schema)}`);
      }
    }
    t.diagnostic(`${finished} of 120 finished`);
    assert.ok(finished > 60);
  });
}
