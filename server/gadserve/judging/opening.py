"""The judge that `--gad-judge` names."""

from gadserve.errors import Unavailable
from gadserve.judging.base import Judge
from gadserve.judging.batching import Batching
from gadserve.judging.remote import ClassifyEndpoint

DEFAULT_JUDGE = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"


async def open_judge(name: str) -> Judge:
    try:
        if name.startswith(("http://", "https://")):
            return Batching((await ClassifyEndpoint.open(name)).score)
        from gadserve.judging.local import EntailmentModel  # transformers is slow to import.

        return Batching(EntailmentModel(name).score)
    except (OSError, ValueError, Unavailable) as fault:
        raise ValueError(f"--gad-judge cannot use {name}: {fault.__cause__ or fault}") from None
