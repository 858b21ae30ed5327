// Ties the form to the schema's verdict, the code and the run.

import { byId, copiesOnClick, element, setStatus } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { outline } from "./json.js";
import { asCurl, asPython, streamedBody } from "./request.js";
import { clearReply, showReply } from "./result.js";
import { judgeSchema } from "./schema.js";
import { listModels, useKey } from "./server.js";

let running = null; // the AbortController of the run in progress

function readForm() {
  return {
    model: byId("model").value,
    schema: byId("schema").value,
    prompt: byId("prompt").value,
    maxTokens: byId("max-tokens").valueAsNumber,
    temperature: byId("temperature").valueAsNumber,
    closes: byId("closes").checked,
    thinks: byId("thinks").checked,
    needsKey: !byId("key-form").hidden,
  };
}

/** Why the form makes no request yet, if it does not. */
function obstacle(form) {
  if (!form.model) return "There is no model yet: see the top of the page.";
  return outline(form.schema).fault ? "The schema is not JSON yet." : null;
}

function showCode() {
  const form = readForm();
  const write = document.querySelector("[name=language]:checked").value === "curl" ? asCurl : asPython;
  byId("code").textContent = obstacle(form) ?? write(form);
  byId("copy-code").disabled = Boolean(obstacle(form));
}

function refresh() {
  judgeSchema(byId("model").value);
  showCode();
}

function pressOnly(pressed, lesson = "") {
  byId("lesson").textContent = lesson;
  for (const each of byId("examples").children) each.setAttribute("aria-pressed", each === pressed);
}

function exampleButton(example) {
  const button = element("button", "", example.name);
  button.addEventListener("click", () => {
    byId("schema").value = example.schema;
    byId("prompt").value = example.prompt;
    byId("max-tokens").value = example.maxTokens ?? 300;
    pressOnly(button, example.lesson);
    if (!running) clearReply();
    refresh();
  });
  return button;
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
  byId("model").replaceChildren(...models.map((name) => new Option(name, name)));
  byId("model").disabled = !models.length;
  refresh();
}

function askForKey() {
  const isWrong = Boolean(byId("key").value);
  byId("notice").textContent = isWrong ? "That key is wrong." : "This server needs an API key.";
  byId("key-form").hidden = false;
  byId("key").focus();
}

async function run() {
  const form = readForm();
  byId("result").scrollIntoView({ block: "nearest" }); // on a narrow screen, it is below
  if (obstacle(form)) return setStatus(byId("outcome"), "bad", obstacle(form));
  setRunning(new AbortController());
  await showReply(streamedBody(form), running.signal);
  setRunning(null);
}

/** One button both runs and stops, so the focus stays where it was. */
function setRunning(controller) {
  running = controller;
  byId("run").textContent = running ? "Stop" : "Run";
  byId("run").type = running ? "button" : "submit";
  byId("run").classList.toggle("stops", Boolean(running));
}

byId("run").addEventListener("click", (event) => {
  if (!running) return;
  event.preventDefault(); // or it would submit, being Run again by then
  running.abort();
});
byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!running) run();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    byId("request").requestSubmit();
  }
});
byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  connect();
});
byId("schema").addEventListener("input", () => pressOnly(null));
document.addEventListener("input", ({ target }) => {
  if (target.id === "schema" || target.id === "model") refresh();
  else showCode();
});
copiesOnClick(byId("copy-code"), () => byId("code").textContent);

byId("examples").append(...EXAMPLES.map(exampleButton));
byId("examples").firstChild.click();
connect();
