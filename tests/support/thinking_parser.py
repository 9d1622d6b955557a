"""A reasoning parser for the test model, which has no marks of its own for reasoning."""

from vllm.reasoning import ReasoningParserManager
from vllm.reasoning.deepseek_r1_reasoning_parser import DeepSeekR1ReasoningParser


@ReasoningParserManager.register_module("test")
class Parser(DeepSeekR1ReasoningParser):
    start_token = "<issue_start>"
    end_token = "<issue_closed>"
