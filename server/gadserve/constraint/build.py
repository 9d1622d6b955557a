"""Compile a constraint. This may hang or crash, so the server runs it in the sandbox."""

import json
import math
import re
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import xgrammar as xgr

from gadserve import limits
from gadserve.constraint import expr as ex
from gadserve.constraint.ebnf import to_ebnf
from gadserve.constraint.expand import rule_lengths
from gadserve.constraint.imported import Untrackable, read_rules
from gadserve.constraint.json.closing import opened
from gadserve.constraint.json.diagnosis import limit_work, unsatisfiable
from gadserve.constraint.json.looseness import Loose
from gadserve.constraint.json.lower import Lowering
from gadserve.constraint.json.relax import Relaxed, enforced
from gadserve.constraint.json.schema import Schema
from gadserve.constraint.markup import Markup
from gadserve.constraint.masks import Masker
from gadserve.constraint.reader import StringRules
from gadserve.constraint.spec import Built, Loading, Program, SandboxRequest, Spec, Trial
from gadserve.constraint.stand_ins import spelt_words
from gadserve.constraint.tracker import Tracker
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import InvalidConstraint, LimitExceeded, Unsatisfiable
from gadserve.index.matching import SpanMatcher
from gadserve.index.store import build_encoded

_LONGEST_SHORTEST_TEXT = 500_000
# A schema below both holds up a step no longer than the tracker's first walk through it does.
_LIGHT_SECONDS, _LIGHT_SOURCE = 0.01, 10_000
_ESCAPE = re.compile(r"\\(.)")
_TOKEN_IDS = re.compile(r"\bToken\((\d+(?:, ?\d+)*)\)")
_LOG_PREFIX = re.compile(r"^\[[\d:]+\] \S+: ")


class _Parsed(NamedTuple):
    masked: xgr.Grammar
    tracked: ex.Grammar | None
    loose: Sequence[Loose] = ()  # For each JSON Schema, which only the tracker follows exactly.


class Builder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def answer(self, encoded: bytes) -> object:
        request = msgspec.msgpack.decode(encoded, type=SandboxRequest)
        if request.spec:
            return self.build(request.spec)
        return self.admits(request.trial) if request.trial else build_encoded(request.source)

    def build(self, spec: Spec) -> Built:
        try:
            parsed, grammar, loose = _parse(spec)
            special = self._named_tokens(spec, parsed, grammar)
            fewest = self._fewest_tokens(grammar, special) if grammar else 0
            began, ebnf = time.process_time(), _printed(parsed)
            size = 0 if spec.ours else self._vocabulary.compile(ebnf).memory_size_bytes
            loading = _loading(spec, time.process_time() - began)
        except RecursionError:
            raise LimitExceeded("The constraint nests too deeply. Flatten it.") from None
        except UnicodeError:
            raise InvalidConstraint("The constraint holds a lone surrogate. Remove it.") from None
        except RuntimeError as fault:
            if "bad_alloc" in str(fault):
                raise MemoryError from None
            reason = _LOG_PREFIX.sub("", str(fault).strip())[:500]
            raise InvalidConstraint(f"The {spec.kind} is malformed: {reason}") from None
        if size > limits.COMPILED_BYTES:
            raise LimitExceeded(
                f"The constraint compiles to more than {limits.COMPILED_BYTES} bytes. "
                "Shorten its counted repeats."
            )
        program = Program(
            ebnf,
            grammar,
            loose=bool(loose),
            special=special,
            by_token=spec.tracked and not grammar,
            special_prose=spec.special_prose,
            words=spelt_words(read_rules(parsed)[0].values()) if spec.ours else [],
        )
        reported = [] if spec.relaxed else [*loose]
        return Built(msgspec.msgpack.encode(program), fewest, loading, reported, special)

    def admits(self, trial: Trial) -> list[tuple[bool, bool]]:
        """Say of each text whether it fits the grammar, and whether the mask lets it through."""
        by_token = msgspec.msgpack.decode(trial.program, type=Program).by_token
        masker = Masker(trial.program, self._vocabulary if by_token else Vocabulary.of_bytes())
        matchers = {key: SpanMatcher(index) for key, index in trial.indexes.items()}
        results = []
        for text in trial.texts:
            fits, rules = masker.accepts(text), StringRules(masker.slots, trial.spans, matchers)
            results.append((fits, fits and _obeys_string_rules(masker, rules, text)))
        return results

    def _named_tokens(
        self, spec: Spec, parsed: xgr.Grammar, tracked: ex.Grammar | None
    ) -> list[int]:
        """Return the special tokens that a grammar names, by their text or by their id."""
        if spec.kind not in ("structural_tag", "grammar"):
            return []
        if spec.special_prose and not (spec.schemas() or spec.other_schemas()):
            return sorted(self._vocabulary.special)  # The calls are free text too.
        # A tag is JSON, where a token's text may be escaped, and a schema names no markup.
        is_tag = spec.kind == "structural_tag"
        markup = spec.tag_with(lambda _: None, lambda _: None) if is_tag else None
        source = json.dumps(markup, ensure_ascii=False) if is_tag else spec.source
        listed = [] if tracked else _TOKEN_IDS.findall(str(parsed))
        by_id = {int(token) for ids in listed for token in ids.split(",")}
        return sorted({*self._vocabulary.special_in(source), *by_id & self._vocabulary.special})

    def _fewest_tokens(self, grammar: ex.Grammar, special: list[int]) -> int:
        length = grammar.costs[grammar.root]
        if length == math.inf:
            raise Unsatisfiable("No text fits the grammar: a rule never ends. Give it a base case.")
        if length > _LONGEST_SHORTEST_TEXT:
            raise LimitExceeded(
                f"The shortest valid text is longer than {_LONGEST_SHORTEST_TEXT} bytes. "
                "Lower the constraint's minimums."
            )
        tokens = Markup(self._vocabulary, special).spell(Tracker(grammar).start.closing())
        return int(length) if tokens is None else len(tokens)


