"""Where a quote may not begin or end: within a word, a hyphenated word, a number or a grapheme."""

import numpy as np
from numpy.typing import NDArray

from gadserve.text.characters import (
    BLANK,
    HYPHENS,
    INVISIBLE,
    LINE_END,
    WORD,
    among,
    code_points,
    pattern,
)

_EXTENDING = r"\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=ZWJ}"
_ELIDED = r"\b(?i:[cdjlmnst]|qu|un|(?:a|da|de|ne|su)ll)"  # As in l'homme and dell'arte.
_APOSTROPHE = "['’]"
# A `link` holds on to both of its neighbours, a `head` to the next and a `tail` to the last.
_JOINT = pattern(rf"""
    (?P<link>
        (?<={WORD}) (?: [{HYPHENS}\u00ad] (?:{LINE_END})? | [\u00ad\u2060]++ ) (?={WORD})
      | (?<=\d) [.,:/'’\u2044\u066b\u066c] (?=\d)
      | (?<=\d) [\u00a0\u2009\u202f] (?=\d{{3}}\b)     # 12 500, with a space that groups digits
      | (?<=\d[eE]) \+ (?=\d)
      | (?<=[nN]) {_APOSTROPHE} (?=[tT]\b)             # can't
      | (?<=\b[oO]) {_APOSTROPHE} (?={WORD})           # O'Brien
      | (?<=[^{BLANK}\0]) [{INVISIBLE}]++ (?=\p{{M}})
      | (?<=[^{BLANK}\0]) \u200d (?=\p{{Extended_Pictographic}})
    )
  | (?P<tail> (?<={_ELIDED}) {_APOSTROPHE} (?=(?i:[aeiouyhàâéèêîô])) | (?<=\d) \p{{No}}++ )
  | (?P<head>
        (?<={WORD}) {_APOSTROPHE} (?={WORD})           # A tenant's quote may end at "tenant".
      | (?<![{WORD}{HYPHENS}%)\]]) [{HYPHENS}] \p{{Sc}}? \.? (?=\d)
      | (?<![{WORD}.)\]"”]) \. (?=\d)
    )
  | \p{{Regional_Indicator}}{{2}}
""")
_JOINING = (  # What a joint starts with.
    rf"{HYPHENS}{INVISIBLE}'’\u200d\p{{No}}\p{{Regional_Indicator}}"
)
_JOINING_DIGITS = r".,:/\u2044\u066b\u066c\u00a0\u2009\u202f+"  # Or one of these, before a digit.


def within_words(text: str) -> NDArray[np.bool_]:
    """Return, for each offset up to the text's end, whether a cut there would split a word."""
    codes, within = code_points(text), np.zeros(len(text) + 1, np.bool_)
    word, blank = among(WORD, codes), among(BLANK, codes)
    extends = among(_EXTENDING, codes[1:]) & ~blank[:-1] & (codes[:-1] != 0)
    within[1:-1] = (word[:-1] & word[1:]) | extends
    done = 0
    may_join = among(_JOINING, codes)
    may_join[:-1] |= among(_JOINING_DIGITS, codes[:-1]) & among(r"\d", codes[1:])
    for offset in np.flatnonzero(may_join).tolist():
        if offset >= done and (joint := _JOINT.match(text, offset)):
            done = joint.end()
            holds_last = joint.lastgroup in ("link", "tail")
            holds_next = joint.lastgroup in ("link", "head")
            within[offset + (not holds_last) : done + holds_next] = True
    return within
