"""The values that an `enum`, a `const` or an `in` allows, and which of them the model meant."""

import json
from collections.abc import Sequence
from typing import Any

from gadserve.meaning.spelling import Relation, abbreviates, is_code, relation, respellings
from gadserve.meaning.words import stands_in, words

_MOST_COMPARED = 512  # Past this many options, only the usual spellings are looked up.
_MOST_SOUGHT = 64  # If the prompt shows this many, it is taken to show the rest.


def are_shown(options: Sequence[Any], prompt: str) -> bool:
    """Whether each stands in the prompt as whole words, as it is or as JSON escapes it."""
    return all(
        stands_in(str(option), prompt)
        or stands_in(json.dumps(option, default=str).strip('"'), prompt)
        for option in options[:_MOST_SOUGHT]
    )


def are_plain_words(options: Sequence[Any]) -> bool:
    return all(isinstance(each, str) and not is_code(each) for each in options[:_MOST_COMPARED])


def spellings(meant: Any, options: Sequence[Any]) -> list[Any]:
    """Return what stands for the value meant. Of the options, that must be a single one."""
    compared = options if len(options) <= _MOST_COMPARED else ()
    same = {option for option in compared if relation(meant, option) is Relation.SAME}
    return [*same] if len(same) == 1 else [*respellings(meant)]


def is_labelled(meant: Any, written: Any, key: object) -> bool:
    """Whether the text meant ends in the field's name and the value: "cancel order 1043"."""
    if not (isinstance(meant, str) and isinstance(written, str)):
        return False
    *lead, last = words(meant.casefold()) or [""]
    is_named = bool(lead) and lead[-1] in words(str(key).casefold())
    return is_named and "".join(lead).isalpha() and is_code(written) and last == written.casefold()


def is_short_for(meant: Any, written: Any, key: object, options: Sequence[Any]) -> bool:
    """Whether the option written, and no other, abbreviates the value meant or is its gist.

    Under the key `priority`, "high" is the gist of "high priority".
    """
    if not (isinstance(meant, str) and isinstance(written, str)):
        return False
    named = words(str(key).casefold())
    gist = " ".join(word for word in words(meant.casefold()) if word not in named)
    if relation(gist, written) is Relation.SAME:
        return True
    if relation(meant, written) is not Relation.UNKNOWN:
        return False
    return {each for each in options[:_MOST_COMPARED] if abbreviates(meant, each)} == {written}
