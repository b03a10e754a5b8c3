"""The application of test_celery.py. `python celery_app.py URL QUEUE QUEUE_TYPE` runs its worker."""

import sys
import time

from celery import Celery, shared_task


def make_app(url, queue, queue_type):
    app = Celery(queue, broker=url, backend="rpc://")
    app.conf.update(
        task_default_queue=queue,
        task_default_queue_type=queue_type,
        # On quorum queues, a countdown waits in the broker only if the exchange is not a direct one.
        task_default_exchange_type="topic",
        task_acks_late=True,
        broker_transport_options={"confirm_publish": True},
    )
    return app


@shared_task(name="add")
def add(left, right):
    return left + right


@shared_task(name="report", bind=True)
def report(task, retries=0):
    """Retries so many times, a second apart, and then says when and how it ran."""
    if task.request.retries < retries:
        raise task.retry(countdown=1)
    return {"at": time.time(), "retries": task.request.retries, "key": task.request.delivery_info["routing_key"]}


@shared_task(name="fail", bind=True, autoretry_for=[ValueError], max_retries=2, default_retry_delay=0)
def fail(task):
    raise ValueError(f"attempt {task.request.retries + 1}")


if __name__ == "__main__":
    # The solo pool starts no other process.
    make_app(*sys.argv[1:]).worker_main(["worker", "--pool=solo", "--without-mingle", "--loglevel=INFO"])
