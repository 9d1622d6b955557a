// What the user has typed over each example. It stays in this browser, and never holds the API key.

const KEY = "gadserve playground";

function stored() {
  try {
    return JSON.parse(localStorage.getItem(KEY)) ?? {};
  } catch {
    return {};  // Storage is turned off.
  }
}

const drafts = {current: null, edited: {}, ...stored()};

export const lastExample = () => drafts.current;
export const editsOf = example => drafts.edited[example];

/** With no `draft`, the example is as it came. */
export function save(example, draft) {
  drafts.current = example;
  drafts.edited = {...drafts.edited, ...stored().edited, [example]: draft};  // Another tab's too.
  try {
    localStorage.setItem(KEY, JSON.stringify(drafts));
  } catch {
    // Storage is full or turned off, so the drafts last until a reload.
  }
}
