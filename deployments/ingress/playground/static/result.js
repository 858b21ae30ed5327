// The Document card. It streams a reply in, says how the run ended, and says when that is outdated.

import { drawDocument, explainNotes } from "./document.js";
import { byId, copyOnClick, setStatus } from "./dom.js";
import { markSources } from "./prompt.js";
import { streamChat } from "./server.js";

const OUTDATED = "Old result: you have changed the request since this run.";
const SCROLL_SLACK_PX = 8; // a view this close to its end follows new text
// The server's errors name a request's fields. The page has controls for those, with other names.
const REWORDINGS = [
  [/^'response_format[\w.]*':? /, ""],
  [/^'messages'/, "“Prompt”"],
  [/^'temperature'/, "“Temperature”"],
  [/^'json_options\.confidence'/, "Untick “Confidence”"],
  [/(?<=^|Raise )'max_tokens'/g, "“Max tokens”"],
  [/set 'json_options\.on_length' to 'close'/, "tick “Close if cut”"],
  [/set 'json_options\.on_altered' to 'accept'/, "tick “Accept altered”"],
];

const view = byId("document");
const placeholder = view.firstElementChild;

let result = newResult(null); // the one that the card shows
let formBody = null; // the request that the form would send now
let pendingFrame = 0;

copyOnClick(byId("copy-document"), () => result.text);

/** `body` is the request that was sent, or null before any run. */
function newResult(body) {
  return {
    body,
    text: "",
    isForced: [], // for each UTF-16 unit of `text`
    thoughts: "",
    report: null, // the reply's `json_report`
    usage: null,
    failure: null,
    isRunning: false,
    isValid: false,
    status: { tone: "", message: "" },
    figures: "",
  };
}

export function clearResult() {
  result = newResult(null);
  draw();
}

export function showError(body, message) {
  result = { ...newResult(body), status: { tone: "bad", message } };
  draw();
}

/** Marks the result as old if the form's request, `body`, is not the one that it answers. */
export function markIfOutdated(body) {
  formBody = body;
  drawStatus();
}

/** Resolves once the reply has passed the final check, failed, or been stopped by `signal`. */
export async function streamResult(body, signal) {
  // This function writes only to `own`, as `clearResult` may replace `result` in the meantime.
  const own = { ...newResult(body), isRunning: true, status: { tone: "", message: "Generating…" } };
  const startedMs = performance.now();
  result = own;
  draw();
  try {
    for await (const chunk of streamChat(body, signal)) {
      addChunk(own, chunk);
      pendingFrame ||= requestAnimationFrame(draw);
    }
    own.isValid = true;
    own.status = validStatus(own.report);
    own.figures = figures(own, (performance.now() - startedMs) / 1000);
  } catch (failure) {
    own.failure = failure;
    own.status = signal.aborted
      ? { tone: "warn", message: "Stopped. This text was not checked." }
      : { tone: "bad", message: inThePagesWords(failure.message) };
  }
  own.isRunning = false;
  draw();
}

function addChunk(own, { choices: [choice], usage }) {
  const start = own.text.length;
  own.text += choice?.delta.content ?? "";
  own.isForced.length = own.text.length;
  own.isForced.fill(Boolean(choice?.forced), start);
  own.thoughts += choice?.delta.reasoning ?? "";
  own.report = choice?.json_report ?? own.report;
  own.usage = usage ?? own.usage;
}

function validStatus(report) {
  if (report.altered) return { tone: "warn", message: "Valid, but not what the model meant." };
  const message = report.closed_early ? "Valid, and closed early." : "Valid: it fits the schema.";
  return { tone: "good", message };
}

function figures({ usage, report }, seconds) {
  const tokens = `${usage.completion_tokens} tokens, ${report.forced_tokens} without a model step`;
  return `${tokens} · ${seconds.toFixed(1)} s`;
}

function inThePagesWords(message) {
  for (const [pattern, words] of REWORDINGS) message = message.replace(pattern, words);
  return message[0].toUpperCase() + message.slice(1);
}

function draw() {
  cancelAnimationFrame(pendingFrame);
  pendingFrame = 0;
  const isAtEnd = view.scrollTop + view.clientHeight >= view.scrollHeight - SCROLL_SLACK_PX;
  view.replaceChildren(result.body ? drawDocument(result) : placeholder);
  view.setAttribute("aria-busy", result.isRunning);
  byId("note-meanings").replaceChildren(...explainNotes(view));
  byId("thinking").hidden = !result.thoughts;
  byId("thoughts").textContent = result.thoughts;
  byId("figures").textContent = result.figures;
  byId("copy-document").disabled = !result.isValid;
  drawStatus();
  if (isAtEnd) view.scrollTop = view.scrollHeight;
}

function drawStatus() {
  const isOutdated = result.body !== null && result.body !== formBody;
  const { tone, message } = result.status;
  // An old error stays in view, since the user may be following its advice.
  const outdatedMessage = tone === "bad" ? `${OUTDATED} It failed: ${message}` : OUTDATED;
  if (isOutdated) setStatus(byId("outcome"), "warn", outdatedMessage);
  else setStatus(byId("outcome"), tone, message);
  byId("result").classList.toggle("outdated", isOutdated);
  markSources(isOutdated ? [] : Object.values(result.report?.sources ?? {}));
}
