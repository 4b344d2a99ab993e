-- Each is a subscription, and builds the rows whose keys hash to its number.
ALTER TABLE orderloom.view_generations ADD partitions integer NOT NULL DEFAULT 1;
