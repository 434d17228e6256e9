"""The background thread and the pools, under an interrupt at any line of their callers."""

import contextvars
import threading
from functools import partial

import pytest

from stitchfs.runtime.futures import Cancelled, Future, shield
from stitchfs.runtime.tasks import Lock, block_on, gather, stop
from stitchfs.runtime.threads import in_background, in_thread, on_disk_thread
from tests.interrupts import Sweep
from tests.support import python


async def doubled(number):
    return await in_thread(lambda: 2 * number)


async def on_disk():
    return await on_disk_thread(partial(doubled, 2))


async def both():
    return await gather(lambda start: start(), [partial(in_background, doubled, 1), on_disk], 2)


def test_they_work_after_an_interrupt_at_any_line():
    for _ in (sweep := Sweep()):
        sweep.interrupt(lambda: block_on(both()))
        assert block_on(both()) == [2, 4]
    assert len(sweep.tried) > 100


def test_cancelling_one_waiter_leaves_a_shielded_future_to_the_others():
    async def wait():
        return await shield(shared)

    shared = Future()
    first, second = in_background(wait), in_background(wait)
    block_on(stop([first]))
    shared.finish("done")
    assert block_on(second) == "done"
    with pytest.raises(Cancelled):
        first.result()


def test_a_blocking_call_is_cancelled_through_what_it_waits_for():
    def wait():
        began.set()
        block_on(never)

    never, began = Future(), threading.Event()
    call = in_thread(wait)
    assert began.wait(20)
    block_on(stop([call]))
    assert isinstance(never.error, Cancelled)


def test_a_blocking_call_has_its_callers_context():
    (variable := contextvars.ContextVar("test")).set("mine")
    assert block_on(in_thread(variable.get)) == "mine"


def test_a_finaliser_on_the_background_thread_can_wait_for_it():
    async def as_a_finaliser_would():
        return block_on(in_background(doubled, 4))

    assert block_on(in_background(as_a_finaliser_would)) == 8


def test_plain_calls_that_hold_every_disk_thread_are_still_served():
    async def as_a_callback_would():
        return block_on(on_disk())

    assert block_on(gather(lambda _: on_disk_thread(as_a_callback_would), range(100), 100)) == [4] * 100


def test_a_lock_goes_to_its_waiters_in_order_and_skips_one_that_was_cancelled():
    async def hold(number):
        async with lock:
            await released if number == 0 else order.append(number)

    lock, released, order = Lock(), Future(), []
    holders = [in_background(hold, number) for number in range(4)]
    block_on(stop([holders.pop(2)]))
    released.finish()
    for holder in holders:
        block_on(holder)
    assert order == [1, 3]


def test_callers_take_turns_at_the_background_work_if_no_thread_can_start():
    """As in Python 3.12.1, once the main thread has returned."""
    code = """
        import time
        from concurrent.futures import ThreadPoolExecutor
        from stitchfs.runtime import tasks, threads

        async def step():
            running.append(1)
            time.sleep(0.001)  # lets the other callers run
            most.append(len(running))
            running.pop()

        running, most, threads.start_thread = [], [], lambda *_: False
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: tasks.block_on(threads.in_background(step)), range(100)))
        print(max(most))
    """
    assert python(code).stdout == "1\n"
