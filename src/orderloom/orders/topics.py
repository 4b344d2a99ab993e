"""The wake-ups of the order half."""

DISPATCH = "dispatch"
"""An order wants a node, or a node has room."""
ASSIGNED = "assigned"
"""Some node has been given orders."""
SETTLED = "settled"
"""Some order has ended, waits, or needs attention."""
