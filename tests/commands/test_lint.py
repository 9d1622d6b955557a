"""`gad lint`, as a user runs it."""

import json

import pytest
from gadserve.commands.lint import lint
from gadserve.commands.saved import read_saved

from tests.support.paths import ROOT
from tests.support.toy import closed


@pytest.fixture
def run_lint(tmp_path, capsys):
    def write(name, content):
        data = content if isinstance(content, bytes) else json.dumps(content, indent=2).encode()
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    def run(constraint, accept=(), reject=(), name="schema.json"):
        good = [write(f"good{i}", each) for i, each in enumerate(accept)]
        bad = [write(f"bad{i}", each) for i, each in enumerate(reject)]
        return lint(write(name, constraint), good, bad, None, None), capsys.readouterr().out

    return run


@pytest.mark.parametrize("name", ["sentiment", "helpdesk", "invoice", "explained-label"])
def test_the_worked_schemas_have_no_traps(run_lint, name):
    status, out = run_lint((ROOT / f"grammars/{name}.json").read_bytes())
    assert (status, "warning" in out, "mask " in out) == (0, False, True)


def test_lint_reads_a_request_as_the_server_does(run_lint):
    query = {"messages": [], "language": {"name": "sqlite", "ddl": "CREATE TABLE t (a)"}}
    assert run_lint(query, accept=[b"SELECT a FROM t"], reject=[b"SELECT b FROM t"])[0] == 0
    quote = closed(q={"type": "string", "x-check": {"quote": {"of": "messages.user"}}})
    parts = [{"role": "user", "content": [{"type": "text", "text": "Ann is here."}]}]
    request = {"messages": parts, "guided_json": quote}
    assert run_lint(request, accept=[{"q": "Ann"}], reject=[{"q": "Bob"}])[0] == 0
    status, out = run_lint(request | {"retries": "many"})
    assert status == 1 and "retries" in out


def test_lint_sorts_and_tests(run_lint):
    schema = closed(tags={"type": "array", "contains": {"const": "a"}, "title": "Tags"})
    status, out = run_lint(schema, accept=[{"tags": ["a"]}], reject=[{"tags": []}])
    assert status == 0
    assert "checker    #/properties/tags/contains" in out
    assert "annotation #/properties/tags/title" in out
    assert run_lint(schema, accept=[{"tags": ["b"]}])[0] == 1
    assert run_lint(schema, reject=[{"tags": ["a"]}])[0] == 1


def test_lint_reads_files_as_windows_saves_them(run_lint):
    grammar = b'\xef\xbb\xbfroot ::= "a" rest\r\nrest ::= "b"+\r\n'
    assert run_lint(grammar, [b"\xef\xbb\xbfabb\r\n"], [b"ba"], name="g.ebnf")[0] == 0
    with pytest.raises(ValueError, match="not UTF-8"):
        run_lint("{}".encode("utf-16"))


def test_lint_warns_of_traps(run_lint):
    quote = {"type": "string", "x-check": {"quote": {"of": "text"}}}
    _, out = run_lint(closed(answer=quote, reasoning={"type": "string"}))
    assert "no way to abstain" in out
    assert "'reasoning' comes after 'answer'" in out
    parameters = closed(ids={"type": "array", "x-check": {"on_fail": "drop"}})
    _, out = run_lint({"tools": [{"function": {"name": "f", "parameters": parameters}}]})
    assert "`drop` in tool arguments" in out


def test_lint_fails_on_a_fault(run_lint):
    status, out = run_lint(closed(n={"type": "integer", "minimum": 2, "maximum": 1}))
    assert (status, "#/properties/n" in out) == (1, True)


def test_lint_closes_objects_unless_the_request_opens_them(run_lint):
    schema = {"type": "object", "properties": {"a": {}}}
    request = {"structured_outputs": {"json": schema}, "open_objects": True}
    assert "would not write it" in run_lint(schema, accept=[{"z": 1}])[1]
    assert "would not write it" not in run_lint(request, accept=[{"z": 1}])[1]
    request["structured_outputs"]["disable_additional_properties"] = True
    status, out = run_lint(request)
    assert (status, "open_objects" in out) == (1, True)


def test_a_check_that_can_never_hold_is_a_fault(run_lint):
    schema = {"properties": {"total": {"x-check": {"sum": "$.prices[*]"}}}, "type": "object"}
    status, out = run_lint(schema)
    assert (status, "#/properties/total/x-check/sum" in out) == (1, True)


