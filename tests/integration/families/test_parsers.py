"""What the families' own parsers do not show: other parsers, and tokens named by id."""

import json
from types import SimpleNamespace

import msgspec
import pytest
import xgrammar as xgr
from gadserve.constraint.build import Builder
from gadserve.constraint.expr import Flag
from gadserve.constraint.markup import Markup
from gadserve.constraint.masks import Masker, Matcher
from gadserve.constraint.spec import Program, Spec
from gadserve.constraint.vocabulary import Vocabulary
from gadserve.errors import InvalidConstraint

CALL, OTHER = 257, 258
_TOKENS = [bytes([byte]) for byte in range(256)] + [b"<end>", b"<call>", b"<other>"]
VOCABULARY = Vocabulary(xgr.TokenizerInfo(_TOKENS, stop_token_ids=[256]), [CALL, OTHER])


def special(spec):
    return msgspec.msgpack.decode(Builder(VOCABULARY).build(spec).program, type=Program).special


def test_markup_is_spelt_with_its_own_tokens():
    markup = Markup(VOCABULARY, [CALL])
    assert markup.spell(b"a<call><other>") == [*b"a", CALL, *b"<other>"]
    assert markup.is_misspelt([CALL, *b"<call>"])
    assert not markup.is_misspelt([CALL, *b"<other>"])


def test_a_grammar_may_name_a_special_token_by_its_id():
    assert special(Spec("grammar", f'start: <[{CALL}]> "a"')) == [CALL]


def test_a_schema_within_a_tag_names_no_special_token():
    content = {"type": "json_schema", "json_schema": {"description": "<other>"}}
    form = {"type": "tag", "begin": "<call>", "content": content, "end": ""}
    tag = json.dumps({"type": "structural_tag", "format": form})
    assert special(Spec("structural_tag", tag)) == [CALL]


def test_a_parser_without_a_grammar_gets_its_special_tokens_and_streams_prose():
    from gadserve.integration.api.parsers.untagged import tag_for

    tag = tag_for(SimpleNamespace(tool_call_start_token="<call>"))
    spec = Spec("structural_tag", tag, tools=True, special_prose=True)
    masker = Masker(Builder(VOCABULARY).build(spec).program, VOCABULARY)
    prose, within = (masker.start().advance(text).state for text in (b"Hi", b"Hi<call>f"))
    assert prose.flags & Flag.PROSE
    assert not within.flags & Flag.PROSE
    assert masker.mask(within, Matcher(masker), [*b"Hi", CALL, *b"f"], []).allows(OTHER)


def test_a_schema_that_a_parser_has_turned_into_a_grammar_is_refused():
    from gadserve.integration.api.params import refuse_lost_schema
    from vllm.sampling_params import StructuredOutputsParams

    schema = {"type": "integer"}
    own, form = StructuredOutputsParams(json=schema), {"type": "json_schema", "json_schema": schema}
    refuse_lost_schema(own, Spec("structural_tag", json.dumps({"format": form})))
    with pytest.raises(InvalidConstraint, match="cannot be checked"):
        refuse_lost_schema(own, Spec("grammar", 'root ::= "1"'))
