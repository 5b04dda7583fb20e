"""Where a function of one number crosses zero, by steps that are the same on every machine."""

import math
from collections.abc import Callable

_MOST_DOUBLINGS, _MOST_STEPS = 80, 60


def find_root(slope: Callable[[float], float]) -> float:
    """Return where a rising function crosses zero, or 0 if that is not found.

    It goes downhill from 0 in doubling strides, since Newton's step can overflow an exponential.
    Then it narrows the last stride by false position, halving the end that stays (Illinois).
    """
    near, at_near = 0.0, slope(0.0)
    if not abs(at_near) > 0:
        return 0.0
    far = -math.copysign(1.0, at_near)
    for _ in range(_MOST_DOUBLINGS):
        at_far = slope(far)
        if not at_far * math.copysign(1.0, at_near) > 0:
            break
        near, at_near, far = far, at_far, 2 * far
    if not at_far * math.copysign(1.0, at_near) <= 0:
        return 0.0
    for _ in range(_MOST_STEPS):
        middle = (near * at_far - far * at_near) / (at_far - at_near)
        if abs(middle - far) <= 1e-13 * abs(middle) or math.isnan(at_middle := slope(middle)):
            break
        if (at_middle > 0) == (at_far > 0):
            at_near /= 2
        else:
            near, at_near = far, at_far
        far, at_far = middle, at_middle
    return far
