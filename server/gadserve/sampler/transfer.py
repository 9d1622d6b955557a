"""From the host to the device."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy through pinned memory, so that the host does not wait for the device."""
    host = torch.from_numpy(array.copy())
    return host if device.type == "cpu" else host.pin_memory().to(device, non_blocking=True)
