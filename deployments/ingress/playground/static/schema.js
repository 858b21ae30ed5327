// The schema editor: its colours, and the verdict and warnings under it.

import { button, byId, element, selectInEditor, setBackdrop, setStatus, splitByRanges } from "./dom.js";
import { isString, parse } from "./json.js";
import { checkSchema } from "./server.js";

const TYPING_PAUSE_MS = 250; // the server is asked once typing has paused for so long
const MAX_COLOURED_TOKENS = 5000; // colouring more would make typing slow

const field = byId("schema");

let pendingCheck = new AbortController();

/** Checks the text in the editor, and cancels the check of any earlier text. */
export async function checkEditor(model) {
  pendingCheck.abort();
  pendingCheck = new AbortController();
  const { signal } = pendingCheck;
  const text = field.value;
  const { tokens, error } = parse(text);
  if (!tokens.length) return show(tokens, { message: "Paste a schema, or pick an example." });
  if (error) return show(tokens, { tone: "bad", message: `Not JSON: ${error.message}`, error });
  if (!model) return show(tokens, { message: "Not checked yet." });
  show(tokens, { message: "Checking…" });
  await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE_MS));
  const rangeOf = (pointer) => rangeOfPointer(pointer, text, tokens);
  const verdict = await checkSchema(model, text, signal).then(
    (reply) => acceptedVerdict(reply, rangeOf),
    (failure) => failedVerdict(failure, rangeOf),
  );
  if (!signal.aborted) show(tokens, verdict);
}

function acceptedVerdict(reply, rangeOf) {
  const warnings = reply.warnings.map(({ pointer, detail }) => ({ ...rangeOf(pointer), detail }));
  const checkedAfter = reply.checked_after.map((pointer) => `#${pointer}`).join(", ");
  if (!warnings.length && !checkedAfter) {
    return { tone: "good", message: "Accepted. All of it is enforced as the model writes." };
  }
  const sentences = [warnings.length ? "Accepted, but it may not say what you meant." : "Accepted."];
  if (checkedAfter) sentences.push(`Only the final check enforces ${checkedAfter}.`);
  return { tone: "warn", message: sentences.join(" "), warnings };
}

function failedVerdict({ param, pointer, message }, rangeOf) {
  if (!param?.startsWith("schema")) return { tone: "warn", message: `Not checked. ${message}` };
  const error = rangeOf(pointer ?? "");
  return { tone: "bad", message: message.replace(/^'schema'/, "Refused"), error };
}

/** The first line of a pointer's member, or of its nearest parent if the text has no such member. */
function rangeOfPointer(pointer, text, tokens) {
  const own = tokens.filter((token) => token.pointer === pointer);
  const parent = pointer.slice(0, Math.max(0, pointer.lastIndexOf("/")));
  if (!own.length) return rangeOfPointer(parent, text, tokens);
  const [firstLine] = text.slice(own[0].start, own.at(-1).end).split("\n");
  return { start: own[0].start, end: own[0].start + firstLine.length };
}

/** `error` and each of `warnings` is a range of the text, with a `start` and an `end`. */
function show(tokens, { tone = "", message, error, warnings = [] }) {
  setStatus(byId("verdict"), tone, message);
  field.setAttribute("aria-invalid", tone === "bad");
  byId("go-to-error").replaceChildren(error ? goToButton(error) : "");
  byId("warnings").replaceChildren(...warnings.map(warningItem));
  paint(tokens, error ? [error] : warnings, tone);
}

function warningItem(warning) {
  const sentence = warning.detail[0].toUpperCase() + warning.detail.slice(1);
  return element("li", "", element("span", "status warn", sentence), goToButton(warning));
}

function goToButton(range) {
  const line = field.value.slice(0, range.start).split("\n").length;
  return button("quiet", `Go to line ${line}`, () => selectInEditor(field, range));
}

/** Colours the tokens, and underlines the `marked` ranges in the colour of `tone`. */
function paint(tokens, marked, tone) {
  const coloured = tokens.length <= MAX_COLOURED_TOKENS ? tokens : [];
  const nodes = [];
  let mark = null; // the <mark> that the previous piece went into
  for (const { text, ranges } of splitByRanges(field.value, [...coloured, ...marked])) {
    const token = ranges.find((range) => !marked.includes(range));
    const node = token ? element("span", colourClass(token), text) : text;
    if (ranges.some((range) => marked.includes(range))) {
      if (!mark) nodes.push((mark = element("mark", tone)));
      mark.append(node);
    } else {
      mark = null;
      nodes.push(node);
    }
  }
  setBackdrop(field, nodes);
}

function colourClass(token) {
  if (token.isKey) return "key";
  if (isString(token)) return "string";
  return "{}[],:".includes(token.text) ? "" : "literal";
}
