// The page's entry point. It connects to the server, and updates the page as the form changes.

import { byId, copyOnClick } from "./dom.js";
import { restoreForm, saveForm } from "./drafts.js";
import { readValues } from "./form.js";
import { parse } from "./json.js";
import { asCurl, asPython, streamingBody } from "./request.js";
import { clearResult, markIfOutdated, showError, streamResult } from "./result.js";
import { checkEditor } from "./schema.js";
import { listModels, setApiKey } from "./server.js";
import { loadView, saveView } from "./storage.js";

const form = byId("request");
const modelMenu = byId("model");
const runButton = byId("run");
const languages = byId("languages").elements.language;

let currentRun = null; // the AbortController of the run in progress

function readRequest() {
  return { ...readValues(), model: modelMenu.value, needsKey: !byId("key-form").hidden };
}

/** Why the request cannot be sent yet, or null if it can. */
function whyNotReady(request) {
  if (!request.model) return "There is no model yet: see the top of the page.";
  return parse(request.schema).error ? "The schema is not JSON yet." : null;
}

/** Brings the code, and the result's "old" mark, up to date with the form. */
function showRequest() {
  const request = readRequest();
  const problem = whyNotReady(request);
  const asCode = languages.value === "curl" ? asCurl : asPython;
  byId("code").textContent = problem ?? asCode(request);
  byId("copy-code").disabled = Boolean(problem);
  markIfOutdated(streamingBody(request));
}

function showRequestAndVerdict() {
  checkEditor(modelMenu.value);
  showRequest();
}

async function connect() {
  let models = [];
  try {
    models = await listModels();
    byId("notice").textContent = "";
  } catch (failure) {
    byId("notice").textContent = failure.message;
    if (failure.code === "invalid_api_key") askForKey();
  }
  const lastModel = loadView().model;
  modelMenu.replaceChildren(...models.map((name) => new Option(name, name, false, name === lastModel)));
  modelMenu.disabled = !models.length;
  showRequestAndVerdict();
}

function askForKey() {
  const isWrong = Boolean(byId("key").value);
  byId("notice").textContent = isWrong ? "That key is wrong." : "This server needs an API key.";
  byId("key-form").hidden = false;
  byId("key").focus();
}

async function run() {
  const request = readRequest();
  const problem = whyNotReady(request);
  byId("result").scrollIntoView({ block: "nearest" }); // a narrow screen has it below the form
  if (problem) return showError(streamingBody(request), problem);
  setCurrentRun(new AbortController());
  await streamResult(streamingBody(request), currentRun.signal);
  setCurrentRun(null);
}

/** One button both runs and stops, so the focus stays where it was. */
function setCurrentRun(controller) {
  currentRun = controller;
  runButton.textContent = currentRun ? "Stop" : "Run";
  runButton.classList.toggle("stop", Boolean(currentRun));
}

runButton.addEventListener("click", (event) => {
  // The second click of a double click would undo the first.
  const isRepeat = event.detail > 1;
  if (isRepeat || currentRun) event.preventDefault(); // which would submit the form
  if (!isRepeat) currentRun?.abort();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!currentRun) run();
});
form.addEventListener("input", ({ target }) => {
  saveForm();
  if (target.name === "schema") showRequestAndVerdict();
  else showRequest();
});
form.addEventListener("keydown", (event) => {
  // Enter in a setting clicks the form's button, which during a run is Stop.
  if (currentRun && event.key === "Enter" && event.target.matches("input")) event.preventDefault();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") currentRun?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    form.requestSubmit();
  }
});
modelMenu.addEventListener("input", () => {
  saveView({ model: modelMenu.value });
  showRequestAndVerdict();
});
byId("languages").addEventListener("input", () => {
  saveView({ language: languages.value });
  showRequest();
});
byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setApiKey(byId("key").value);
  connect();
});
copyOnClick(byId("copy-code"), () => byId("code").textContent);

languages.value = loadView().language ?? "python";
restoreForm(() => {
  currentRun?.abort();
  clearResult();
  showRequestAndVerdict();
});
showRequestAndVerdict();
connect();
