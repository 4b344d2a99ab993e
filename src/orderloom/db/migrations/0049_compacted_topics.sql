-- When an input last had all that its topics held. Compaction keeps later deletions for a while.
ALTER TABLE orderloom.inputs ADD COLUMN had_all_at timestamptz;
