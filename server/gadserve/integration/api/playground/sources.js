// Light each verified quote and stated value where its source has it.

import {element} from "./dom.js";
import {isObject, valueAt} from "./json.js";
import {sourcesAt} from "./schema.js";

/** A span names its passage. The check at its path names the context entry that holds it. */
function passageOf(span, documents, request) {
  const entries = {...request.context, "messages.user": [request.draft.prompt]};
  const passages = documents.flatMap(({schema, data}) => sourcesAt(schema, span.path).map(name => ({
    title: isObject(entries[name]) ? `${name}[${span.source}]` : name,
    text: isObject(entries[name]) ? entries[name][span.source] : entries[name],
    value: valueAt(data, span.path),
  }))).filter(({text}) => typeof text === "string");
  // The branches of an anyOf may quote different entries.
  const holdsIt = ({text, value}) => [...text].slice(span.start, span.end).join("") === value;
  return passages.find(holdsIt) ?? passages[0];
}

function lit(text, spans) {
  const points = [...text], nodes = [];  // Offsets count code points, not UTF-16 units.
  let at = 0;
  for (const {start, end} of spans.toSorted((a, b) => a.start - b.start)) {
    if (end <= at) continue;
    const from = Math.max(start, at);
    nodes.push(points.slice(at, from).join(""), element("mark", "", points.slice(from, end).join("")));
    at = end;
  }
  return [...nodes, points.slice(at).join("")];
}

/** Each of `documents` is a `schema` with the `data` that was written for it. */
export function litSources(spans, documents, request) {
  const located = spans.map(span => ({...span, ...passageOf(span, documents, request)}));
  const byPassage = Map.groupBy(located.filter(span => span.text), span => span.title);
  return [...byPassage].map(([title, own]) =>
    element("div", "source", element("code", "", title), ...lit(own[0].text, own)));
}
