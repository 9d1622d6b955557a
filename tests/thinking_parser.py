"""A reasoning parser for the test model, which has no marks of its own for reasoning."""

from vllm.reasoning import ReasoningParserManager
from vllm.reasoning.basic_parsers import BaseThinkingReasoningParser


@ReasoningParserManager.register_module("test")
class Parser(BaseThinkingReasoningParser):
    start_token = "<issue_start>"
    end_token = "<issue_closed>"

    def extract_reasoning_streaming(self, previous_token_ids, **others):
        """The model never writes the first mark, so read each text as if it had."""
        earlier = [self.start_token_id, *previous_token_ids]
        return super().extract_reasoning_streaming(previous_token_ids=earlier, **others)