def _loading(spec: Spec, seconds: float) -> Loading:
    if spec.ours or seconds > limits.YIELD_CPU_SECONDS:
        return Loading.YIELDING
    is_light = seconds < _LIGHT_SECONDS and len(spec.source) < _LIGHT_SOURCE
    return Loading.ON_DEMAND if spec.kind == "json" and is_light else Loading.AHEAD


def _printed(parsed: xgr.Grammar) -> str:
    r"""XGrammar would read back the `\xe9c` that it prints for "décembre" as one character, and its
    cache always reads a grammar back. An escape of fixed width cannot run on."""
    return _ESCAPE.sub(lambda found: r"\u00" if found[1] == "x" else found[0], str(parsed))


def _obeys_string_rules(masker: Masker, rules: StringRules, text: bytes) -> bool:
    cursor = masker.start()
    for piece in re.split(rb'(?=")', text) if masker.slots else ():
        if cursor is None or not rules.allows(cursor, piece):
            return False
        cursor = cursor.advance(piece)
    return True


def _parse(spec: Spec) -> _Parsed:
    grammar, loose = ex.Grammar({}), list[Loose]()
    if spec.kind == "structural_tag":
        return _parse_tag(spec, grammar)
    if spec.kind == "json":
        grammar.root = _lower(spec, spec.parsed(), grammar, loose)
    elif spec.kind == "choice":
        options = spec.parsed()
        if any("\0" in option for option in options):
            raise InvalidConstraint("An option of `choice` holds a NUL. Remove it.")
        grammar.rules["option"] = ex.literals(options)
        grammar.root, grammar.costs = "option", rule_lengths(grammar.rules)
    else:
        if "\0" in spec.source:
            raise InvalidConstraint(f"The {spec.kind} holds a NUL. Write it as \\x00.")
        if spec.kind == "regex":
            parsed = xgr.Grammar.from_regex(spec.source)
        else:
            is_ebnf = re.search(r"^\s*[\w.-]+\s*(\[.*\])?\s*::=", spec.source, re.MULTILINE)
            parsed = (xgr.Grammar.from_ebnf if is_ebnf else xgr.Grammar.from_lark)(spec.source)
        return _Parsed(parsed, _tracked(parsed, grammar) if spec.tracked else None)
    if grammar.costs[grammar.root] == math.inf:
        raise Unsatisfiable("`choice` has no options. Give at least one.")
    return _Parsed(xgr.Grammar.from_ebnf(to_ebnf(grammar, grammar.root)), grammar, loose)


