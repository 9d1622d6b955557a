"""Generated requests, from the OpenAPI page and for our own fields. None may cause a 5xx."""

import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error

quick = settings(
    max_examples=120,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
words = st.sampled_from(
    [
        *("type", "properties", "items", "enum", "$ref", "anyOf", "pattern", "required", "x-check"),
        *("quote", "of", "rule", "sum", "object", "string", "json_schema", "schema", "format", "#"),
        *("structural_tag", "structures", "name", "function", "mode", "votes", "sqlite", "ddl", ""),
    ]
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


def test_the_check_route_by_its_openapi_page(server):
    api = schemathesis.openapi.from_url(f"{server.url}/openapi.json")

    @quick
    @given(api["/v1/grammars/check"]["POST"].as_strategy())
    def send(case):
        case.call_and_validate(
            headers={"Authorization": f"Bearer {server.api_key}"}, checks=[not_a_server_error]
        )

    send()


def test_any_json_in_our_fields_and_constraints(server):
    kinds = st.sampled_from(["json", "regex", "choice", "grammar", "structural_tag"])
    fields = st.sampled_from(
        ["alignment", "context", "language", "retries", "guided_json", "structural_tag"]
    )
    objects = st.dictionaries(words, anything, max_size=3)

    @quick
    @given(
        st.dictionaries(kinds, objects | anything, min_size=1, max_size=1),
        st.dictionaries(fields, anything, max_size=1),
    )
    def send(constraint, extra):
        response = server.chat("Hi", max_tokens=4, structured_outputs=constraint, **extra)
        assert response.status_code in (200, 400, 422), response.text

    send()
    assert "in the compiler" not in server.log.read_text()