SCHEMA = closed(n={"type": "integer"})
INNER = {"name": "f", "strict": True, "schema": SCHEMA}
FORMAT = {"type": "json_schema", "json_schema": INNER}
FUNCTION = {"name": "f", "description": "", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
LINE = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions"}


def saved(tmp_path, content, name="saved.json"):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_saved(tmp_path / name)


@pytest.mark.parametrize(
    ("wrapper", "tool"),
    [
        (SCHEMA, ""),
        (FORMAT, ""),
        (INNER, ""),
        ({"type": "json_schema"} | INNER, ""),
        ({"type": "json_object", "schema": SCHEMA}, ""),
        ({"input": "Hi", "text": {"format": {"type": "json_schema"} | INNER}}, ""),
        ({"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}, ""),
        ({"messages": [], "extra_body": {"guided_json": json.dumps(SCHEMA)}}, ""),
        (LINE | {"body": {"messages": [], "response_format": FORMAT, "tools": None}}, ""),
        (TOOL, "f"),
        (FUNCTION, "f"),
        ({"type": "function"} | FUNCTION, "f"),
        ({"name": "f", "input_schema": SCHEMA}, "f"),
        ([TOOL], "f"),
        ({"tools": [{"name": "f", "inputSchema": SCHEMA}]}, "f"),
        ({"tools": [{"functionDeclarations": [FUNCTION]}]}, "f"),
        ({"tools": [{"type": "web_search"}, TOOL], "response_format": {"type": "text"}}, "f"),
        ({"custom_id": "a", "params": {"tools": [{"name": "f", "input_schema": SCHEMA}]}}, "f"),
    ],
)
def test_lint_finds_the_schema_in_any_wrapper(tmp_path, wrapper, tool):
    (found,) = saved(tmp_path, wrapper)
    assert json.loads(found.structured["json"]) == SCHEMA
    assert (found.name, found.is_tool) == (tool, bool(tool))


def test_lint_finds_the_grammar_of_a_custom_tool(tmp_path):
    form = {"type": "grammar", "syntax": "regex", "definition": "a+"}
    (found,) = saved(tmp_path, {"type": "custom", "name": "calc", "format": form})
    assert (found.name, found.structured) == ("calc", {"regex": "a+"})


@pytest.mark.parametrize(
    "content",
    [
        *("", "{}", "[]", "true", "[1]", '"text"', "type: object", '{"type": "object"} x'),
        {"name": "Ada", "age": 36},
        {"items": [{"sku": 1}], "total": 3},
        {"$defs": {"A": SCHEMA}},
        {"openapi": "3.0.0", "components": {"schemas": {"A": SCHEMA}}},
        {"messages": [], "responseFormat": FORMAT},
        {"type": "json_schema", "json_schema": SCHEMA},
        {"type": "function", "function": {"name": "f", "params": SCHEMA}},
        {"tools": [TOOL, SCHEMA]},
        {"tools": [TOOL], "structured_outputs": {"schema": SCHEMA}},
        {"tools": {"f": TOOL}},
        [TOOL, {"nmae": "g"}],
        LINE,
    ],
)
def test_lint_refuses_what_it_does_not_understand(tmp_path, content):
    with pytest.raises(ValueError, match=r"saved\.json"):
        saved(tmp_path, content)


def test_yaml_keeps_the_words_that_it_lists(tmp_path):
    text = "enum: [yes, NO, on, 2027-03-04, 09:30, 010, 1e3, 2, true, null]\n---\n"
    (found,) = saved(tmp_path, text, "saved.yml")
    words = ["yes", "NO", "on", "2027-03-04", "09:30", "010"]
    assert json.loads(found.structured["json"]) == {"enum": [*words, 1000, 2, True, None]}


def test_lint_names_each_faulty_line_of_a_batch(run_lint):
    broken = {"name": "g", "parameters": closed(n={"x_check": {}})}
    bodies = [{"tools": [TOOL]}, {"messages": []}, {"tools": [TOOL, broken]}]
    bodies.append({"response_format": {"json_schema": {"schema": INNER}}})
    lines = "\r\n\r\n".join(json.dumps(LINE | {"body": body}) for body in bodies)
    status, out = run_lint(lines.encode(), name="batch.jsonl")
    assert (status, out.count("#/required")) == (1, 1)
    assert "fault: 3:g: The schema at #/properties/n has 'x_check'" in out
    assert "fault: 4: The schema at # is a wrapper" in out
