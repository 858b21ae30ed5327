// Reads JSON as a list of tokens. JSON.parse would round long numbers, reorder keys and lose the
// place of each value in the text.

const TOKEN = /"(?:[^"\\\n]|\\.)*(?:"|\\?)|[{}[\],:]|[^ \t\r\n{}[\],:"]+/g;
const ESCAPE = /\\(?:(?<valid>["\\/bfnrt]|u[0-9a-fA-F]{4})|.)/gu;
const CLOSER = { "{": "}", "[": "]" };
const JSON_FOR_PYTHON = new Map([["True", "true"], ["False", "false"], ["None", "null"]]);

// What the parser expects next, in the words that an error uses.
const VALUE = "a value";
const KEY = "a key in double quotes";
const COLON = "a colon";
const COMMA = "a comma";
const END = "nothing more";

export const isOpener = (token) => token.text === "{" || token.text === "[";
export const isCloser = (token) => token.text === "}" || token.text === "]";
export const isString = (token) => token.text[0] === '"';

/** Splits any text into tokens with only whitespace between them. An unclosed string is a token. */
export function tokenize(text) {
  return Array.from(text.matchAll(TOKEN), (match) => ({
    text: match[0],
    start: match.index,
    end: match.index + match[0].length,
  }));
}

/**
 * Parses as far as the text is JSON, and gives `{tokens, error}`. A key, a scalar and a bracket get
 * the JSON `pointer` of their value, and a key also gets `isKey`. `error` is null, or the first
 * syntax error's `{start, end, message}`.
 */
export function parse(text) {
  const tokens = tokenize(text);
  const containers = []; // those that are open, outermost first
  const firstOfMember = () => (containers.at(-1).closer === "}" ? KEY : VALUE);
  const afterValue = () => (containers.length ? COMMA : END);
  let expected = VALUE;
  let pointer = "";
  for (const [index, token] of tokens.entries()) {
    const container = containers.at(-1);
    const previous = tokens[index - 1];
    if (token.text === container?.closer && (expected === COMMA || isOpener(previous))) {
      token.pointer = containers.pop().pointer;
      expected = afterValue();
    } else if (expected === VALUE && (isOpener(token) || isScalar(token))) {
      if (container?.closer === "]") pointer = `${container.pointer}/${container.itemCount++}`;
      token.pointer = pointer;
      if (isOpener(token)) containers.push({ pointer, closer: CLOSER[token.text], itemCount: 0 });
      expected = isOpener(token) ? firstOfMember() : afterValue();
    } else if (expected === KEY && isString(token) && isScalar(token)) {
      const segment = JSON.parse(token.text).replaceAll("~", "~0").replaceAll("/", "~1");
      token.pointer = pointer = `${container.pointer}/${segment}`;
      token.isKey = true;
      expected = COLON;
    } else if (expected === COLON && token.text === ":") {
      expected = VALUE;
    } else if (expected === COMMA && token.text === ",") {
      expected = firstOfMember();
    } else if ((expected === VALUE || expected === KEY) && isString(token)) {
      return { tokens, error: stringError(token) };
    } else {
      const message = `expected ${describe(expected, container)}.${advice(token, previous)}`;
      return { tokens, error: { start: token.start, end: token.end, message } };
    }
  }
  if (expected === END) return { tokens, error: null };
  const { start, end } = tokens.at(-1) ?? { start: 0, end: 0 };
  const message = `expected ${describe(expected, containers.at(-1))} after this.`;
  return { tokens, error: { start, end, message } };
}

function describe(expected, container) {
  return expected === COMMA ? `${COMMA} or ${container.closer}` : expected;
}

/** How to mend the usual slips of those who write JavaScript or Python, or "". */
function advice(token, previous) {
  if (isCloser(token) && previous?.text === ",") return " Remove the comma before this.";
  if (token.text[0] === "'") return " JSON has no single quotes.";
  if (/^(\/[/*]|#)/.test(token.text)) return " JSON has no comments.";
  return JSON_FOR_PYTHON.has(token.text) ? ` Write ${JSON_FOR_PYTHON.get(token.text)}.` : "";
}

function stringError({ text, start, end }) {
  const escape = Array.from(text.matchAll(ESCAPE)).find((match) => !match.groups.valid);
  if (escape) {
    const message = `a backslash in a string is doubled. Write \\${escape[0]} for ${escape[0]}.`;
    return { start: start + escape.index, end: start + escape.index + escape[0].length, message };
  }
  const message = /[\0-\t\v-\x1f]/.test(text)
    ? "this string has a tab or another control character. Write a tab as \\t."
    : "this string has no closing quote on its line. Write a line break as \\n.";
  return { start, end, message };
}

function isScalar(token) {
  try {
    JSON.parse(token.text);
    return true;
  } catch {
    return false;
  }
}
