"""Whether a token ends its rollout. The token budget guard is here."""

from gadserve.constraint.expr import Flag
from gadserve.constraint.json.document import Document
from gadserve.constraint.reader import Cursor
from gadserve.rollout.messages import End, Ending, Settings, Start, Target
from gadserve.rollout.walk import Walk


def ending_after(
    walk: Walk, settings: Settings, start: Start, token: int, after: Cursor | None, ends: bool
) -> Ending | None:
    """`walk` stands before the token and `after` behind it. `ends` says it is an end token."""
    count = len(walk.tokens) + 1
    if start.script:
        return Ending(End.STOP) if count == len(start.prefix) + len(start.script) else None
    if ends:
        return Ending(End.STOP, keep=len(walk.text))
    if walk.cursor and not after:
        return Ending(End.REFUSED)
    text = after.text if after else walk.text + walk.vocabulary.tokens[token]
    if after and start.until is not None and len(text) > start.until and after.in_key:
        return Ending(End.STOP)
    if count == len(start.prefix) + 1 and token == start.unless:
        return Ending(End.STOP)
    if after and start.target and after.in_key and is_past(start.target, text):
        return Ending(End.STOP)
    if settings.stop and count >= settings.min_tokens and (stop := _stop(walk, settings, text)):
        return stop
    left = settings.max_tokens - count
    # A token is at least a byte, so the closing is spelt out only when it might not fit.
    if settings.guard and walk.cursor and after and after.state.distance > left:
        closing = walk.masker.closing(after.state)
        if closing is None or len(closing) > left:
            # The same test passed a step ago, so the closing from there fits.
            fitting = walk.masker.closing(walk.cursor.state)
            if fitting is None:
                return Ending(End.LENGTH, complete=False)
            return Ending(End.CLOSED, fitting)
    if left > 0:
        return None
    if after and not after.state.next_bytes():
        return Ending(End.STOP)
    return Ending(End.LENGTH, complete=walk.masker.accepts(text))


def is_past(target: Target, text: bytes) -> bool:
    """Whether the value has closed, or else one that would have held it."""
    try:
        value = Document(target.document).feed(text).root
    except ValueError:
        return True
    for key in target.path:
        if value and key not in value.children:
            break
        value = value and value.children[key]
    return bool(value and value.end is not None)


def _stop(walk: Walk, settings: Settings, text: bytes) -> Ending | None:
    """A stop string ends the text only where that leaves it valid."""
    if (
        walk.cursor
        and walk.masker.slots
        and not walk.cursor.crossed & Flag.PROSE
        and walk.cursor.state.distance
    ):
        return None
    for stop in map(str.encode, settings.stop):
        index = text.find(stop, max(len(walk.text) - len(stop) + 1, 0))
        keep = index + len(stop) * settings.keep_stop
        if index >= 0 and walk.masker.accepts(text[:keep]):
            return Ending(End.STOP, keep=keep)
    return None
