"""Choosing which order runs next, and on which node.

A round is two statements. `survey` reads each node's load and the first orders of some queues. The
free slots are shared out in memory, and `assign` gives the chosen orders to their nodes, under one
lock. A round that fills the last slot is followed by a pause of at most 50 ms, so that the next
fills many.

A survey reads on where the last one ended, and what has become due since. That can miss an order
whose transaction stayed open, so a sweep reads every queue from its start at least every five
seconds. It keeps up to 25,000 queues of a flow version's new orders, and as many of its begun ones.
Beyond that they take turns in batches, and priority and arrival count only within a batch.

A permit has no record: `at_once` counts the assigned orders, so a dead node's permits come free
with them. Fences keep up with the server's clock, so that a replica that lagged gives out none
again after a failover.
"""
