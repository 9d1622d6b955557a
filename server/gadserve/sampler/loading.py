# mypy: disable-error-code="untyped-decorator, no-untyped-call"
"""How the kernels read a packed row and its logits. Shaping is applied on load, and never stored.

Every kernel has a program for each row along its first axis.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gadserve.sampler import packing

BLOCK = tl.constexpr(4096)
_SOURCE, _MASK = tl.constexpr(packing.SOURCE), tl.constexpr(packing.MASK)
_TEMPERATURE, _PROMPT = tl.constexpr(packing.TEMPERATURE), tl.constexpr(packing.PROMPT)
_COLUMNS, _SETTINGS = tl.constexpr(packing.COLUMNS), tl.constexpr(packing.SETTINGS)
_REPETITION, _PRESENCE = tl.constexpr(packing.REPETITION), tl.constexpr(packing.PRESENCE)
_FREQUENCY, SEEN = tl.constexpr(packing.FREQUENCY), tl.constexpr(packing.SEEN)
FLOOR, GAIN = tl.constexpr(packing.FLOOR), tl.constexpr(packing.GAIN)

# Triton would compile again, in the middle of serving, for logits that lie differently.
entry_point = triton.jit(do_not_specialize=["stride"], do_not_specialize_on_alignment=["logits"])


class Step(NamedTuple):
    table: tl.tensor  # The packed rows.
    pool: tl.tensor
    vocabulary: tl.tensor
    words: tl.tensor  # Of a mask.
    ordered: tl.tensor  # Pairs of a seen token and its count, each row's by token.
    edges: tl.tensor  # For each row and block, where its pairs start and end.


class View(NamedTuple):
    """A step as one row sees it."""

    table: tl.tensor
    pool: tl.tensor
    vocabulary: tl.tensor
    words: tl.tensor
    ordered: tl.tensor
    edges: tl.tensor
    logits: tl.tensor
    temperature: tl.tensor
    scale: tl.tensor


@triton.jit
def _cell(table: tl.tensor, COLUMN: tl.constexpr) -> tl.tensor:
    return table + COLUMN * (tl.num_programs(0) + 1) + tl.program_id(0)


@triton.jit
def real(table: tl.tensor, COLUMN: tl.constexpr) -> tl.tensor:
    return tl.load(_cell(table, COLUMN)).to(tl.float32, bitcast=True)


@triton.jit
def span(table: tl.tensor, COLUMN: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Return where the row's list starts and ends, where all rows' start, and their length."""
    own = _cell(table, COLUMN)
    column = own - tl.program_id(0)
    first, last = tl.load(column) // 4, tl.load(column + tl.num_programs(0)) // 4
    return tl.load(own) // 4, tl.load(own + 1) // 4, first, last - first


@triton.jit
def settings_of(table: tl.tensor) -> tl.tensor:
    own = table + _COLUMNS * (tl.num_programs(0) + 1) + _SETTINGS * tl.program_id(0)
    return own.to(tl.pointer_type(tl.float32))


@triton.jit
def view_of(
    logits: tl.tensor, stride: tl.tensor, step: Step, BLOCKS: tl.constexpr, ALIGNED: tl.constexpr
) -> View:
    own = logits + tl.load(_cell(step.table, _SOURCE)).to(tl.int64) * stride
    if ALIGNED:
        own = tl.multiple_of(own, 16)
    temperature = real(step.table, _TEMPERATURE)
    scale = 1 / tl.where(temperature > 0, temperature, 1.0)
    edges = step.edges + tl.program_id(0) * 2 * BLOCKS
    table, pool, vocabulary, words, ordered, _ = step
    return View(table, pool, vocabulary, words, ordered, edges, own, temperature, scale)


@triton.jit
def _holds(view: View, place: tl.tensor, ids: tl.tensor) -> tl.tensor:
    mask = view.pool + place.to(tl.int64) * view.words
    return (tl.load(mask + ids // 32, mask=ids < view.vocabulary, other=0) >> (ids % 32)) & 1 != 0


@triton.jit
def _penalised(
    view: View, x: tl.tensor, ids: tl.tensor, start: tl.tensor, end: tl.tensor
) -> tl.tensor:
    """Those of `ids` that were seen are among the ordered pairs from `start` to `end`."""
    settings, prompt = settings_of(view.table), tl.load(_cell(view.table, _PROMPT))
    repetition, repeated, shift = tl.load(settings + _REPETITION), ids < 0, tl.zeros_like(x)
    if start < end:
        place, left = tl.zeros_like(ids) + start, end - start
        while left > 1:  # A binary search for all the tokens at once.
            further = place + left // 2
            place = tl.where(tl.load(view.ordered + 2 * further) <= ids, further, place)
            left -= left // 2
        repeated = tl.load(view.ordered + 2 * place) == ids
        count = tl.load(view.ordered + 2 * place + 1, mask=repeated, other=0).to(tl.float32)
        presence, frequency = tl.load(settings + _PRESENCE), tl.load(settings + _FREQUENCY)
        shift = tl.where(count > 0, presence + frequency * count, 0.0)
    if repetition != 1:
        if prompt >= 0:
            repeated = repeated | _holds(view, prompt, ids)
        x = tl.where(repeated, tl.where(x > 0, x / repetition, x * repetition), x)
    return x - shift


@triton.jit
def _read(view: View, ids: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    x = tl.load(view.logits + ids, mask=ids < view.vocabulary, other=float("-inf"))
    return x.to(tl.float32), _holds(view, tl.load(_cell(view.table, _MASK)), ids)


@triton.jit
def _truncated(view: View, x: tl.tensor, allows: tl.tensor) -> tl.tensor:
    settings = settings_of(view.table)
    raised = tl.where(x < tl.load(settings + FLOOR), float("-inf"), x + tl.load(settings + GAIN))
    return tl.where(allows, raised, x)


@triton.jit
def load_block(
    view: View, block: tl.tensor, PENALISED: tl.constexpr, TRUNCATED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return a block's logits, and which of them the mask allows."""
    ids = block * BLOCK + tl.arange(0, BLOCK)
    x, allows = _read(view, ids)
    if PENALISED:
        start, end, _first, _total = span(view.table, SEEN)
        if start < end:
            start, end = tl.load(view.edges + 2 * block), tl.load(view.edges + 2 * block + 1)
        x = _penalised(view, x, ids, start, end)
    if TRUNCATED:
        x = _truncated(view, x, allows)
    return x, allows


@triton.jit
def load_tokens(view: View, ids: tl.tensor, SHAPED: tl.constexpr) -> tl.tensor:
    x, allows = _read(view, ids)
    if SHAPED:
        start, end, first, _total = span(view.table, SEEN)
        x = _truncated(view, _penalised(view, x, ids, start - first, end - first), allows)
    return x
