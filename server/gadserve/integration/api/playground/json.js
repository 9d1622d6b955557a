// JSON that keeps its numbers: JavaScript would round 1234567890123456789.

export const isObject = value =>
  typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);

/** Numbers too long for a double stay as written, and `JSON.stringify` prints them so. */
export const parse = text => JSON.parse(text, (_, value, {source} = {}) =>
  typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && source
    ? JSON.rawJSON(source)
    : value);

/** Lay a text out without parsing it, which would also move keys such as "2" to the front. */
export function indent(text) {
  if (!/^\s*[[{]/.test(text)) return text;
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.max(depth, 0));
  return text.replace(/"(?:\\.|[^"\\])*"|\[\s*\]|\{\s*\}|[[\]{},:]|\s+/g, token => {
    if (token === "[" || token === "{") {
      depth += 1;
      return token + newLine();
    }
    if (token === "]" || token === "}") {
      depth -= 1;
      return newLine() + token;
    }
    if (token === ",") return token + newLine();
    return token === ":" ? ": " : token.trim();
  });
}

/** The steps of a JSON Pointer. */
export const stepsOf = pointer =>
  pointer.split("/").slice(1).map(step => step.replaceAll("~1", "/").replaceAll("~0", "~"));

export const valueAt = (data, pointer) => stepsOf(pointer).reduce((node, step) => node?.[step], data);

/** The pointers of the values that two documents do not share. */
export function differences(one, other, pointer = "") {
  if (!isObject(one) || !isObject(other)) {
    return JSON.stringify(one) === JSON.stringify(other) ? [] : [pointer];
  }
  const keys = new Set([...Object.keys(one), ...Object.keys(other)]);
  return [...keys].flatMap(key => differences(one[key], other[key], `${pointer}/${key}`));
}
