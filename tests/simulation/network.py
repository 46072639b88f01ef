"""Calls between simulated processes. A request or its answer may be lost, repeated or overtaken."""

from yarn_common.errors import TreadleError


class Network:
    def __init__(self, chance):
        self.chance = chance
        self.in_flight = []

    def send(self, deliver):
        self.in_flight.append(deliver)

    def disturb(self):
        """Delivers, loses or repeats one message. Recent ones are likelier, so some are very late."""
        if self.in_flight:
            chance = self.chance
            place = chance.randrange(len(self.in_flight))
            place = max(place, chance.randrange(len(self.in_flight)))
            fate = chance.random()
            deliver = self.in_flight[place] if fate < 0.08 else self.in_flight.pop(place)
            if fate < 0.9:
                deliver()

    def flow(self, keep=0):
        """Delivers in order, leaving the oldest few where they are."""
        due, self.in_flight = self.in_flight[keep:], self.in_flight[:keep]
        for deliver in due:
            deliver()


class Caller:
    """Has one call to the RM open, and repeats it until it is answered."""

    def __init__(self, sim):
        self.sim = sim
        self.open_call = self._connected_to = None

    def call(self, serve, on_answer):
        """`serve(manager, answer)` runs at the RM. `on_answer` gets the answer, or the error."""
        self.open_call = serve, on_answer
        self.repeat()

    def repeat(self):
        sim, call, connected_to = self.sim, self.open_call, self.sim.manager
        self._connected_to = connected_to  # Its connection to any other RM is closed.

        def arrive():
            if connected_to and connected_to is sim.manager:
                try:
                    call[0](connected_to, answer)
                except TreadleError as error:
                    answer(error)
                sim.settle()

        def answer(result=None):
            sim.network.send(lambda: hear(result))

        def hear(result):
            if self.open_call is call and self._connected_to is connected_to:
                self.open_call = None
                call[1](result)

        sim.network.send(arrive)

    def act(self):
        if self.open_call:
            self.repeat()
        else:
            self.begin()
