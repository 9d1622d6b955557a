// Wire the form to the two sides.

import {$, element} from "./dom.js";
import {editsOf, lastExample, save} from "./drafts.js";
import {EXAMPLES} from "./examples.js";
import {Problem, SNIPPETS, bodyOf, readRequest, send} from "./request.js";
import {differenceOf, resultOf} from "./results.js";

const SIDES = ["mask", "auto"];
const TEXT_FIELDS = ["prompt", "constraint", "context", "temperature", "tokens"];

let example;
let run = null;  // The AbortController of the comparison under way.

const show = (side, ...nodes) => $(`#${side} .result`).replaceChildren(...nodes);
const hint = text => element("p", "hint", text);

function readDraft() {
  const texts = TEXT_FIELDS.map(field => [field, $(`#${field}`).value]);
  return {...Object.fromEntries(texts), describe: $("#describe").checked};
}

function clearMessages() {
  $("#problem").textContent = $("#difference").textContent = "";
  $("#snippet").hidden = true;
}

function showProblem(error) {
  $("#problem").textContent = error.message;
  if (error.field) $(`#${error.field}`).focus();
  if (!(error instanceof Problem)) throw error;
}

/** An example's point holds only for the example as it came. */
function showWhetherEdited() {
  const isEdited = Boolean(editsOf(example));
  $("#point").textContent = isEdited ? "" : EXAMPLES[example].point;
  $("#reset").hidden = !isEdited;
}

function pick(name) {
  run?.abort();
  example = name;
  const draft = editsOf(name) ?? EXAMPLES[name].draft;
  for (const field of TEXT_FIELDS) $(`#${field}`).value = draft[field];
  $("#describe").checked = draft.describe;
  for (const button of $("#examples").children) button.ariaPressed = button.textContent === name;
  for (const side of SIDES) show(side, hint("Press Compare to see an answer."));
  $(".sides").classList.remove("outdated");
  save(name, editsOf(name));
  clearMessages();
  showWhetherEdited();
}

function onEdit({target}) {
  $("#problem").textContent = "";
  if (target.id === "key") return;
  const hadContext = (editsOf(example) ?? EXAMPLES[example].draft).context.trim();
  if (target.id === "context" && !hadContext) $("#describe").checked = true;  // Or the model never sees it.
  save(example, readDraft());
  $(".sides").classList.add("outdated");
  clearMessages();
  showWhetherEdited();
}

async function ask(request, side, signal) {
  const waiting = hint("Decoding…");
  show(side, waiting);
  try {
    const reply = await send(bodyOf(request, side), $("#key").value.trim(), signal);
    show(side, ...resultOf(reply, request, side === "auto"));
    return reply;
  } finally {
    waiting.textContent = signal.reason === "cancelled" ? "Cancelled." : "No answer.";
  }
}

/** The button is never disabled, which would take the focus from it. */
function setRun(controller) {
  run = controller;
  $("#run").textContent = run ? "Cancel" : "Compare";
  $("#run").type = run ? "button" : "submit";
  $("#run").classList.toggle("running", Boolean(run));
}

async function compare() {
  clearMessages();
  const request = readRequest(readDraft()), controller = new AbortController();
  $(".sides").classList.remove("outdated");
  setRun(controller);
  try {
    const replies = await Promise.all(SIDES.map(side => ask(request, side, controller.signal)));
    if (!$(".outdated")) $("#difference").textContent = differenceOf(...replies, request);
    $("#summary").scrollIntoView({block: "nearest", behavior: "smooth"});
  } catch (error) {
    if (!controller.signal.aborted) throw error;
  } finally {
    controller.abort();
    setRun(null);
  }
}

/** A page that is not served over TLS may not write to the clipboard, so the text is shown too. */
async function copy(language) {
  const text = SNIPPETS[language](bodyOf(readRequest(readDraft()), "auto"));
  $("#snippet pre").textContent = text;
  $("#snippet").hidden = false;
  try {
    await navigator.clipboard.writeText(text);
    $("#snippet p").textContent = "Copied. It reads the key from VLLM_API_KEY.";
  } catch {
    getSelection().selectAllChildren($("#snippet pre"));
    $("#snippet p").textContent = "Selected, for you to copy. It reads the key from VLLM_API_KEY.";
  }
}

$("form").oninput = onEdit;
$("form").onsubmit = event => {
  event.preventDefault();
  if (!run) compare().catch(showProblem);
};
$("#run").onclick = event => {
  if (!run) return;
  event.preventDefault();
  run.abort("cancelled");
};
$("#reset").onclick = () => {
  save(example, undefined);
  pick(example);
  $("#run").focus();
};
for (const button of document.querySelectorAll("[data-snippet]")) {
  button.onclick = () => copy(button.dataset.snippet).catch(showProblem);
}
for (const name of Object.keys(EXAMPLES)) {
  $("#examples").append(Object.assign(element("button", "", name), {onclick: () => pick(name)}));
}
pick(Object.hasOwn(EXAMPLES, lastExample()) ? lastExample() : Object.keys(EXAMPLES)[0]);
