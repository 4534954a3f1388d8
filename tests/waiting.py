"""A task that worker processes can import."""

import time


def wait_for_stop(shared, item, watch):
    while not watch.stop[0]:
        time.sleep(0.01)
    return item
