// DOM helpers. Text reaches the page only as text nodes, which the Content-Security-Policy enforces.

const COPIED_LABEL_MS = 1500;

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function button(className, label, onClick) {
  const node = element("button", className, label);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

/** `tone` is "good", "warn", "bad" or "". */
export function setStatus(status, tone, text) {
  status.className = `status ${tone}`;
  status.textContent = text;
}

/**
 * Splits `text` at each start and end of `ranges`, which may overlap. Each piece gets its `text`,
 * and the `ranges` that cover it.
 */
export function splitByRanges(text, ranges) {
  const edges = ranges.flatMap(({ start, end }) => [start, end]);
  const cuts = [...new Set([0, text.length, ...edges])].sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((end, at) => ({ text: text.slice(cuts[at], end), ranges: [] }));
  const indexOfCut = new Map(cuts.map((cut, at) => [cut, at]));
  for (const range of ranges) {
    const covered = pieces.slice(indexOfCut.get(range.start), indexOfCut.get(range.end));
    for (const piece of covered) piece.ranges.push(range);
  }
  return pieces;
}

/** Fills the <pre> that lies behind an editor's textarea and shows its colours and marks. */
export function setBackdrop(field, nodes) {
  // A textarea shows the empty line after a final newline, and a <pre> needs one more to do so.
  field.previousElementSibling.replaceChildren(...nodes, "\n");
}

/** Selects a range of an editor's text, and scrolls to it. */
export function selectInEditor(field, { start, end }) {
  field.setSelectionRange(start, end);
  field.focus({ preventScroll: true });
  let offset = 0;
  for (const node of field.previousElementSibling.childNodes) {
    if (offset >= start && node instanceof Element) return node.scrollIntoView({ block: "center" });
    offset += node.textContent.length;
  }
}

export function copyOnClick(copyButton, getText) {
  const label = copyButton.textContent;
  copyButton.addEventListener("click", async () => {
    copyButton.textContent = (await copy(getText())) ? "Copied" : "Could not copy";
    copyButton.focus();
    setTimeout(() => (copyButton.textContent = label), COPIED_LABEL_MS);
  });
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  // Browsers have no clipboard API over plain HTTP to another machine, such as a GPU server.
  const field = element("textarea", "", text);
  document.body.append(field);
  field.select();
  const isCopied = document.execCommand("copy");
  field.remove();
  return isCopied;
}
