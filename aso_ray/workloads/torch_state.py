"""torch's state that belongs to the whole process. It is set for a block, and then put back."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numba
import torch

from aso_ray.core.errors import InputError
from aso_ray.core.machine import keep_freed_memory

CPU = torch.device("cpu")


@contextmanager
def seeded(key: int, device: torch.device = CPU) -> Iterator[None]:
    """Within the block, torch's draws on the CPU and on `device` depend on `key` alone."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(key)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@contextmanager
def torch_settings(threads: int) -> Iterator[None]:
    """So many threads, and convolutions that give the same bits each time."""
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        stack.callback(_set_threads, torch.get_num_threads(), numba.get_num_threads())
        _set_threads(threads, min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        for flag, value in ("benchmark", False), ("deterministic", True):
            stack.callback(setattr, cudnn, flag, getattr(cudnn, flag))
            setattr(cudnn, flag, value)
        stack.enter_context(warnings.catch_warnings())
        # They are part of our flat tensor, so the advice to flatten them does not apply.
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
        keep_freed_memory()
        yield


def usable_device(name: str) -> torch.device:
    """Ray and NVML also count cards that this torch has no driver or no kernels for."""
    if name == "cpu":
        return CPU
    try:
        return torch.ones(1, device=name).add_(1).device
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch {torch.__version__} cannot use this machine's GPU: {cause}. Install a torch "
            "that suits the card and its driver, or keep to the CPU with cluster.gpus_per_actor=0"
        ) from None


def computes_in_bf16(device: torch.device) -> bool:
    """With instructions of its own. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _set_threads(for_torch: int, for_numba: int) -> None:
    # In this order: both may use one OpenMP library, which Numba resets when it starts.
    numba.set_num_threads(for_numba)
    if torch.get_num_threads() != for_torch:  # setting it empties oneDNN's cache
        torch.set_num_threads(for_torch)
