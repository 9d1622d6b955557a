// What one side shows of its reply, and what differs between the two.

import {element, group} from "./dom.js";
import {differences, indent, parse, valueAt} from "./json.js";
import {optionsAt} from "./schema.js";
import {litSources} from "./sources.js";

const REFUSALS = {
  checks_failed: ["Refused: a check caught it", "You get a 422 that says why, in place of a wrong answer."],
  length: ["Refused: it was cut short", "You get a 422 in place of half an answer. Raise Max tokens."],
};
const MOST_DIFFERENCES = 4;

const callsOf = choice => (choice.message.tool_calls ?? []).map(call => call.function);
const callText = call => `${call.name} ${indent(call.arguments)}`;
const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const fault = (heading, ...nodes) => element("div", "fault", element("code", "", heading), ...nodes);
const violation = ({path, check, message}) => fault(`${path || "/"} · ${check}`, message);

/** Each JSON document of an answer, with its schema. */
function documentsOf(choice, {kind, constraint}) {
  if (kind === "schema") return [{schema: constraint, data: parse(choice.message.content)}];
  return callsOf(choice).map(call => ({
    schema: constraint.find(tool => tool.function.name === call.name).function.parameters,
    data: parse(call.arguments),
  }));
}

function bar(name, share) {
  const fill = element("div", "fill");
  fill.style.width = `${100 * share}%`;
  return element("div", "bar", element("span", "", name), element("div", "track", fill),
    element("b", "", `${(100 * share).toFixed(1)}%`));
}

function bars(shares, order) {
  const names = new Set([...order.filter(name => Object.hasOwn(shares, name)), ...Object.keys(shares)]);
  return [...names].map(name => bar(name, shares[name]));
}

function probabilities(shares, {kind, constraint}) {
  if (kind === "choice") return group("Probabilities", bars(shares, constraint));
  return Object.entries(shares).flatMap(([path, own]) =>
    group(`Probabilities of ${path || "/"}`, bars(own, optionsAt(constraint, path))));
}

function chips({finish_reason, verification, alignment}) {
  const texts = [
    alignment.exact && "exact draw",
    finish_reason === "length" && "closed at max tokens",
    count(alignment.tokens, "token"),
    verification.attempts > 1 && count(verification.attempts, "attempt"),
    `log mass ${alignment.log_mass.toFixed(1)}`,
  ];
  return element("div", "row", ...texts.filter(Boolean).map(text => element("span", "chip", text)));
}

/** Its path would now lead to another item, so the item itself is shown. */
function droppedItem({path, value}, violations) {
  const own = violations.filter(each => `${each.path}/`.startsWith(`${path}/`));
  return fault(`from ${path.replace(/\/\d+$/, "") || "/"}`,
    element("pre", "", JSON.stringify(value)), own.map(each => each.message).join("\n"));
}

function findings(verification) {
  const {violations, overruled, meant, repairs, dropped, dropped_items, warnings} = verification;
  return [
    ...group("Reported by a check", violations.map(violation)),
    ...group("Overruled", overruled.map(path =>
      fault(path || "/", `The model meant ${JSON.stringify(meant[path])}.`))),
    ...group("Repaired", repairs.map(({path, was, message}) =>
      fault(`${path || "/"} was ${JSON.stringify(was)}`, message))),
    ...group("Dropped", dropped_items.map(item => droppedItem(item, dropped))),
    ...group("Warnings", warnings.map(text => element("p", "", text))),
  ];
}

function answer(choice, request, isChecked) {
  const {message: {content}, verification, alignment} = choice;
  const text = {choice: content, schema: indent(content), tools: callsOf(choice).map(callText).join("\n")};
  const confidence = request.kind === "choice" ? {} : alignment.confidence ?? {};
  return [
    element("pre", "answer", text[request.kind]),
    chips(choice),
    ...(isChecked ? findings(verification) : []),
    ...group("Found in the source", litSources(verification.spans, documentsOf(choice, request), request)),
    ...probabilities(alignment.probabilities ?? {}, request),
    ...group("Confidence", Object.entries(confidence).map(([path, p]) => bar(path || "/", p))),
  ];
}

function refusal({code, message, violations = [], candidate, calls}) {
  const [title, meaning] = REFUSALS[code] ?? ["Refused", message];
  const written = calls?.length ? calls.map(callText).join("\n") : indent(candidate ?? "");
  return [
    element("p", "refusal", element("strong", "", title), meaning),
    ...group("Why", violations.length ? violations.map(violation) : [element("p", "", message)]),
    ...group("What the model wrote", written ? [element("pre", "", written)] : []),
  ];
}

export const resultOf = (reply, request, isChecked) =>
  reply.choice ? answer(reply.choice, request, isChecked) : refusal(reply.refusal);

function skew(masked, aligned) {
  const [theirs, ours] = [masked, aligned].map(choice => choice.alignment.probabilities);
  const excess = option => theirs[option] - ours[option];
  const [option] = Object.keys(theirs).toSorted((a, b) => excess(b) - excess(a));
  const percent = shares => `${Math.round(100 * shares[option])}%`;
  return excess(option) < 0.05
    ? "The two sides give about the same odds."
    : `Masking gives "${option}" ${percent(theirs)}. The model itself gives it ${percent(ours)}. Each answer is one draw at those odds.`;
}

function changedValues(masked, aligned, request) {
  const [theirs, ours] = [masked, aligned].map(choice => documentsOf(choice, request)[0]?.data);
  const shown = (data, path) => JSON.stringify(valueAt(data, path)) ?? "nothing";
  const paths = differences(theirs, ours);
  if (paths.length === 0) return "Both sides give the same answer.";
  const noise = Number(request.draft.temperature) > 0 ? " Each is a random draw, so that may be chance." : "";
  if (paths.length === 1 && shown(theirs, paths[0]).length + shown(ours, paths[0]).length < 80) {
    return `At ${paths[0] || "/"}, masking has ${shown(theirs, paths[0])} and gadserve ${shown(ours, paths[0])}.${noise}`;
  }
  const more = paths.length > MOST_DIFFERENCES ? ", and more" : "";
  return `The answers differ at ${paths.slice(0, MOST_DIFFERENCES).join(", ")}${more}.${noise}`;
}

/** Say in a sentence or two what differs between the replies of this run. */
export function differenceOf(masked, aligned, request) {
  if (!masked.choice) return aligned.choice ? "Only gadserve has an answer." : "Neither side has an answer.";
  if (!aligned.choice) return "Masking returns an answer that looks sound. gadserve refuses, and says why.";
  if (request.kind === "choice") return skew(masked.choice, aligned.choice);
  const {violations, overruled} = aligned.choice.verification;
  const flagged = [...new Set([...violations.map(each => each.path), ...overruled])].map(path => path || "/");
  const flags = flagged.length ? ` Only gadserve says not to trust ${flagged.join(", ")}.` : "";
  return changedValues(masked.choice, aligned.choice, request) + flags;
}
