"""Property tests on malformed input, with time and memory limits."""

import functools
import tracemalloc

from hypothesis import given, settings

MAX_BYTES, MAX_MILLISECONDS = 200e6, 30_000


def fuzz(*strategies):
    def decorate(test):
        @functools.wraps(test)
        def run_with_memory_limit(*args, **kwargs):
            tracemalloc.start()
            try:
                test(*args, **kwargs)
                assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
            finally:
                tracemalloc.stop()

        return settings(deadline=MAX_MILLISECONDS)(given(*strategies)(run_with_memory_limit))

    return decorate
