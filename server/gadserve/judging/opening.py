"""The judge that `--gad-judge` names."""

from gadserve.judging.base import Judge
from gadserve.judging.batching import Batching

DEFAULT_JUDGE = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"


async def open_judge(name: str) -> Judge:
    from gadserve.judging.local import EntailmentModel

    try:
        return Batching(EntailmentModel(name).score)
    except (OSError, ValueError) as fault:
        raise ValueError(f"--gad-judge cannot use {name}: {fault}") from None
