import threading
import time

import pytest
from waiting import wait_for_stop

from bayesrun.limits import Budget, current_budget
from bayesrun.native.tasks import spread
from bayesrun.native.threads import room_for, run_tasks, stop_flag


def power(base, exponent, watch):
    time.sleep(0.002 * (exponent % 3))
    assert current_budget().threads == watch.budget.threads
    return base**exponent


@pytest.mark.parametrize("threads", [1, 3])
def test_results_come_in_order_and_items_are_taken_only_a_little_ahead(threads):
    items = iter(range(40))
    results = spread(power, 2, items, Budget(threads=threads))
    assert [next(results) for _ in range(10)] == [2**n for n in range(10)]
    assert next(items) <= 10 + threads + 1
    results.close()


def test_the_fault_is_that_of_the_first_item_whichever_fails_sooner():
    def fail(_, item, watch):
        time.sleep(0.05 * (item == 0))
        raise ValueError(item)

    with pytest.raises(ValueError, match="0"):
        list(spread(fail, None, range(2), Budget(threads=2)))


def test_at_the_deadline_every_task_returns_what_it_has():
    assert list(spread(wait_for_stop, None, range(5), Budget(threads=2).limited(None, 0.05))) == [0, 1, 2, 3, 4]


def test_giving_up_ends_the_threads_and_expires_their_budgets():
    def spin(_, item, watch):
        watch.done[0] = 5
        while not watch.budget.expired:
            time.sleep(0.001)

    def interrupt(count):
        if count == 10:
            raise KeyboardInterrupt

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        list(spread(spin, None, range(9), Budget(threads=2), interrupt))
    assert threading.active_count() <= before


def test_threads_together_keep_within_the_memory():
    budget, inside = Budget(memory=100, threads=4), []

    def task():
        with room_for(40, budget):
            inside.append(None)
            time.sleep(0.02)
            count = len(inside)
            inside.pop()
        return count

    assert max(run_tasks([task] * 8, budget, stop_flag())) <= 2
