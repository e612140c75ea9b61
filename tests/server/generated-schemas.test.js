// The schemas that zod and pydantic generate, on a model with random weights: only the grammar makes its answers valid.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";

import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { z } from "zod";

import { fixtures, question, startServer } from "./support.js";

const Tree = z.object({ get leaves() { return z.array(Tree).max(2); } });
const [flag, colour] = [z.boolean(), z.enum(["red", "green"])];
const [cat, dog] = [z.object({ kind: z.literal("cat"), purrs: flag }), z.object({ kind: z.literal("dog") })];
const ZOD = [
  ...[z.email(), z.url(), z.uuid(), z.uuidv7(), z.guid(), z.nanoid(), z.cuid2(), z.ulid(), z.jwt(), z.emoji(), z.hostname()],
  ...[z.ipv4(), z.ipv6(), z.cidrv4(), z.mac(), z.e164(), z.base64(), z.base64url(), z.hex(), z.hash("md5")],
  ...[z.iso.date(), z.iso.time(), z.iso.datetime(), z.iso.datetime({ offset: true }), z.iso.duration()],
  ...[z.string().startsWith("a.").endsWith("z"), z.string().includes("x"), z.string().uppercase().length(3)],
  ...[z.string().regex(/^(?=.*\d)[a-z\d]{4}$/), z.string().regex(/^\p{L}{1,4}$/u), z.templateLiteral(["id-", z.int()])],
  ...[z.int(), z.int32(), z.uint32(), z.float32(), z.float64(), z.number().gt(0).lte(1), z.number().min(0).max(9).multipleOf(0.01)],
  ...[z.record(z.string(), flag), z.record(colour, flag), z.partialRecord(colour, flag), z.record(z.string().min(2), flag)],
  ...[z.tuple([flag, colour]), z.tuple([flag], colour), z.array(colour).nonempty(), z.looseObject({ a: flag }), cat.catchall(flag)],
  ...[z.discriminatedUnion("kind", [cat, dog]), z.union([cat, z.null(), colour]), z.xor([flag, colour]), z.intersection(z.int().min(1), z.int().max(5))],
  ...[z.never().optional(), z.json(), z.unknown(), z.literal([1, "a", null]), colour.nullish().default("red").describe("A colour"), Tree, z.file()],
];

const python = `${process.env.OCELLUS_TOOLS}/python/bin/python`;
const saved = readFileSync(`${fixtures}/generated-schemas.jsonl`, "utf8").trim().split("\n").map(JSON.parse);
const sets = {
  zod: ZOD.map((value) => z.toJSONSchema(z.object({ value }))),
  pydantic: Object.values(JSON.parse(execFileSync(python, [`${import.meta.dirname}/pydantic_schemas.py`]))),
  "other versions of both": saved.map(({ schema }) => schema),
};

/** A copy of a schema without the constraints that the warnings name. */
function enforcedPart(schema, warnings) {
  const isNamed = (key, value) => warnings.some((text) => text.includes(`\`${key}\``) && (key !== "pattern" || text.includes(value.slice(0, 100))));
  return JSON.parse(JSON.stringify(schema), (key, value) => (isNamed(key, value) ? undefined : value));
}

const { client } = await startServer(after, "qwen2");
const { model } = JSON.parse(readFileSync(`${fixtures}/models/qwen2/tokenizer.json`, "utf8"));
// Random weights seldom end a string, a number or a list by themselves.
const logit_bias = Object.fromEntries(['"', "}", "]"].map((token) => [model.vocab[token], 5]));

for (const [source, schemas] of Object.entries(sets)) {
  test(`every schema of ${source} is accepted, and each finished answer follows what is enforced`, async (t) => {
    const ajv = addFormats(new Ajv({ strict: false, logger: false, multipleOfPrecision: 9 }));
    const [faults, counts] = [[], { warned: 0, finished: 0 }];
    for (const [seed, schema] of schemas.entries()) {
      const format = (strict) => ({ type: "json_schema", json_schema: { name: "answer", schema, strict } });
      const ask = (fields) => client.chat.completions.create(question("Hi", fields)).catch((error) => ({ error, choices: [] }));
      const { error, choices, warnings = [] } = await ask({ response_format: format(false), n: 2, temperature: 1, seed, max_tokens: 80, logit_bias });
      const name = JSON.stringify(schema.properties.value).slice(0, 200);
      if (error) faults.push(`${name}: ${error.message}`);
      const isValid = ajv.compile(enforcedPart(schema, warnings));
      for (const { message } of choices.filter(({ finish_reason }) => finish_reason === "stop")) {
        counts.finished++;
        if (!isValid(JSON.parse(message.content))) faults.push(`${name}: ${message.content} ${ajv.errorsText(isValid.errors)}`);
      }
      counts.warned += Math.min(warnings.length, 1);
      const strict = await ask({ response_format: format(true), max_tokens: 1 });
      if (!error && Boolean(strict.error) !== warnings.length > 0) faults.push(`${name}: strict and the warnings disagree`);
    }
    t.diagnostic(`${schemas.length} schemas, ${counts.warned} with a warning; ${counts.finished} of ${2 * schemas.length} answers finished`);
    assert.deepEqual(faults, []);
    assert.ok(counts.finished > schemas.length && counts.warned < schemas.length / 2);
  });
}
