// Draws a document, whole or in part: one value a line, with what the report says of it.

import { element } from "./dom.js";
import { closes, opens, outline } from "./json.js";

const UNSURE = 0.6; // a probability below it is drawn as a warning
const MARKS = {
  overruled: "The model's first choice broke the schema, so it took another.",
  altered: "A rule of the schema made this another value than the model meant.",
  rewritten: "The model's first attempt broke a rule, so it wrote this again.",
  cut: "The tokens or the schema's length ran out before the model had ended this.",
  filled: "The tokens ran out, so this is the shortest valid value and not the model's.",
  nulled: "What the model meant to write is not in the prompt, so this is null.",
};

/** `isForced` has a flag for each UTF-16 unit of `text`. `report` is the reply's `json_report`. */
export function drawDocument(text, isForced, report) {
  const drawn = document.createDocumentFragment();
  for (const { depth, tokens } of linesOf(text)) {
    const code = element("code", "", ...tokens.flatMap((token) => runsOf(token, isForced)));
    code.style.setProperty("--depth", depth);
    const ended = tokens.findLast((token) => "pointer" in token && !token.isKey);
    const notes = report && ended && !opens(ended) ? notesOn(ended.pointer, report) : [];
    drawn.append(element("div", "line", code, element("span", "notes", ...notes)));
  }
  return drawn;
}

/** The terms and meanings of the marks that a drawn document has. */
export function explainMarks(drawn) {
  const used = Array.from(drawn.querySelectorAll(".mark"), (mark) => mark.textContent);
  return Object.entries(MARKS)
    .filter(([name]) => used.includes(name))
    .flatMap(([name, meaning]) => [
      element("dt", "", element("span", "mark", name)),
      element("dd", "", meaning),
    ]);
}

function linesOf(text) {
  const lines = [];
  let depth = 0;
  let previous = null;
  for (const token of outline(text).tokens) {
    if (closes(token)) depth -= 1;
    // An empty container stays on one line.
    if (!previous || previous.text === "," || opens(previous) !== closes(token)) {
      lines.push({ depth, tokens: [] });
    }
    lines.at(-1).tokens.push(token);
    if (opens(token)) depth += 1;
    previous = token;
  }
  return lines;
}

/** A token may be partly forced, as a string is whose opening quote the schema wrote. */
function runsOf({ text, start }, isForced) {
  const runs = [];
  let from = 0;
  for (let to = 1; to <= text.length; to++) {
    if (to === text.length || isForced[start + to] !== isForced[start + from]) {
      runs.push(element("span", isForced[start + from] ? "forced" : "chosen", text.slice(from, to)));
      from = to;
    }
  }
  return text === ":" ? [...runs, " "] : runs;
}

function notesOn(pointer, report) {
  const field = report.fields?.[pointer];
  const edits = Object.keys(MARKS).filter((name) => report[name]?.includes(pointer));
  const marks = edits.length ? edits : field?.overruled ? ["overruled"] : [];
  const notes = marks.map((name) => element("span", "mark", name));
  if (!field) return notes;
  const rivals = (field.alternatives ?? [])
    .filter(({ probability }) => probability >= 0.01)
    .toSorted((one, other) => other.probability - one.probability)
    .slice(0, 2)
    .map(({ value, probability }) => `${JSON.stringify(value)} ${percent(probability)}`);
  if (rivals.length) notes.push(element("span", "rivals", `or ${rivals.join(", ")}`));
  return [...notes, confidence(field.probability)];
}

function confidence(probability) {
  const bar = element("span", "bar");
  bar.style.setProperty("--share", `${probability * 100}%`);
  const tone = probability < UNSURE ? "confidence unsure" : "confidence";
  const drawn = element("span", tone, bar, element("span", "percent", percent(probability)));
  drawn.title = "The probability that the model gave this value, before the schema had its say";
  return drawn;
}

function percent(probability) {
  return probability > 0 && probability < 0.005 ? "<1%" : `${Math.round(probability * 100)}%`;
}
