"""Time calls into a peer."""

import time

from problem import Call

SAMPLE_SECONDS = 0.004


def seconds_per_call(call: Call, at_least: float = SAMPLE_SECONDS) -> float:
    calls = 0
    start = time.perf_counter()
    while True:
        call()
        calls += 1
        if (elapsed := time.perf_counter() - start) >= at_least:
            return elapsed / calls


def warm_seconds(call: Call, trivial: Call) -> float:
    """The time of a call with its data in cache and its threads awake, less Python's share."""
    # The least of several, so that an interruption cannot flatter the peer.
    overhead = min(seconds_per_call(trivial, SAMPLE_SECONDS / 20) for _ in range(5))
    seconds = seconds_per_call(call, SAMPLE_SECONDS / 4)
    # A call this long gains nothing from having been warmed up.
    if seconds < 10 * SAMPLE_SECONDS:
        seconds = seconds_per_call(call)
    # A product that is lost in the overhead must still take some time.
    return max(seconds - overhead, seconds / 20)


def wait_until_idle() -> None:
    """Let the peer's threads stop spinning, so that they take nothing from the next contender."""
    # Longer than a scheduler tick, which is when the time of other threads is counted.
    pause = 0.005
    for _ in range(200):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
    raise RuntimeError("the peer's threads do not go idle")
