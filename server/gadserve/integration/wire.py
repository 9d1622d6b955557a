"""What the gateway, the scheduler and the workers agree on."""

from typing import Any, NamedTuple

from vllm.config import VllmConfig

from gadserve.rollout.plan import Plan

# Names a rollout's request among its `extra_args`, and its reports among its outputs.
KEY = "gadserve"
# The operator's own classes, which ours then extend.
OWN_SCHEDULER, OWN_EXTENSION = "GADSERVE_SCHEDULER_CLS", "GADSERVE_WORKER_EXTENSION_CLS"
HOSTS = "GADSERVE_HOSTS"  # Hands `--gad-hosts` to the scheduler.


class Sampling(NamedTuple):
    """Travels from scheduler to worker in the place of vLLM's grammar masks, and with them."""

    plan: Plan
    theirs: Any


def generates(config: VllmConfig) -> bool:
    model = config.model_config
    return bool(model.runner_type == "generate" and not model.skip_tokenizer_init)


def uses_v2_runner(config: VllmConfig) -> bool:
    return getattr(config, "use_v2_model_runner", True)  # The latest releases have no other.
