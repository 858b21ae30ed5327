// Turns the form's values into the body that the page sends, and into code that sends the same.
// The schema goes in as the text that was typed, so its numbers and its order of keys are kept.

import { isString, tokenize } from "./json.js";
import { BASE_URL } from "./server.js";

const PYTHON_FOR_JSON = new Map([["true", "True"], ["false", "False"], ["null", "None"]]);

export function streamingBody(request) {
  return jsonObject({
    ...commonMembers(request, request.schema),
    json_options: json({ ...jsonOptions(request), mark_forced: true }),
    stream: json(true),
    stream_options: json({ include_usage: true }),
  });
}

/** The key itself never goes into code, because code gets pasted to other places. */
export function asCurl(request) {
  const schema = request.schema.trim().replaceAll("\n", "\n  ");
  const body = jsonObject({ ...commonMembers(request, schema), json_options: json(jsonOptions(request)) });
  return [
    `curl ${shellQuote(`${BASE_URL}/chat/completions`)}`,
    ...(request.needsKey ? ['-H "Authorization: Bearer $OPENAI_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${shellQuote(body)}`,
  ].join(" \\\n  ");
}

export function asPython(request) {
  const keyArgument = request.needsKey ? "" : ', api_key="none"';
  const extraBody = json({ json_options: jsonOptions(request) });
  const members = { ...commonMembers(request, "schema"), extra_body: extraBody };
  return [
    "from openai import OpenAI",
    "",
    ...(request.needsKey ? ["# The key is read from OPENAI_API_KEY."] : []),
    `client = OpenAI(base_url=${json(BASE_URL)}${keyArgument})`,
    `schema = ${pythonLiteral(request.schema.trim())}`,
    "choice = client.chat.completions.create(",
    ...Object.entries(members).map(([name, value]) => `    ${name}=${pythonLiteral(value)},`),
    ").choices[0]",
    "print(choice.message.content)",
    "print(choice.json_report)",
  ].join("\n");
}

/** The members that every form of the request has, each with its value as JSON text. */
function commonMembers(request, schema) {
  return {
    model: json(request.model),
    messages: json([{ role: "user", content: request.prompt }]),
    max_tokens: json(parseFloat(request.maxTokens)),
    temperature: json(parseFloat(request.temperature)),
    // An effort is always sent, because models differ in whether they think by default.
    reasoning_effort: json(request.think ? "medium" : "none"),
    response_format: `{"type": "json_schema", "json_schema": {"name": "out", "schema": ${schema}}}`,
  };
}

/** All three are always sent, because a model's config can change their defaults. */
function jsonOptions(request) {
  return {
    confidence: request.confidence,
    on_length: request.closeIfCut ? "close" : "error",
    on_altered: request.acceptAltered ? "accept" : "error",
  };
}

/** JSON on one line, with a space after each comma and colon. */
function json(value) {
  const spaced = ({ text }) => (text === "," || text === ":" ? `${text} ` : text);
  return tokenize(JSON.stringify(value)).map(spaced).join("");
}

function jsonObject(members) {
  const lines = Object.entries(members).map(([name, value]) => `  "${name}": ${value}`);
  return `{\n${lines.join(",\n")}\n}`;
}

function shellQuote(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/** Strings are encoded again, because Python reads `\/` and pairs of `\u` escapes differently. */
function pythonLiteral(jsonText) {
  let literal = "";
  let end = 0;
  for (const token of tokenize(jsonText)) {
    const word = isString(token) ? json(JSON.parse(token.text)) : token.text;
    literal += jsonText.slice(end, token.start) + (PYTHON_FOR_JSON.get(word) ?? word);
    end = token.end;
  }
  return literal;
}
