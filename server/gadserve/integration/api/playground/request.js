// From the form's fields to a request, and from a request to the server's reply.

import {indent, isObject, parse} from "./json.js";
import {hasOptions} from "./schema.js";

const ROUTE = "v1/chat/completions";
const SIDES = {
  mask: {mode: {mode: "mask"}, fields: {checks: false}},
  auto: {mode: {confidence: true}, fields: {}},
};

/** An error whose message is for the user. `field` is the id of the input to mend. */
export class Problem extends Error {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

function parseField(draft, field) {
  try {
    return parse(draft[field].trim() || "null");
  } catch (error) {
    throw new Problem(`The ${field} is not JSON. ${error.message}`, field);
  }
}

function kindOf(constraint) {
  if (!isObject(constraint)) {
    throw new Problem("The constraint must be a JSON object or list.", "constraint");
  }
  if (!Array.isArray(constraint)) return "schema";
  if (constraint.length && constraint.every(each => typeof each === "string")) return "choice";
  if (constraint.length && constraint.every(each => each?.function?.name)) return "tools";
  throw new Problem(
    'A list must hold choices, each in quotes, or tools, each {"type": "function", "function": {"name": …}}.',
    "constraint");
}

/** The request of a draft. Constraint and context go out as typed, and are parsed only to be read. */
export function readRequest(draft) {
  const constraint = parseField(draft, "constraint"), kind = kindOf(constraint);
  const context = parseField(draft, "context");
  if (context !== null && (!isObject(context) || Array.isArray(context))) {
    throw new Problem('The context must be an object that names each source: {"receipt": "…"}.', "context");
  }
  return {draft, kind, constraint, context};
}

export function bodyOf({draft, kind, constraint, context}, side) {
  const scored = kind === "choice" || (kind === "schema" && hasOptions(constraint));
  const plain = {
    messages: [{role: "user", content: draft.prompt}],
    temperature: Number(draft.temperature),
    max_tokens: Number(draft.tokens),
    describe: draft.describe,
    alignment: {...SIDES[side].mode, ...(scored && {probabilities: true})},
    ...SIDES[side].fields,
  };
  const constrained = {
    schema: `"response_format": {"type": "json_schema", "json_schema": {"name": "playground", "schema": ${draft.constraint}}}`,
    choice: `"structured_outputs": {"choice": ${draft.constraint}}`,
    tools: `"tools": ${draft.constraint}, "tool_choice": "required", "parallel_tool_calls": false`,
  };
  const members = [JSON.stringify(plain).slice(1, -1), constrained[kind]];
  if (context) members.push(`"context": ${draft.context}`);
  return indent(`{${members.join(",")}}`);
}

/** Return `{choice}` or `{refusal}`. Any other end is a `Problem`, or the signal's reason. */
export async function send(body, key, signal) {
  if (!/^[ -~]*$/.test(key)) throw new Problem("An API key has only ASCII characters.", "key");
  const headers = {"Content-Type": "application/json", ...(key && {Authorization: `Bearer ${key}`})};
  let response, text;
  try {
    response = await fetch(ROUTE, {method: "POST", headers, body, signal});
    text = await response.text();
  } catch {
    signal.throwIfAborted();
    throw new Problem(`The server at ${location.host} does not answer. Check that it is running, and compare again.`);
  }
  if (response.status === 401) {
    throw new Problem(key ? "The server does not accept this API key." : "The server wants an API key.", "key");
  }
  const reply = response.headers.get("Content-Type")?.includes("json") ? parse(text) : {};
  if (response.ok && reply.choices?.[0].alignment) return {choice: reply.choices[0]};
  if (response.ok) throw new Problem("The server does not align, as under --gad-observe. There is nothing to compare.");
  if (response.status === 422 && reply.error) return {refusal: reply.error};
  throw new Problem(reply.error?.message ?? `The server answered with status ${response.status}. Compare again.`);
}

// No valid JSON has a line that is just JSON, or three quotation marks in a row that end a string.
export const SNIPPETS = {
  curl: body => `curl '${new URL(ROUTE, location.href)}' \\
  -H 'Content-Type: application/json' -H "Authorization: Bearer $VLLM_API_KEY" \\
  --data-binary @- <<'JSON'
${body}
JSON
`,
  python: body => `import json
import os

from openai import OpenAI

request = json.loads(r"""
${body}
""")
client = OpenAI(base_url="${new URL("v1", location.href)}", api_key=os.environ.get("VLLM_API_KEY", "none"))
reply = client.chat.completions.create(
    model=client.models.list().data[0].id, messages=request.pop("messages"), extra_body=request
)
print(reply.choices[0].to_json())
`,
};
