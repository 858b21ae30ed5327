// JSON as text. JSON.parse would round long numbers, reorder keys and forget where things are.

const TOKEN = /"(?:[^"\\\n]|\\.)*(?:"|\\?)|[{}[\],:]|[^ \t\r\n{}[\],:"]+/g;
const CLOSER = { "{": "}", "[": "]" };

export const opens = (token) => token.text === "{" || token.text === "[";
export const closes = (token) => token.text === "}" || token.text === "]";

/** Any text splits into tokens, with only whitespace between them. A cut string is one too. */
export function tokens(text) {
  return Array.from(text.matchAll(TOKEN), ({ 0: found, index }) => ({
    text: found,
    start: index,
    end: index + found.length,
  }));
}

/**
 * Reads as far as the text is JSON. Each token of a member gets that member's `pointer`, and a key
 * gets `isKey`. `fault` is the first place that breaks the syntax, with what was `expected` there.
 */
export function outline(text) {
  const all = tokens(text);
  const open = []; // the containers around the token in hand
  let expected = "a value";
  let pointer = "";
  for (const [index, token] of all.entries()) {
    const inside = open.at(-1);
    const mayClose = inside && (expected.startsWith("a comma") || opens(all[index - 1]));
    if (mayClose && token.text === inside.closer) {
      token.pointer = open.pop().pointer;
      expected = afterValue(open);
    } else if (expected === "a value" && (opens(token) || isScalar(token))) {
      if (inside?.closer === "]") pointer = `${inside.pointer}/${inside.items++}`;
      token.pointer = pointer;
      if (opens(token)) open.push({ pointer, closer: CLOSER[token.text], items: 0 });
      expected = opens(token) ? nextMember(open) : afterValue(open);
    } else if (expected === "a key in double quotes" && token.text[0] === '"' && isScalar(token)) {
      const step = JSON.parse(token.text).replaceAll("~", "~0").replaceAll("/", "~1");
      token.pointer = pointer = `${inside.pointer}/${step}`;
      token.isKey = true;
      expected = "a colon";
    } else if (expected === "a colon" && token.text === ":") {
      expected = "a value";
    } else if (expected.startsWith("a comma") && token.text === ",") {
      expected = nextMember(open);
    } else {
      return { tokens: all, fault: { start: token.start, end: token.end, expected } };
    }
  }
  const last = all.at(-1) ?? { start: 0, end: 0 };
  const unfinished = { start: last.start, end: last.end, expected: `${expected} after this` };
  return { tokens: all, fault: expected === "nothing more" ? null : unfinished };
}

function nextMember(open) {
  return open.at(-1).closer === "}" ? "a key in double quotes" : "a value";
}

function afterValue(open) {
  return open.length ? `a comma or ${open.at(-1).closer}` : "nothing more";
}

function isScalar(token) {
  try {
    JSON.parse(token.text);
    return true;
  } catch {
    return false;
  }
}
