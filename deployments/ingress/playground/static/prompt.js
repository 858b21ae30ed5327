// The prompt editor. It marks the places from which a reply's `x-verbatim` values were copied.

import { byId, element, selectInEditor, setBackdrop, splitByRanges } from "./dom.js";

const field = byId("prompt");

/** Redraws the prompt with these entries of `json_report.sources` marked. */
export function markSources(sources) {
  const pieces = splitByRanges(field.value, inUtf16Units(sources));
  setBackdrop(field, pieces.map(({ text, ranges }) => (ranges.length ? element("mark", "", text) : text)));
}

export function selectSource(source) {
  selectInEditor(field, inUtf16Units([source])[0]);
}

/** The server counts code points. A JavaScript string counts UTF-16 units, two for an emoji. */
function inUtf16Units(sources) {
  if (!sources.length) return [];
  const offsets = [0];
  for (const character of field.value) offsets.push(offsets.at(-1) + character.length);
  return sources.map(({ start, end }) => ({ start: offsets[start], end: offsets[end] }));
}
