"""A Celery application with a real worker."""

import subprocess
import sys
import time

import pytest

import celery_app
from harness import PATIENCE_SECONDS
from harness.client import connected, unique


@pytest.fixture(scope="module", params=["classic", "quorum"])
def app(request, url):
    queue = unique("celery")
    # Its output goes where pytest captures it.
    worker = subprocess.Popen(
        [sys.executable, celery_app.__file__, url, queue, request.param], stdin=subprocess.DEVNULL
    )
    try:
        with celery_app.make_app(url, queue, request.param) as app:
            # By its first result, the worker has declared the queues in which countdowns wait.
            assert outcome(app.tasks["add"].delay(0, 0)) == 0
            yield app
    finally:
        worker.kill()
        worker.wait()
        with connected(url) as connection:
            channel = connection.channel()
            channel.queue_delete(queue)
            channel.exchange_delete(queue)


def outcome(result):
    return result.get(timeout=PATIENCE_SECONDS)


def test_tasks_and_chains_of_them_return_their_results(app):
    add = app.tasks["add"]
    results = [add.delay(number, number) for number in range(20)]
    assert [outcome(result) for result in results] == list(range(0, 40, 2))
    assert outcome((add.s(1, 2) | add.s(3) | add.s(4)).delay()) == 10


def test_countdowns_and_retries_wait_their_time(app):
    report, began = app.tasks["report"], time.time()
    # On quorum queues, three seconds are two in one queue and one in the next.
    results = [report.apply_async(countdown=3), report.delay(retries=2), report.delay()]
    late, retried, prompt = map(outcome, results)
    assert prompt["at"] < late["at"]
    assert late["at"] >= began + 2.99
    assert (retried["retries"], retried["at"] >= began + 1.99) == (2, True)
    has_waited_in_the_broker = late["key"] != prompt["key"]
    assert has_waited_in_the_broker == (app.conf.task_default_queue_type == "quorum")


def test_a_task_that_keeps_failing_reports_its_last_error(app):
    with pytest.raises(ValueError, match="attempt 3"):
        outcome(app.tasks["fail"].delay())


def test_the_worker_answers_remote_control(app):
    [answer] = app.control.ping(timeout=PATIENCE_SECONDS, limit=1)
    assert list(answer.values()) == [{"ok": "pong"}]
