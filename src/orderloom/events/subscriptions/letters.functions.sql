-- What each subscription has failed on, for a subscriber to read beside its own tables.
CREATE VIEW orderloom.subscription_letters AS
SELECT subscription, identity, kind, row_key, entity_key, entity_version, updated_at
FROM orderloom.subscription_dead_letters;

-- Clears the letters of rows that have now been written. Most subscriptions have none.
CREATE FUNCTION orderloom.clear_row_letters(of_id integer, keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        SELECT FROM orderloom.subscription_dead_letters
        WHERE subscription = of_id AND row_key IS NOT NULL
    ) THEN
        DELETE FROM orderloom.subscription_dead_letters
        WHERE subscription = of_id AND row_key = ANY (keys);
    END IF;
END $$;
