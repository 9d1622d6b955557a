"""Whether a token ends its rollout. The token budget guard is here."""

from gadserve.constraint.expr import Flag
from gadserve.constraint.json.document import Document
from gadserve.constraint.reader import Cursor
from gadserve.rollout.kinds import Probe, Score, Scout, Start, Target
from gadserve.rollout.messages import End, Ending
from gadserve.rollout.settings import Settings, Stopping
from gadserve.rollout.walk import Walk


def has_usual_end(settings: Settings, start: Start) -> bool:
    """Whether only the grammar and `max_tokens` end the rollout, so none ends far from both."""
    stops_at_value = isinstance(start.kind, Scout) and start.kind.value_start is not None
    return not (
        isinstance(start.kind, Probe | Score) or stops_at_value or settings.stopping.strings
    )


def ending_after(
    walk: Walk, settings: Settings, start: Start, token: int, after: Cursor | None, ends: bool
) -> Ending | None:
    """`walk` stands before the token and `after` behind it. `ends` says it is an end token."""
    count, stopping = len(walk.tokens) + 1, settings.stopping
    made, left = count - len(start.prefix), settings.max_tokens - count
    if isinstance(start.kind, Score):
        return Ending(End.STOP) if made == len(start.kind.tokens) else None
    if ends:
        return Ending(End.STOP, keep=len(walk.text))
    if walk.refuses(token, after):
        return Ending(End.REFUSED)
    text = after.text if after else walk.text + walk.vocabulary.tokens[token]
    if _has_its_answer(start, token, made, after):
        return Ending(End.STOP)
    if count >= stopping.min_tokens and (stop := _at_stop_string(walk, stopping, text)):
        return stop
    if stopping.guard and after and (closed := _by_guard(walk, after, left)):
        return closed
    if left > 0:
        return Ending(End.STOP) if after and walk.finished(after) else None
    if after and not after.state.next_bytes():
        return Ending(End.STOP)
    return Ending(End.LENGTH, complete=walk.masker.accepts(text))


def _has_its_answer(start: Start, token: int, made: int, after: Cursor | None) -> bool:
    """Whether a scout or a probe has seen what it was sent for."""
    between_values = after if after and after.in_key else None
    match start.kind:
        case Scout(value_start=int(offset)):
            return between_values is not None and len(between_values.text) > offset
        case Probe(unless=unless) if made == 1 and token == unless:
            return True
        case Probe(target=Target() as target):
            return between_values is not None and is_past(target, between_values.text)
    return False


def _by_guard(walk: Walk, after: Cursor, left: int) -> Ending | None:
    """Close the text in place of this token, if the closing would not fit after it."""
    # A token is at least a byte, so the closing is spelt out only when it might not fit.
    if not walk.cursor or after.state.distance <= left:
        return None
    closing = walk.masker.closing(after.state)
    if closing is not None and len(closing) <= left:
        return None
    # The same test passed a step ago, so the closing from there fits.
    fitting = walk.masker.closing(walk.cursor.state)
    return Ending(End.LENGTH, complete=False) if fitting is None else Ending(End.CLOSED, fitting)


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


def _at_stop_string(walk: Walk, stopping: Stopping, text: bytes) -> Ending | None:
    """A stop string ends the text only where that leaves it valid."""
    if not stopping.strings or _is_within_document(walk):
        return None
    for stop in map(str.encode, stopping.strings):
        index = text.find(stop, max(len(walk.text) - len(stop) + 1, 0))
        keep = index + len(stop) * stopping.keep_string
        if index >= 0 and walk.masker.accepts(text[:keep]):
            return Ending(End.STOP, keep=keep)
    return None


def _is_within_document(walk: Walk) -> bool:
    cursor = walk.cursor
    if cursor is None or not walk.masker.slots:
        return False
    return bool(cursor.state.distance) and not cursor.crossed & Flag.PROSE
