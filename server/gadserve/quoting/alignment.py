"""Near one sentence of the source, the terms that a copy or a paraphrase stands for."""

from difflib import Match, SequenceMatcher

from gadserve.quoting.likeness import Likeness

_GAP_COST = 0.3  # Of each source term that a copy leaves out. A term that it has gains 1.
_COPIED_SHARE = 0.6  # Of the terms of `meant`, in order.
_SLACK = 8  # Terms.
_LONGEST_ELISION = 120  # Terms.


def copied(likeness: Likeness, first: int) -> range | None:
    """Return the tight span, if `meant` is a near copy of one by the sentence at `first`."""
    source, labels = likeness.source, likeness.labels
    sentence, (_, passage) = source.sentence(first), source.passage(first)
    reach = len(labels) + (_LONGEST_ELISION if "..." in likeness.meant.text else _SLACK)
    start, stop = max(passage.start, first - reach), min(passage.stop, sentence.stop + reach)
    matcher = SequenceMatcher(None, labels, likeness.found[start:stop].tolist())
    blocks = _densest(likeness, matcher.get_matching_blocks()[:-1])
    if sum(block.size for block in blocks) < _COPIED_SHARE * len(labels):
        return None
    head, tail = blocks[0], blocks[-1]
    span = range(start + head.b, start + tail.b + tail.size)
    return _with_counterparts(likeness, span, head.a, len(labels) - tail.a - tail.size)


def paraphrased(likeness: Likeness, first: int) -> range | None:
    """Return the fewest clauses of the sentence at `first` that share all that it does."""
    source, span = likeness.source, likeness.source.sentence(first)
    if not (shared := likeness.shared(span)):
        return None
    while likeness.shared(shorter := range(source.clause(span.start).stop, span.stop)) == shared:
        span = shorter
    while likeness.shared(shorter := range(span.start, source.clause(span[-1]).start)) == shared:
        span = shorter
    return span


def _densest(likeness: Likeness, blocks: list[Match]) -> list[Match]:
    """Return the run of matching blocks that gains most."""
    best, run, gain = (0.0, 0, 0), 0, 0.0
    for index, block in enumerate(blocks):
        gain -= _gap_cost(likeness, blocks[index - 1], block) if index else 0
        if gain <= 0:
            run, gain = index, 0.0
        gain += block.size
        best = max(best, (gain, run, index + 1))
    return blocks[best[1] : best[2]]


def _gap_cost(likeness: Likeness, last: Match, block: Match) -> float:
    between = range(last.a + last.size - 1, block.a)
    elided = any("..." in likeness.meant.after(index) for index in between)
    return 0.0 if elided else _GAP_COST * (block.b - last.b - last.size)


def _with_counterparts(likeness: Likeness, span: range, before: int, after: int) -> range:
    """`meant` has other words at its ends. Take what the clause has there, if it is no longer."""
    start, stop = likeness.source.clause(span.start).start, likeness.source.clause(span[-1]).stop
    return range(
        start if span.start - start <= before else span.start,
        stop if stop - span.stop <= after else span.stop,
    )
