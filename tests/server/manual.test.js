// The requests that the manual shows.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { after, test } from "node:test";
import { promisify } from "node:util";

import { example } from "../manual.js";
import { fixtures, startServer } from "./support.js";

const { baseURL, client } = await startServer(after, "smolvlm");

test("curl asks about a picture", async () => {
  const command = example("docs/cli.md", "/v1/chat/completions").replace("http://127.0.0.1:8080/v1", baseURL);
  const options = { cwd: `${fixtures}/images`, env: { ...process.env, no_proxy: "*" } };
  const { choices, usage } = JSON.parse((await promisify(execFile)("bash", ["-c", command], options)).stdout);
  assert.ok(choices[0].message.content && usage.prompt_tokens > 90, JSON.stringify(usage));
});

test("a tool is called, and its result is read", async () => {
  const request = JSON.parse(example("docs/requests.md", "switch_lamp"));
  const { message } = (await client.chat.completions.create(request)).choices[0];
  const [{ id, function: called }] = message.tool_calls;
  assert.deepEqual([called.name, typeof JSON.parse(called.arguments).on], ["switch_lamp", "boolean"]);

  const messages = [...request.messages, message, { role: "tool", tool_call_id: id, content: "done" }];
  const next = await client.chat.completions.create({ ...request, messages, tool_choice: "none", max_tokens: 4 });
  assert.ok(next.choices[0].message.content);
});
