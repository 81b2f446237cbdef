"""Mail through the real `meshnode mcp`, from an agent on one machine to an agent on another."""

import os
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from tests.bench.floor import IN_FLIGHT, TEXT_BYTES
from tests.support.pipes import PipeClient, mail_in

WARM_UP = 20  # messages


def new_texts(count):
    return [os.urandom(TEXT_BYTES // 2).hex() for _ in range(count)]


def send_all(writer, address, texts):
    calls = deque()
    for text in texts:
        if len(calls) == IN_FLIGHT:
            writer.result(calls.popleft())
        calls.append(writer.begin("send", to=address, text=text))
    for call in calls:
        writer.result(call)


class Exchange:
    def __init__(self, here, there):
        self.writer, self.reader = PipeClient(here, "writer").initialize(), PipeClient(there, "reader").initialize()
        self.reader.call("inbox")
        self.milliseconds(WARM_UP)

    def milliseconds(self, count):
        """Return how long each message takes, when each is sent after the one before has arrived."""
        return [(end - start) * 1e3 for start, end in self.spans(count)]

    def spans(self, count):
        """The reader asks again as soon as it has a message, and so is waiting by the time that `send` returns."""
        spans, reading = [], self.reader.begin("inbox", wait_seconds=30)
        for left, text in zip(reversed(range(count)), new_texts(count), strict=True):
            start = time.perf_counter()
            sending = self.writer.begin("send", to=self.reader.address, text=text)
            page = self.reader.result(reading)
            spans.append((start, time.perf_counter()))
            reading = self.reader.begin("inbox", wait_seconds=30) if left else None
            assert [mail.text for mail in mail_in(page)] == [text], page
            self.writer.result(sending)
        return spans

    def messages_a_second(self, count):
        texts = new_texts(count)
        with ThreadPoolExecutor() as pool:
            start = time.perf_counter()
            sending = pool.submit(send_all, self.writer, self.reader.address, texts)
            pages = list(self._pages(count))
            elapsed = time.perf_counter() - start
            sending.result()
        assert sorted(mail.text for page in pages for mail in mail_in(page)) == sorted(texts)
        return count / elapsed

    def _pages(self, count):
        while count > 0:
            page = self.reader.call("inbox", wait_seconds=30)
            assert "] End" in page, page
            count -= page.count("] End")
            yield page
