"""One module per role, each with a `run(runtime, node)` that works until the node stops."""
