// The row of examples and drafts above the form. Editing an example's schema or prompt starts a new
// draft, and a draft is saved on every change, so picking something else never loses work.

import { button, byId } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { readValues, writeValues } from "./form.js";
import { canStoreDrafts, loadDrafts, loadView, saveDrafts, saveView } from "./storage.js";

let selectedName; // of the example or draft in the form
let savedValues; // the form's values, as JSON, when this tab last loaded or saved them
let afterPick;

const findExample = (name) => EXAMPLES.find((example) => example.name === name);

/** Fills the form with what it last held, or the first example. Each pick then calls `onPick`. */
export function restoreForm(onPick) {
  afterPick = onPick;
  const { name, values } = loadView();
  if (name && values) load(name, values);
  else load(EXAMPLES[0].name, EXAMPLES[0].values);
}

/** Saves the form after the user has changed it. */
export function saveForm() {
  const values = readValues();
  const example = findExample(selectedName)?.values;
  const isExample = example?.schema === values.schema && example.prompt === values.prompt;
  if (!isExample) {
    const drafts = loadDrafts();
    // If another tab has changed this draft, both versions are kept.
    const isUnchanged = JSON.stringify(drafts[selectedName]) === savedValues;
    if (!isUnchanged) selectedName = unusedName(drafts);
    saveDrafts({ ...drafts, [selectedName]: values });
  }
  saveSelection();
}

function unusedName(drafts) {
  let name = "Your draft";
  for (let number = 2; name in drafts; number++) name = `Your draft ${number}`;
  return name;
}

function load(name, values) {
  selectedName = name;
  writeValues(values);
  saveSelection();
}

function pick(name) {
  const values = findExample(name)?.values ?? loadDrafts()[name];
  if (!values) return draw(); // another tab has deleted it
  load(name, values);
  afterPick();
}

function saveSelection() {
  const values = readValues();
  savedValues = JSON.stringify(values);
  saveView({ name: selectedName, values });
  draw();
}

function draw() {
  drawButtons(byId("examples"), EXAMPLES.map((example) => example.name));
  drawButtons(byId("drafts"), Object.keys(loadDrafts()));
  const example = findExample(selectedName);
  const draftCaption = canStoreDrafts()
    ? "This browser keeps your draft."
    : "This browser's storage is blocked or full, so your draft may be lost when you leave the page.";
  byId("caption").textContent = example?.caption ?? draftCaption;
  byId("delete-draft").hidden = Boolean(example);
}

/** Buttons that exist are kept, so that the one just pressed keeps the focus. */
function drawButtons(group, names) {
  const shownNames = Array.from(group.children, (child) => child.textContent);
  if (String(shownNames) !== String(names)) {
    group.replaceChildren(...names.map((name) => button("", name, () => pick(name))));
  }
  for (const child of group.children) {
    child.setAttribute("aria-pressed", child.textContent === selectedName);
  }
}

byId("delete-draft").addEventListener("click", () => {
  if (!confirm(`Delete “${selectedName}”?`)) return;
  const drafts = loadDrafts();
  delete drafts[selectedName];
  saveDrafts(drafts);
  pick(EXAMPLES[0].name);
});
