"""A worker process: `python -m pricing.runs.worker`. It exchanges pickles with its pool over its standard streams.

It is started as a module, not through `multiprocessing`, whose children would run the Streamlit page again.
"""

import os
import pickle
import queue
import signal
import threading
from typing import Any, BinaryIO

from pricing.runs.processes import detach_pipes
from pricing.utils.errors import InputError
lazy from pricing.methods.custom.pickling import dump_user_code

STOP_MESSAGE = "stop"


def serve_tasks() -> None:
    requests, replies = detach_pipes()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)  # interactive requests have priority
    tasks: queue.Queue[tuple[bytes, threading.Event]] = queue.Queue()
    threading.Thread(target=_read_requests, args=(requests, tasks), daemon=True).start()

    def send_reply(kind: str, value: Any) -> None:
        try:
            message = dump_user_code((kind, value))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The policy cannot be sent from the worker to the page: {error}. Return one that does not refer to it."
            ) from None
        replies.write(message)
        replies.flush()

    while True:
        task, stop_event = tasks.get()

        def report_progress(event: Any, partial_result: Any = None, stop_event: threading.Event = stop_event) -> bool:
            send_reply("event", (event, partial_result))
            return not stop_event.is_set()

        try:
            function, arguments = pickle.loads(task)
            send_reply("done", function(*arguments, report_progress))
        except InputError as error:
            send_reply("failed", str(error))
        except Exception as error:
            send_reply("failed", f"{type(error).__name__}: {error}")


def _read_requests(requests: BinaryIO, tasks: queue.Queue[tuple[bytes, threading.Event]]) -> None:
    """Queue incoming tasks. Exit the process when `requests` closes, which happens however the server terminates."""
    stop_event = threading.Event()
    try:
        while True:
            message = pickle.load(requests)
            if message == STOP_MESSAGE:
                stop_event.set()
            else:
                stop_event = threading.Event()
                tasks.put((message, stop_event))
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve_tasks()
