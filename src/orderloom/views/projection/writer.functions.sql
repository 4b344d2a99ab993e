-- One array of these is sent much faster than an array for each column.
CREATE TYPE orderloom.part AS (
    slot smallint, key text, version bigint, rank integer, digest bigint, subject text, row_key text,
    data text, epoch bigint, voided bigint, time timestamptz, producer text
);
