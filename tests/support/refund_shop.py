"""An agent whose work reaches the outside."""

from support.worlds import action


class Shop:
    """Registers a reversible and an irreversible effect, and notes all that reaches the outside."""

    def __init__(self, swarm, **options):
        self.swarm, self.outside, self.undone = swarm, [], []

        @swarm.effect(key=lambda order, cents: f"refund:{order}", undo=self.reverse, **options)
        def refund(order, cents):
            self.outside.append(("refund", order, cents))
            return {"receipt": order}

        @swarm.effect(key=lambda order: f"email:{order}")
        def email(order):
            self.outside.append(("email", order))

        self.refund, self.email = refund, email

    def reverse(self, record):
        self.undone.append(record)

    def serve(self, order, thread=None):
        with (thread or self.swarm.thread("clerk")).step("serve", input=order) as step:
            step.set(order, self.refund(order, step.get("cents", partition="prices")))
            self.email(order)
        return step.id


def poisoned_shop(world, **options):
    world.swarm.publish([action("a0", "prices", ("set", "cents", 5)), action("p", "prices", ("set", "cents", 500))])
    return Shop(world.swarm, **options)


def states(swarm):
    return [(record.key, record.status, record.compensation) for record in swarm.effects()]
