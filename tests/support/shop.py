"""A few agents around one exchange rate, for the tests of keeping, amending and healing."""

from collections import Counter


class Shop:
    def __init__(self, swarm):
        self.swarm, self.runs, self.paid, self.refunded, self.mailed = swarm, Counter(), [], [], []
        self.pay = swarm.effect(key=lambda order, amount: f"pay:{order}", undo=self.refunded.append, name="pay")(
            self._pay
        )
        self.mail = swarm.effect(key=lambda order: f"mail:{order}", name="mail")(
            lambda order: self.mailed.append(order)
        )
        self.handlers = {}
        self.teach(
            "quote", lambda step: step.set(f"quote/{step.input}", step.input * step.get("eur", partition="rates"))
        )
        self.teach("check", lambda step: step.set("has rate", step.get("eur", partition="rates") is not None))
        self.teach("copy", lambda step: step.set(f"copy/{step.input}", step.get(step.input, partition="acme")))

    def _pay(self, order, amount):
        self.paid.append((order, amount))
        return f"receipt {order}"

    def teach(self, name, work):
        """One function is both the step and its handler. `runs` counts only the rehearsals and redos."""
        self.handlers[name] = work

        @self.swarm.on_redo(name)
        def handler(step):
            self.runs[step.id] += 1
            work(step)

    def feed(self, value=1100, id="poison", thread=None):
        with (thread or self.swarm.thread("feed")).step("fetch", partition="rates", id=id) as step:
            step.set("eur", value)
            step.output = value
        return step.id

    def do(self, name, id, input=None, thread=None, partition="acme"):
        with (thread or self.swarm.thread("clerk")).step(name, partition=partition, id=id, input=input) as step:
            self.handlers[name](step)
        return step.id

    def heal(self, value=2, **options):
        return self.swarm.heal(["poison"], correct={"poison": value}, **options)

    def state(self):
        return self.swarm.state("acme")
