-- The key of the hashes that serve as ids. The row is made at first use, so that the copies of a
-- template differ.
CREATE TABLE orderloom.id_secret (
    only_row boolean PRIMARY KEY DEFAULT true CONSTRAINT one_row CHECK (only_row),
    secret   bytea   NOT NULL
);
