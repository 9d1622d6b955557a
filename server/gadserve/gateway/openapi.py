"""Show our request fields on the OpenAPI page."""

from collections.abc import Callable
from typing import Any

from gadserve.answer.options import Options

_REQUESTS = (
    *("ChatCompletionRequest", "BatchChatCompletionRequest", "CompletionRequest"),
    *("ResponsesRequest", "AnthropicMessagesRequest", "CohereChatV2Request"),
)


def with_our_fields(generate: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    document = generate()
    schemas = document["components"]["schemas"]
    ours = Options.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas |= ours["$defs"]
    for name in schemas.keys() & _REQUESTS:
        schemas[name]["properties"] |= ours["properties"]
    return document
