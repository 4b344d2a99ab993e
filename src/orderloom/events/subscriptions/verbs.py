"""What an operator can do to each kind of subscription.

The command line, the API and the console are all made from this table. A verb is carried out by
the `Subscriber`'s method of that name.
"""

from typing import Literal

from orderloom.events.subscriptions.subscription import Kind

Verb = Literal["resume", "rewind", "refill", "drop"]

VERBS: dict[Kind, dict[Verb, str]] = {
    "reaction": {
        "resume": "It goes on with the events that the log still has, and never runs for the lost.",
        "drop": "It is forgotten, with the events that wait for it and its dead letters.",
    },
    "sink": {
        "refill": "It is given every row again. Newer changes wait until that is done.",
        "drop": "It is forgotten. Erasures no longer reach its store, so delete what that holds.",
    },
    "input": {
        "resume": "It starts again with the oldest message. Its sources need a backfill.",
        "rewind": "Its topics are read again from their start, and the new events replace the old. "
        "No reaction runs for them.",
        "drop": "It is forgotten, and views stop waiting for it. Its events stay on the log.",
    },
}
"""With the effect of each. A view is steered through its generations instead."""
