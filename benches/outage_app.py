"""A WSGI app that struggles as $STRUGGLE says, for benches/outages.py. It logs each run."""

import os
import random
import threading
import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

STRUGGLE, _, AMOUNT = os.environ["STRUGGLE"].partition("=")
STATUS = int(os.environ["STATUS"])
TROUBLE_SECONDS = float(os.environ["TROUBLE_SECONDS"])
WORK_SECONDS = float(os.environ["WORK_SECONDS"])

capacity = threading.Semaphore(int(AMOUNT) if STRUGGLE == "capacity" else 1000)
first_call: list[float] = []


def work(number: int, in_trouble: bool) -> int:
    if not in_trouble:
        time.sleep(WORK_SECONDS)
        return 200
    if not capacity.acquire(blocking=False):
        return STATUS
    hangs = STRUGGLE == "hang" and number < int(AMOUNT)
    time.sleep(3 if hangs else WORK_SECONDS)
    capacity.release()
    fails = STRUGGLE == "share" and random.random() < float(AMOUNT)
    return STATUS if hangs or fails else 200


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    if not first_call:
        first_call.append(time.monotonic())
    number = int(environ["wsgi.input"].read())
    status = work(number, time.monotonic() - first_call[0] < TROUBLE_SECONDS)
    with open("runs.log", "a") as log:
        log.write(f"{time.monotonic() - first_call[0]} {status}\n")
    start_response(f"{status} -", [("Content-Length", "0")])
    return []
