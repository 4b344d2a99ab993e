"""Orders: flows, the state machine, the store, the dispatcher and the processor."""
