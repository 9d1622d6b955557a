// What the page needs to know of a JSON Schema: its options, and the sources that it quotes.

import {isObject, stepsOf, valueAt} from "./json.js";

const IN_PLACE = ["allOf", "anyOf", "oneOf", "then", "else"];
const FOR_ANY_KEY = ["items", "additionalProperties"];

const schemasIn = value => [value].flat().filter(isObject);

/** A schema, and all that apply to the same value through it. */
function inPlace(root, schema, seen = new Set()) {
  if (!isObject(schema) || seen.has(schema)) return [];
  seen.add(schema);
  const target = schema.$ref?.startsWith?.("#") ? valueAt(root, schema.$ref) : null;
  const others = [target, ...IN_PLACE.flatMap(keyword => schemasIn(schema[keyword]))];
  return [schema, ...others.flatMap(other => inPlace(root, other, seen))];
}

const forAnyKey = schema => [
  ...FOR_ANY_KEY.flatMap(keyword => schemasIn(schema[keyword])),
  ...Object.values(schema.patternProperties ?? {}),
];

/** The schemas of the value at a JSON Pointer. */
function schemasAt(root, pointer) {
  const below = (schema, step) => {
    const own = schema.properties?.[step] ?? schema.prefixItems?.[step];
    return own ? [own] : forAnyKey(schema);
  };
  return stepsOf(pointer).reduce(
    (schemas, step) => schemas.flatMap(each => below(each, step)).flatMap(each => inPlace(root, each)),
    inPlace(root, root));
}

function ownOptions(schema) {
  if ("const" in schema) return [schema.const];
  if (Array.isArray(schema.enum)) return schema.enum;
  return [schema.type].flat().includes("boolean") ? [true, false] : [];
}

export function hasOptions(root, schema = root, seen = new Set()) {
  return inPlace(root, schema, seen).some(part => ownOptions(part).length > 0 || [
    ...Object.values(part.properties ?? {}), ...schemasIn(part.prefixItems), ...forAnyKey(part),
  ].some(child => hasOptions(root, child, seen)));
}

/** In the schema's order, and named as `alignment.probabilities` names them. */
export const optionsAt = (root, pointer) => schemasAt(root, pointer).flatMap(ownOptions)
  .map(option => typeof option === "string" ? option : JSON.stringify(option));

/** The names of the context entries that the value at a pointer must stand in. */
export const sourcesAt = (root, pointer) => schemasAt(root, pointer)
  .flatMap(schema => [schema["x-check"]?.quote?.of, schema["x-check"]?.stated?.of])
  .filter(Boolean);
