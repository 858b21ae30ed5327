// The schema editor, and the verdict under it.

import { byId, element, setStatus } from "./dom.js";
import { outline } from "./json.js";
import { checkSchema } from "./server.js";

const PAUSE_MS = 250; // in typing, before the server is asked
const MOST_COLOURED = 5000; // tokens; more would make typing slow

const field = byId("schema");
const colours = byId("schema-colours");
const verdict = byId("verdict");
const faultButton = byId("show-fault");

let checking = new AbortController();

/** Judges the text in the editor, and drops any verdict that is still on its way. */
export async function judgeSchema(model) {
  checking.abort();
  const { signal } = (checking = new AbortController());
  const text = field.value;
  const { tokens, fault } = outline(text);
  paint(text, tokens, fault);
  if (!tokens.length) return say("", "Paste a schema, or pick an example.");
  if (fault) return say("bad", `Not JSON: expected ${fault.expected}.`, fault);
  if (!model) return say("", "Not checked yet.");
  say("", "Checking…");
  await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  try {
    const late = (await checkSchema(model, text, signal)).map((pointer) => `#${pointer}`);
    if (signal.aborted) return;
    if (late.length) say("warn", `Accepted. Only the final check enforces ${late.join(", ")}.`);
    else say("good", "Accepted. All of it is enforced as the model writes.");
  } catch (failure) {
    if (signal.aborted) return;
    if (!failure.param?.startsWith("schema")) return say("warn", `Not checked. ${failure.message}`);
    const place = placeOf(failure.pointer ?? "", text, tokens);
    paint(text, tokens, place);
    say("bad", failure.message.replace(/^'schema'/, "Refused"), place);
  }
}

/** The first line of a member, or of its nearest parent if the text has no such member. */
function placeOf(pointer, text, tokens) {
  const own = tokens.filter((token) => token.pointer === pointer);
  const parent = pointer.slice(0, Math.max(0, pointer.lastIndexOf("/")));
  if (!own.length) return placeOf(parent, text, tokens);
  const [firstLine] = text.slice(own[0].start, own.at(-1).end).split("\n");
  return { start: own[0].start, end: own[0].start + firstLine.length };
}

function say(tone, text, place) {
  setStatus(verdict, tone, text);
  field.setAttribute("aria-invalid", tone === "bad");
  faultButton.hidden = !place;
  if (!place) return;
  faultButton.textContent = `Go to line ${field.value.slice(0, place.start).split("\n").length}`;
  faultButton.onclick = () => {
    field.setSelectionRange(place.start, place.end);
    field.focus({ preventScroll: true });
    colours.querySelector("mark").scrollIntoView({ block: "center" });
  };
}

function paint(text, tokens, fault) {
  const coloured = tokens.length <= MOST_COLOURED ? tokens : [];
  const between = (start, end) => {
    const nodes = [];
    for (const token of coloured.filter((each) => each.start >= start && each.end <= end)) {
      nodes.push(text.slice(start, token.start), element("span", kindOf(token), token.text));
      start = token.end;
    }
    return [...nodes, text.slice(start, end)];
  };
  const { start, end } = fault ?? { start: 0, end: 0 };
  const marked = fault ? [element("mark", "", ...between(start, end))] : [];
  // A textarea shows the empty line after a final newline, and a <pre> needs one more to do so.
  colours.replaceChildren(...between(0, start), ...marked, ...between(end, text.length), "\n");
}

function kindOf(token) {
  if (token.isKey) return "key";
  if (token.text[0] === '"') return "string";
  return "{}[],:".includes(token.text) ? "" : "literal";
}
