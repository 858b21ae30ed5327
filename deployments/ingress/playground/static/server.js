// Calls to the server that served this page. The key is kept in memory, and goes nowhere else.

export const BASE_URL = new URL("v1", location.href).href;

let key = "";

export function useKey(given) {
  key = given.trim();
}

/** With the server's `message`, and its `code`, `param` and `pointer` if it gave them. */
export class Failure extends Error {
  constructor({ message, code, param, pointer }) {
    super(message);
    Object.assign(this, { code, param, pointer });
  }
}

export async function listModels() {
  const { data } = await (await call("v1/models")).json();
  return data.map((model) => model.id);
}

/** The pointers to keywords that only the final check enforces. Throws if the schema is refused. */
export async function checkSchema(model, schema, signal) {
  const body = `{"model": ${JSON.stringify(model)}, "schema": ${schema}}`;
  const reply = await call("playground/check", body, signal);
  return (await reply.json()).checked_after;
}

/** Yields a chat stream's chunks. It ends without a Failure only if the server said it was done. */
export async function* streamChat(body, signal) {
  const reply = await call("v1/chat/completions", body, signal);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Failure({ message: "The connection ended before the reply did." });
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Failure(chunk.error);
      yield chunk;
    }
  }
}

async function call(path, body, signal) {
  if (/[^ -~]/.test(key)) {
    throw new Failure({ message: "A key has only ASCII characters.", code: "invalid_api_key" });
  }
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const reply = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal }).catch(
    () => Promise.reject(new Failure({ message: "The server cannot be reached." })),
  );
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({})); // a proxy's errors are not JSON
  throw new Failure(error?.message ? error : { message: `The server answered ${reply.status}.` });
}
