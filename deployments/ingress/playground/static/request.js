// The form as a request: the body that the page sends, and code that sends the same.
// The schema goes in as the text that was typed, so its numbers and its order of keys are kept.

import { tokens } from "./json.js";
import { BASE_URL } from "./server.js";

const PYTHON_WORDS = new Map([["true", "True"], ["false", "False"], ["null", "None"]]);

export function streamedBody(form) {
  const options = { ...jsonOptions(form), mark_forced: true };
  const stream = { stream: "true", stream_options: json({ include_usage: true }) };
  return jsonObject({ ...members(form, form.schema), json_options: json(options), ...stream });
}

/** The key itself never goes into code, which gets pasted to other places. */
export function asCurl(form) {
  const schema = form.schema.trim().replaceAll("\n", "\n  ");
  const body = jsonObject({ ...members(form, schema), json_options: json(jsonOptions(form)) });
  return [
    `curl ${shellWord(`${BASE_URL}/chat/completions`)}`,
    ...(form.needsKey ? ['-H "Authorization: Bearer $OPENAI_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${shellWord(body)}`,
  ].join(" \\\n  ");
}

export function asPython(form) {
  const key = form.needsKey ? "" : ', api_key="none"';
  const extra = json({ json_options: jsonOptions(form) });
  const all = Object.entries({ ...members(form, "schema"), extra_body: extra });
  return [
    "from openai import OpenAI",
    "",
    ...(form.needsKey ? ["# The key is read from OPENAI_API_KEY."] : []),
    `client = OpenAI(base_url=${json(BASE_URL)}${key})`,
    `schema = ${pythonLiteral(form.schema.trim())}`,
    "choice = client.chat.completions.create(",
    ...all.map(([name, value]) => `    ${name}=${pythonLiteral(value)},`),
    ").choices[0]",
    "print(choice.message.content)",
    "print(choice.json_report)",
  ].join("\n");
}

/** Each value is JSON text. */
function members(form, schema) {
  return {
    model: json(form.model),
    messages: json([{ role: "user", content: form.prompt }]),
    max_tokens: json(form.maxTokens),
    temperature: json(form.temperature),
    ...(form.thinks ? {} : { reasoning_effort: json("none") }),
    response_format: `{"type": "json_schema", "json_schema": {"name": "out", "schema": ${schema}}}`,
  };
}

function jsonOptions(form) {
  return { confidence: true, on_length: form.closes ? "close" : "error" };
}

function json(value) {
  const spaced = ({ text }) => (text === "," || text === ":" ? `${text} ` : text);
  return tokens(JSON.stringify(value)).map(spaced).join("");
}

function jsonObject(members) {
  const lines = Object.entries(members).map(([name, value]) => `  "${name}": ${value}`);
  return `{\n${lines.join(",\n")}\n}`;
}

function shellWord(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/** Strings are written anew, as Python reads `\/` and pairs of `\u` escapes in another way. */
function pythonLiteral(text) {
  let literal = "";
  let end = 0;
  for (const token of tokens(text)) {
    const word = token.text[0] === '"' ? json(JSON.parse(token.text)) : token.text;
    literal += text.slice(end, token.start) + (PYTHON_WORDS.get(word) ?? word);
    end = token.end;
  }
  return literal;
}
