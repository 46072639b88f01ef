"""One task of primes.yaml: counts the primes in its share of the numbers below $BELOW."""

import math
import os

below, index, count = (int(os.environ[name]) for name in ("BELOW", "TREADLE_TASK_INDEX", "TREADLE_TASK_COUNT"))
share = range(max(2, below * index // count), below * (index + 1) // count)
print(sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in share))
