// One run: streams a reply into the Document card, and says how it ended.

import { explainMarks, drawDocument } from "./document.js";
import { byId, copiesOnClick, setStatus } from "./dom.js";
import { streamChat } from "./server.js";

const view = byId("document");
const outcome = byId("outcome");
const invitation = view.firstElementChild;

let reply = null; // the latest run's
let frame = 0;

copiesOnClick(byId("copy-document"), () => reply.text);

export function clearReply() {
  reply = { text: "", isForced: [], thoughts: "", report: null, usage: null };
  draw();
  view.replaceChildren(invitation);
  setStatus(outcome, "", "");
  byId("figures").textContent = "";
  byId("copy-document").disabled = true;
}

/** Resolves once the reply has passed the final check, failed, or been stopped by `signal`. */
export async function showReply(body, signal) {
  clearReply();
  const started = performance.now();
  view.setAttribute("aria-busy", true);
  setStatus(outcome, "", "Generating…");
  draw();
  try {
    for await (const chunk of streamChat(body, signal)) {
      add(chunk);
      frame ||= requestAnimationFrame(draw);
    }
    const how = reply.report.closed_early ? "Valid, and closed early." : "Valid: it fits the schema.";
    setStatus(outcome, "good", how);
    byId("figures").textContent = figures((performance.now() - started) / 1000);
    byId("copy-document").disabled = false;
  } catch (failure) {
    if (signal.aborted) setStatus(outcome, "warn", "Stopped. This text was not checked.");
    else setStatus(outcome, "bad", failure.message);
  }
  view.setAttribute("aria-busy", false);
  draw();
}

function add({ choices: [choice], usage }) {
  const text = choice?.delta.content ?? "";
  const start = reply.text.length;
  reply.text += text;
  reply.isForced.length = reply.text.length;
  reply.isForced.fill(Boolean(choice?.forced), start);
  reply.thoughts += choice?.delta.reasoning ?? "";
  reply.report = choice?.json_report ?? reply.report;
  reply.usage = usage ?? reply.usage;
}

function draw() {
  cancelAnimationFrame(frame);
  frame = 0;
  const followsTheEnd = view.scrollTop + view.clientHeight >= view.scrollHeight - 8;
  view.replaceChildren(drawDocument(reply.text, reply.isForced, reply.report));
  byId("marks").replaceChildren(...explainMarks(view));
  byId("thinking").hidden = !reply.thoughts;
  byId("thoughts").textContent = reply.thoughts;
  if (followsTheEnd) view.scrollTop = view.scrollHeight;
}

function figures(seconds) {
  const { usage, report } = reply;
  const tokens = `${usage.completion_tokens} tokens, ${report.forced_tokens} without a model step`;
  return `${tokens} · ${seconds.toFixed(1)} s`;
}
