"""Requests given to a replica ahead of time, so that no arrival need interrupt it."""

from collections.abc import Iterator

from simkit.core.clock import NEVER
from simkit.core.engine.books import Books
from simkit.core.engine.gate import Gate
from simkit.core.engine.request import Request


class Feed:
    __slots__ = ("_books", "_gate", "_requests", "_upcoming", "is_open", "next_arrival")

    def __init__(self, gate: Gate, books: Books) -> None:
        self._gate, self._books = gate, books
        self.is_open = False
        self.next_arrival = NEVER

    def open(self, requests: Iterator[Request]) -> None:
        """These are all the requests that the replica will get, in order of arrival."""
        self.is_open, self._requests = True, requests
        self._upcoming = next(requests, None)
        self.take(-1)

    def take(self, now: int) -> None:
        """Queue those that have arrived."""
        request = self._upcoming
        while request is not None and request._arrival <= now:
            if self._gate.accepts(request):
                self._books.enqueue(request)
            request = next(self._requests, None)
        self._upcoming, self.next_arrival = request, NEVER if request is None else request._arrival
