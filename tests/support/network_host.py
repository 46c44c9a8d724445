"""The process on each host of `network`. It makes the calls that it reads, and answers them."""

import os
import pickle
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor


def answer(request, answers):
    try:
        function, arguments = pickle.loads(request)
        reply = pickle.dumps((function(*arguments), None))
    except BaseException:
        reply = pickle.dumps((None, traceback.format_exc()))
    answers.write(reply)
    answers.flush()


def main():
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    os.dup2(2, 1)
    # In a thread, so that the end of the input is seen even during a call that hangs.
    calls = ThreadPoolExecutor(1)
    try:
        while True:
            calls.submit(answer, pickle.load(requests), answers)
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
