// Calls to the server that served this page. The key is kept in memory, and goes nowhere else.

export const BASE_URL = new URL("v1", location.href).href;

let apiKey = "";

export function setApiKey(key) {
  apiKey = key.trim();
}

/** A failed call. It has the members of the server's `error` object, such as `code` and `pointer`. */
class ApiError extends Error {
  constructor({ message, ...members }) {
    super(message);
    Object.assign(this, members);
  }
}

export async function listModels() {
  const { data } = await (await call("v1/models")).json();
  return data.map((model) => model.id);
}

/** Gives `{checked_after, warnings}`. Throws if the schema is refused. */
export async function checkSchema(model, schema, signal) {
  const body = `{"model": ${JSON.stringify(model)}, "schema": ${schema}}`;
  return (await call("playground/check", body, signal)).json();
}

/** Yields a chat stream's chunks. It throws unless the stream ends with the server's `[DONE]`. */
export async function* streamChat(body, signal) {
  const reply = await call("v1/chat/completions", body, signal);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ApiError({ message: "The connection ended before the reply did." });
    const lines = (partialLine + value).split("\n");
    partialLine = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error);
      yield chunk;
    }
  }
}

async function call(path, body, signal) {
  if (/[^ -~]/.test(apiKey)) {
    throw new ApiError({ message: "A key has only ASCII characters.", code: "invalid_api_key" });
  }
  const headers = { "Content-Type": "application/json" };
  if (apiKey) headers.Authorization = `Bearer ${apiKey}`;
  const reply = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal }).catch(
    () => Promise.reject(new ApiError({ message: "The server cannot be reached." })),
  );
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({})); // a proxy's errors are not JSON
  throw new ApiError(error?.message ? error : { message: `The server answered ${reply.status}.` });
}
