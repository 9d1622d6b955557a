"""The worker's side: put the sampler into whichever model runner it has."""

import os
from typing import Any

from vllm.distributed import get_pp_group
from vllm.utils.import_utils import resolve_obj_by_qualname

from gadserve.integration.wire import OWN_EXTENSION, uses_v2_runner
from gadserve.integration.worker.reserving import Reserving

_own = os.environ.get(OWN_EXTENSION)
_Base: Any = resolve_obj_by_qualname(_own) if _own else object


class Extension(Reserving, _Base):  # type: ignore[misc]
    def gadserve_install(self) -> bool:
        """Each API process calls this before it serves. Return whether drafts may pay here."""
        runner = self.model_runner
        if not hasattr(runner, "gadserve"):
            if uses_v2_runner(self.vllm_config):
                from gadserve.integration.worker.runner_v2 import V2Adapter

                runner.gadserve = V2Adapter(runner)
            else:
                from gadserve.integration.worker.runner_v1 import V1Adapter

                runner.gadserve = V1Adapter(runner)
                _prepare_pipeline_stage(runner)
        return bool(runner.gadserve.takes_drafts())


def _prepare_pipeline_stage(runner: Any) -> None:
    """vLLM makes a stage's input buffer while it warms up, which an eager CPU worker skips."""
    if not get_pp_group().is_first_rank and runner.intermediate_tensors is None:
        runner.intermediate_tensors = runner.model.make_empty_intermediate_tensors(
            batch_size=runner.max_num_tokens, dtype=runner.model_config.dtype, device=runner.device
        )
