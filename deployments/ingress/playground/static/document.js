// Draws a document, whole or in part: one value a line, with notes on it from the reply's report.

import { button, element } from "./dom.js";
import { isCloser, isOpener, parse } from "./json.js";
import { selectSource } from "./prompt.js";

const UNSURE_PROBABILITY = 0.6; // a lower one is drawn as a warning
const MIN_ALTERNATIVE_PROBABILITY = 0.01;
const MAX_ALTERNATIVES = 2;
// `json_report` has a list of pointers under each of these names.
const REPORTED_MARKS = {
  altered: "A rule of the schema made this another value than the model meant.",
  rewritten: "The model's first attempt broke a rule, so it wrote this again.",
  cut: "The tokens or the schema's length ran out before the model had ended this.",
  filled: "The tokens ran out, so this is the shortest valid value and not the model's.",
  nulled: "What the model meant to write is not in the prompt, so this is null.",
};
const MARKS = {
  overruled: "The model's first choice broke the schema, so it took another.",
  refused: "A rule of the schema forbids what the model meant, so the run failed.",
  ...REPORTED_MARKS,
};
// Each note's CSS class, a sample of it, and its meaning.
const OTHER_NOTES = [
  ["confidence", "%", "How likely the model found the value, before the schema had its say."],
  ["alternatives", "or …", "The likeliest other values of an enum or a boolean."],
  ["source", "in the prompt", "The value was copied from the place that is marked in the prompt."],
];

/** Takes a result, as `newResult` in result.js describes it. */
export function drawDocument({ text, isForced, report, failure }) {
  const fragment = document.createDocumentFragment();
  for (const { depth, tokens } of splitIntoLines(text)) {
    const code = element("code", "", ...tokens.flatMap((token) => drawToken(token, isForced)));
    code.style.setProperty("--depth", depth);
    fragment.append(element("div", "line", code, element("span", "notes", ...notesOn(tokens, report))));
  }
  if (failure?.reason === "value_altered") fragment.append(refusedLine(failure));
  return fragment;
}

/** A <dt> and a <dd> for each kind of note that the drawn document in `view` has. */
export function explainNotes(view) {
  const usedMarks = new Set(Array.from(view.querySelectorAll(".mark"), (mark) => mark.textContent));
  return [
    ...OTHER_NOTES.filter(([className]) => view.querySelector(`.${className}`)),
    ...Object.entries(MARKS).filter(([name]) => usedMarks.has(name)).map((entry) => ["mark", ...entry]),
  ].flatMap(([className, sample, meaning]) => [
    element("dt", "", element("span", className, sample)),
    element("dd", "", meaning),
  ]);
}

function splitIntoLines(text) {
  const lines = [];
  let depth = 0;
  let previous = null;
  for (const token of parse(text).tokens) {
    if (isCloser(token)) depth -= 1;
    if (startsLine(token, previous)) lines.push({ depth, tokens: [] });
    lines.at(-1).tokens.push(token);
    if (isOpener(token)) depth += 1;
    previous = token;
  }
  return lines;
}

function startsLine(token, previous) {
  if (!previous) return true;
  if (isOpener(previous)) return !isCloser(token); // an empty container stays on one line
  return previous.text === "," || isCloser(token);
}

/** A token may be partly forced, such as a string whose opening quote the schema required. */
function drawToken({ text, start }, isForced) {
  const spans = [];
  let from = 0;
  for (let to = 1; to <= text.length; to++) {
    if (to === text.length || isForced[start + to] !== isForced[start + from]) {
      spans.push(element("span", isForced[start + from] ? "forced" : "chosen", text.slice(from, to)));
      from = to;
    }
  }
  return text === ":" ? [...spans, " "] : spans;
}

/** A stream ends before a value that is refused, so that value gets a line of its own. */
function refusedLine({ pointer, meant }) {
  const words = element("span", "", "The model meant ", element("b", "", meant), pointer && ` at ${pointer}`);
  return element("div", "line refusal", words, element("span", "notes", element("span", "mark", "refused")));
}

/** The notes on the value that ends in a line's tokens, if one does. */
function notesOn(tokens, report) {
  const last = tokens.findLast((token) => "pointer" in token && !token.isKey);
  if (!report || !last || isOpener(last)) return [];
  const field = report.fields?.[last.pointer];
  const source = report.sources?.[last.pointer];
  const marks = Object.keys(REPORTED_MARKS).filter((name) => report[name]?.includes(last.pointer));
  if (!marks.length && field?.overruled) marks.push("overruled");
  const notes = marks.map((name) => element("span", "mark", name));
  if (source) notes.push(button("source", "in the prompt", () => selectSource(source)));
  if (field) notes.push(...alternativesNote(field.alternatives ?? []), confidenceNote(field.probability));
  return notes;
}

function alternativesNote(alternatives) {
  const shown = alternatives
    .filter(({ probability }) => probability >= MIN_ALTERNATIVE_PROBABILITY)
    .toSorted((a, b) => b.probability - a.probability)
    .slice(0, MAX_ALTERNATIVES)
    .map(({ value, probability }) => `${JSON.stringify(value)} ${percent(probability)}`);
  return shown.length ? [element("span", "alternatives", `or ${shown.join(", ")}`)] : [];
}

function confidenceNote(probability) {
  const bar = element("span", "bar");
  bar.style.setProperty("--share", `${probability * 100}%`);
  const className = probability < UNSURE_PROBABILITY ? "confidence unsure" : "confidence";
  return element("span", className, bar, element("span", "percent", percent(probability)));
}

function percent(probability) {
  return probability > 0 && probability < 0.005 ? "<1%" : `${Math.round(probability * 100)}%`;
}
