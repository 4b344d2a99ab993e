-- The fence of the last projector that made its keys from values. Release 0.2.0 makes them from
-- their spelling, so after any other holder they are made anew.
ALTER TABLE orderloom.view_generations ADD keyed_at_fence bigint;
