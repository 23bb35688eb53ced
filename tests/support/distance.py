"""A cluster that is far away, and how many requests a command makes there one after another."""

import time

from tests.support.proxy import Proxy


class DistantCluster(Proxy):
    """Each request takes a round trip longer, and a new connection two more, for TCP and TLS."""

    def __init__(self, plane, round_trip=0.03):
        super().__init__(plane, self._delayed)
        self.round_trip = round_trip
        self.requests = []

    def handle(self, exchange):
        if not vars(exchange).get("is_open"):
            exchange.is_open = True
            time.sleep(2 * self.round_trip)
        super().handle(exchange)

    def _delayed(self, request, forward):
        began = time.perf_counter()
        time.sleep(self.round_trip)
        response = forward()
        self.requests.append((time.perf_counter(), began, request))
        return response

    def longest_chain(self):
        """The most requests of which no two overlap, since the last call."""
        chain, free_at = [], 0
        for ended, began, request in sorted(self.requests, key=lambda seen: seen[0]):
            if began >= free_at:
                chain.append(request)
                free_at = ended
        self.requests = []
        return chain
