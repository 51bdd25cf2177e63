"""Measures a device's matrix-product rate and memory bandwidth, on either backend."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# By whether the device is a CPU: the side of the multiplied matrices, and the elements of the copied vector.
_SIZES = {True: (1024, 2**26), False: (8192, 2**29)}
_REPEATS = 5


@dataclass(frozen=True)
class DeviceLimits:
    flops: float  # a second
    bandwidth: float  # bytes read and written, a second


def measure_limits(draw: Callable[..., Any], synchronize: Callable[[Any], object], *, is_cpu: bool) -> DeviceLimits:
    """`draw(*shape)` returns a random array on the device, and `synchronize(array)` waits until it is computed."""

    def measure_seconds(operation: Callable[[], Any]) -> float:
        durations = []
        for _ in range(_REPEATS):
            start = time.perf_counter()
            synchronize(operation())
            durations.append(time.perf_counter() - start)
        return min(durations)

    side, element_count = _SIZES[is_cpu]
    matrix, vector = draw(side, side), draw(element_count)

    def scale_vector() -> Any:
        nonlocal vector
        vector *= -1  # in place, so that no page faults are timed
        return vector

    flops = 2 * side**3 / measure_seconds(lambda: matrix @ matrix.T)
    return DeviceLimits(flops, 2 * vector.nbytes / measure_seconds(scale_vector))
