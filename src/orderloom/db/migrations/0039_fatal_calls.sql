-- Calls of users' functions that have begun and not ended. They are noted only for a while after a
-- process has died, so a note of a node that has vanished marks calls that died with it.
CREATE TABLE orderloom.call_notes (
    id       bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    work     text        NOT NULL,
    subjects bigint[]    NOT NULL,  -- Hashes, because a key may be personal.
    node     text        NOT NULL,
    excused  boolean     NOT NULL DEFAULT false,
    noted_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON orderloom.call_notes (work);

-- Ticks whose function kept killing its process. Only an operator has them tried again.
ALTER TABLE orderloom.schedules ADD COLUMN dead_ticks timestamptz[] NOT NULL DEFAULT '{}';
