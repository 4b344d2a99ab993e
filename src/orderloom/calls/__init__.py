"""Running users' code, so that what hangs or fails takes nothing else with it."""