def _masked(spec: Spec, source: Any) -> Schema:
    """Return the schema that the mask is to hold a document to."""
    if not isinstance(source, dict | bool):
        raise InvalidConstraint("The schema at # must be a JSON object.")
    schema = Schema(source)
    limit_work(schema)
    return Relaxed(schema, everywhere=True) if spec.relaxed else enforced(schema)


def _for_xgrammar(spec: Spec, source: Any) -> Any:
    """Return a schema that XGrammar lowers itself.

    No value of it can be traced in the text, so a mask that bent an argument would go unseen. The
    checker holds those to their keywords instead.
    """
    spec = msgspec.structs.replace(spec, relaxed=spec.relaxed or spec.tools)
    if spec.closed and not spec.relaxed and '"x-check"' not in json.dumps(source):
        return source
    schema = _masked(spec, source)
    return schema.root if spec.closed else opened(schema)


def _lower(spec: Spec, source: Any, grammar: ex.Grammar, loose: list[Loose]) -> str:
    """Add the next document's rules to `grammar` and its report to `loose`. Return its root."""
    schema = _masked(spec, source)
    lowering = Lowering(schema, grammar, len(loose), spec.compact, spec.closed, dict(spec.stated))
    # Tool arguments are an object even where the schema forgets to say so.
    implied = spec.tools and (source is True or (source and "type" not in source))
    root = lowering.run({"type": "object"}) if implied else lowering.run()
    own = {name: rule for name, rule in grammar.rules.items() if name not in grammar.costs}
    grammar.costs |= rule_lengths(own)
    if grammar.costs[root] == math.inf:
        raise unsatisfiable(schema, lowering.sources, grammar.costs)
    loose.append(lowering.loose())
    return root


def _tracked(parsed: xgr.Grammar, grammar: ex.Grammar) -> ex.Grammar | None:
    try:
        rules, grammar.root = read_rules(parsed)
    except Untrackable:
        return None
    grammar.rules |= rules
    grammar.costs = rule_lengths(grammar.rules)
    return grammar


def _parse_tag(spec: Spec, grammar: ex.Grammar) -> _Parsed:
    """Our own rules stand in for the tag's schemas. The tracker finds their places by markers."""
    loose: list[Loose] = []
    roots = [_lower(spec, source, grammar, loose) for source in spec.schemas()]
    rewrite = partial(_for_xgrammar, spec)

    def tag_of(ebnfs: list[str]) -> xgr.Grammar:
        formats = ({"type": "grammar", "grammar": ebnf} for ebnf in ebnfs)
        return xgr.Grammar.from_structural_tag(spec.tag_with(lambda _: next(formats), rewrite))

    ebnfs = [to_ebnf(grammar, root) for root in roots]
    markers = [f"\ue000{root}" for root in roots]
    if not _tracked(tag_of([f'root ::= "{marker}"' for marker in markers]), grammar):
        if roots and not spec.tools:
            raise InvalidConstraint(
                "A structural tag cannot mix a json_schema with token formats, max_tokens or "
                "max_chars. Remove one or the other."
            )
        tag = spec.tag_with(lambda s: {"type": "json_schema", "json_schema": rewrite(s)}, rewrite)
        return _Parsed(xgr.Grammar.from_structural_tag(tag), None)
    documents: dict[ex.Expr, ex.Expr] = {
        ex.lit(marker): ex.seq(
            ex.Mark(ex.Flag.BEGIN.value, i), ex.Ref(root), ex.Mark(ex.Flag.END.value, i)
        )
        for i, (marker, root) in enumerate(zip(markers, roots, strict=True))
    }
    grammar.rules = {name: documents.get(rule, rule) for name, rule in grammar.rules.items()}
    if roots:  # What stands around the documents is like their keys: every answer has it.
        grammar.rules["tag"], grammar.root = ex.seq(ex.KEY, ex.Ref(grammar.root)), "tag"
    grammar.costs = rule_lengths(grammar.rules)
    return _Parsed(tag_of(ebnfs), grammar, loose)
